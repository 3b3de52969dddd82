"""Unary costs that are computed on demand, because they may not fit in memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Labels, Shape
from mrfcli.energy.evaluation import gather_costs
from mrfcli.runtime.tiling import split_range

ROWS_PER_CHUNK = 128  # bounds the memory of `gather_costs`


class LazyUnary(NamedTuple):
    """The (..., L) costs of a grid. A *row* is one entry of its first axis."""

    shape: Shape
    dtype: np.dtype[Any]
    compute_rows: Callable[[int, int], Costs]  # (start, stop) -> the costs of those rows
    compute_label_costs: Callable[[int, Labels], Costs] | None = None  # (start row, labels) -> their costs
    is_convex: bool = False  # in the label, at every node

    def slice_rows(self, top: int, bottom: int) -> Costs | LazyUnary:
        """Return the rows `top` to `bottom` - 1. They stay lazy only if there is a `compute_label_costs`."""
        if (compute_costs := self.compute_label_costs) is None:
            return self.compute_rows(top, bottom)
        return self._replace(
            shape=(bottom - top, *self.shape[1:]),
            compute_rows=lambda start, stop: self.compute_rows(top + start, top + stop),
            compute_label_costs=lambda start, labels: compute_costs(top + start, labels),
        )

    def gather_costs(self, labels: Labels) -> Costs:
        if self.compute_label_costs is not None:
            return self.compute_label_costs(0, labels)
        chunks = split_range(len(labels), ROWS_PER_CHUNK)
        return np.concatenate([gather_costs(self.compute_rows(*chunk), labels[slice(*chunk)]) for chunk in chunks])
