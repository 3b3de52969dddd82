"""Ragged arrays in compressed sparse row layout."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Costs, Indices, Mask
from mrfcli.energy.validation import arrays as checks
from mrfcli.errors import InputError

type IntLists = Iterable[ArrayLike] | RaggedArray


class RaggedArray(NamedTuple):
    """Group g is members[indptr[g] : indptr[g + 1]]."""

    indptr: Indices
    members: Array

    @classmethod
    def from_sizes(cls, sizes: ArrayLike, members: Array) -> RaggedArray:
        return cls(np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), members)

    @classmethod
    def from_lists(cls, name: str, lists: IntLists) -> RaggedArray:
        if isinstance(lists, RaggedArray):
            return lists
        arrays = [np.ravel(members) for members in lists]
        members = checks.as_integer_array(name, np.concatenate([np.zeros(0, np.int64), *arrays]))
        return cls.from_sizes([len(array) for array in arrays], members)

    @property
    def sizes(self) -> Indices:
        return np.diff(self.indptr)

    @property
    def group_indices(self) -> Indices:
        """The group index of each member."""
        return np.arange(len(self.indptr) - 1).repeat(self.sizes)

    def sum_by_group(self, values: Array) -> Costs:
        """Return each group's sum of the per-member `values`. No group may be empty."""
        dtype = np.float64 if values.dtype.kind == "f" else np.int64
        return np.add.reduceat(values, self.indptr[:-1], dtype=dtype)

    def select_groups(self, selected: Mask) -> RaggedArray:
        sizes = self.sizes
        members = self.members[selected.repeat(sizes)] if selected.any() else self.members[:0]
        return RaggedArray.from_sizes(sizes[selected], members)

    def locate_members(self, groups: Indices) -> tuple[Indices, Indices]:
        """Return, for each member of `groups`, its index in `members` and the index of its group in `groups`."""
        sizes = self.indptr[groups + 1] - self.indptr[groups]
        rows = np.arange(len(groups)).repeat(sizes)
        return np.arange(len(rows)) + (self.indptr[groups] - sizes.cumsum() + sizes).repeat(sizes), rows

    def check_members(self, name: str, noun: str, count: int) -> None:
        """Raise InputError if a group is empty, has a duplicate, or has a member outside range(`count`)."""
        if not self.sizes.all():
            raise InputError(f"{name}[{self.sizes.argmin()}] has no {noun}")
        if (invalid := (self.members < 0) | (self.members >= count)).any():
            group, member = self.group_indices[invalid][0], self.members[invalid][0]
            raise InputError(f"{name}[{group}] has the {noun} {member}, but the {noun}s are 0 to {count - 1}")
        if (duplicate := self.find_duplicate(count)) is not None:
            raise InputError(f"{name}[{duplicate[0]}] has the {noun} {duplicate[1]} twice")

    def find_duplicate(self, count: int) -> tuple[int, int] | None:
        """Return the first (group, member) that occurs twice, or None. Members must be below `count`."""
        keys = np.sort(self.group_indices * count + self.members, kind="stable")
        duplicates = keys[1:][keys[1:] == keys[:-1]]
        return divmod(int(duplicates[0]), count) if duplicates.size else None
