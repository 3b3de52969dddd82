"""Hard constraints on the object of a binary grid, which is the pixels with label 1. They cost 0 or inf."""

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs, Indices, Labels, Shape
from mrfcli.energy.components import label_components
from mrfcli.energy.validation import arrays as checks
from mrfcli.errors import InputError
from mrfcli.runtime.tiling import Region


def _require_binary_grid(name: str, shape: Shape, label_count: int) -> None:
    if len(shape) < 2 or label_count != 2:
        raise InputError(f"{name} needs a grid with two labels, not {label_count} labels on the shape {shape}")


class Connected:
    """The object is empty, or is connected along the grid's axes. It contains all `points`, such as (row, column).

    Parameters
    ----------
    points : (P, ndim) integers

    Examples
    --------
    >>> unary = [[[9, 0], [0, 5], [9, 0]]]  # both ends prefer label 1
    >>> mrfcli.minimize(mrfcli.Energy(unary, terms=[Connected()])).labels.tolist()
    [[1, 1, 1]]
    """

    def __init__(self, points: ArrayLike = ()) -> None:
        self.points = checks.as_integer_array("points", points)

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        _require_binary_grid("connectivity", shape, label_count)
        points = checks.as_integer_array("points", self.points, len(shape))
        if (outside := ((points < 0) | (points >= shape)).any(1)).any():
            raise InputError(f"{checks.format_first_index('points', outside)} lies outside the image")

    def get_point_index(self, shape: Shape) -> tuple[Indices, ...]:
        """Return `points` as a NumPy index into an array of `shape`."""
        return tuple(self.points.reshape(-1, len(shape)).T)

    def evaluate(self, labels: Labels) -> float:
        contains_points = labels[self.get_point_index(labels.shape)].all()
        return 0 if contains_points and label_components(labels > 0)[1] <= 1 else np.inf

    def get_cost_magnitudes(self) -> Costs:
        return np.zeros(0, np.int64)


class Tight:
    """One 8-connected component of the object touches all four sides of a region (Lempitsky et al., 2009).

    The region runs from (top, left) to (bottom, right), inclusive: the box minus its margin.

    Parameters
    ----------
    top, left, bottom, right : int

    Examples
    --------
    >>> energy = mrfcli.Energy(np.tile([0, 1], (3, 3, 1)), terms=[Tight(0, 0, 2, 2)])
    >>> energy.evaluate(np.eye(3, dtype=int)), energy.evaluate(np.zeros((3, 3), int))
    (11, inf)
    """

    def __init__(self, top: int, left: int, bottom: int, right: int) -> None:
        top, left, bottom, right = checks.as_integer_array("the region of Tight", [top, left, bottom, right]).tolist()
        self.region: Region = slice(top, bottom + 1), slice(left, right + 1)

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        _require_binary_grid("tightness", shape, label_count)
        if len(shape) > 2:
            raise InputError(f"tightness is defined for images, not for a grid of the shape {shape}")
        if not all(0 <= side.start < side.stop <= size for side, size in zip(self.region, shape, strict=True)):
            raise InputError("the region of Tight must lie inside the image")

    def evaluate(self, labels: Labels) -> float:
        ids, _ = label_components(labels[self.region] > 0, diagonal=True)
        sides = (set(side.tolist()) for side in (ids[0], ids[-1], ids[:, 0], ids[:, -1]))
        return 0 if set.intersection(*sides) - {0} else np.inf

    def get_cost_magnitudes(self) -> Costs:
        return np.zeros(0, np.int64)
