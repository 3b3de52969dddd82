"""Solve a grid that does not fit in memory in overlapping tiles of rows, which in a volume are slices.

A tile is solved conditioned on the labels of the adjacent rows, whose edges become part of its unary costs.

With two labels and submodular edges, a tile's solution is monotone in those labels. So where the solutions for an
all-zero and an all-one boundary agree, they are optimal. The undecided rows are solved last, conditioned on the rest.

With more labels, one sweep solves the tiles downward and another upward. Each connected component of the nodes on
which the two results differ takes the labels with the lower energy.
"""

import bisect
import math
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Costs, Labels
from mrfcli.energy.components import label_components
from mrfcli.energy.distance import compute_value_range, is_submodular
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution, TracePoint, describe_stop_reason
from mrfcli.energy.topology import Grid, broadcast_to_edges
from mrfcli.errors import InputError, NoSolutionError, Option
from mrfcli.runtime import clock
from mrfcli.runtime.context import get_context, is_past_deadline
from mrfcli.runtime.memory import MemoryLimitError
from mrfcli.runtime.tiling import Tile, make_tile, make_tiles
from mrfcli.solvers.memory import HALO_ROWS, TilingRequiredError
from mrfcli.solvers.settings import SolverSettings

Minimizer = Callable[[Energy, SolverSettings], Solution]

BYTES_PER_NODE = 24  # in addition to a tile's solver: labelings of the whole grid, and their evaluation
UNKNOWN_LABEL = -1
BIG_M = 1e30  # replaces inf in a difference of costs


class RowTileSolver:
    def __init__(self, solve: Minimizer, energy: Energy, settings: SolverSettings, error: TilingRequiredError) -> None:
        """`solve` minimizes one tile. It raised `error` for the whole `energy`."""
        if energy.label_count == 2 and not is_submodular(energy.distance):
            raise error
        assert isinstance(energy.topology, Grid)
        self.energy = energy
        self._minimize = solve
        self._settings = settings
        self._memory_error = error
        self._offsets = energy.topology.offsets[np.flatnonzero(energy.topology.compute_flat_offsets())]  # with edges
        self._max_row_offset = int(abs(self._offsets[:, 0]).max(initial=0))
        self._nodes_per_row = energy.node_count // energy.shape[0]
        self._max_rows = self._find_max_rows()
        self._are_all_optimal = True
        self._stages: dict[str, None] = {}  # an ordered set
        self._limit_reason: str | None = None  # the stop reason of the last tile that did not converge

    def solve(self, start: Labels | None, sweeps_back: bool) -> Solution:
        energy = self.energy
        start_time = clock.get_time()
        labels = self._solve_binary() if energy.label_count == 2 else self._solve_multilabel(sweeps_back)
        value = energy.evaluate(labels)
        if start is not None and (start_value := energy.evaluate(start)) < value:
            labels, value = start.copy(), start_value
        if value == np.inf:
            raise NoSolutionError(t"adjacent tiles meet in a forbidden pair of labels; raise {Option('max_memory')}")
        bound = value if energy.label_count == 2 and self._are_all_optimal and energy.is_integral else None
        if bound is None and self._settings.certify and (certified := self._compute_lower_bound()) is not None:
            bound = min(certified, value)
        converged = self._limit_reason is None
        reason = describe_stop_reason(value, bound, self._limit_reason or "each band is solved", energy.is_integral)
        stages = tuple(self._stages)
        trace = (TracePoint(clock.get_time() - start_time, stages[-1], value, bound),)
        details = {"bands": len(self._make_tiles(0, 0))}
        return Solution(labels, value, bound, converged, self._settings.name, stages, reason, trace, details)

    def _estimate_bytes(self, row_count: int) -> int:
        unary = self.energy.unary
        byte_count = self._memory_error.estimate_bytes(row_count) + BYTES_PER_NODE * self.energy.node_count
        if not isinstance(unary, LazyUnary) or unary.compute_label_costs is not None:  # the tile's costs are copied
            byte_count += 2 * row_count * self._nodes_per_row * self.energy.label_count * unary.dtype.itemsize
        return byte_count

    def _find_max_rows(self) -> int:
        height = self.energy.shape[0]
        min_rows = min(3 * HALO_ROWS, height)
        max_rows = bisect.bisect(range(height), get_context().available_bytes, min_rows, key=self._estimate_bytes) - 1
        if max_rows < min_rows:
            byte_count = min(self._estimate_bytes(min_rows), self._memory_error.byte_count)
            raise MemoryLimitError(byte_count, "use fewer labels or a narrower image")
        return max_rows

    def _make_tiles(self, halo_above: int, halo_below: int) -> list[Tile]:
        return make_tiles(self.energy.shape, [self._max_rows - 2 * HALO_ROWS], [(halo_above, halo_below)])

    def _solve_tile(self, tile: Tile, boundary_labels: Labels) -> Labels:
        """Return the labels of `tile.core`, conditioned on the known `boundary_labels` outside `tile.window`."""
        (rows,) = tile.window
        energy = self.energy.slice_rows(rows.start, rows.stop)
        energy = energy.replace(unary=self._add_boundary_costs(energy.get_dense_unary(), rows, boundary_labels))
        solution = self._minimize(energy, replace(self._settings, certify=False))
        self._are_all_optimal &= solution.energy == solution.lower_bound
        self._stages |= dict.fromkeys(solution.stages)
        if not solution.converged:
            self._limit_reason = solution.stop_reason
        return solution.labels[tile.inner]

    def _add_boundary_costs(self, unary: Costs, window: slice, boundary_labels: Labels) -> Costs:
        """Return the `unary` costs of the rows `window`, plus those of their edges to known labels outside."""
        row_costs: dict[int, Costs] = {}
        for border in {window.start, window.stop} - {0, len(boundary_labels)}:
            (seam_rows,) = make_tile((slice(border, border),), self._max_row_offset, self.energy.shape).window
            if seam_rows.start == seam_rows.stop:
                continue
            seam = self.energy.slice_rows(seam_rows.start, seam_rows.stop).as_graph()
            rows = seam_rows.start + seam.edges // self._nodes_per_row
            crosses_border = ((rows[:, 0] < border) != (rows[:, 1] < border)) & (seam.weights > 0)
            tables = broadcast_to_edges(seam.topology, seam.distance, 2)
            for end, oriented_tables in enumerate((tables.swapaxes(1, 2), tables)):
                outer_labels = boundary_labels[seam_rows].ravel()[seam.edges[:, 1 - end]]
                is_inside = (rows[:, end] >= window.start) & (rows[:, end] < window.stop)
                edges = np.flatnonzero(crosses_border & is_inside & (outer_labels != UNKNOWN_LABEL))
                costs = oriented_tables[edges, outer_labels[edges]].astype(np.float64)
                np.multiply(seam.weights[edges, None], costs, out=costs, where=costs != 0)
                for row in np.unique(rows[edges, end]).tolist():
                    total = row_costs.setdefault(row - window.start, np.zeros(unary.shape[1:]))
                    is_in_row = rows[edges, end] == row
                    columns = seam.edges[edges[is_in_row], end] % self._nodes_per_row
                    np.add.at(total.reshape(self._nodes_per_row, -1), columns, costs[is_in_row])
        return _add_row_costs(unary, row_costs, may_overwrite=isinstance(self.energy.unary, LazyUnary))

    def _solve_binary(self) -> Labels:
        shape = self.energy.shape
        labels = np.zeros(shape, np.int32)
        is_undecided = np.ones(shape[0], bool)  # per row
        for tile in self._make_tiles(HALO_ROWS, HALO_ROWS):
            try:
                lower, upper = (self._solve_tile(tile, np.broadcast_to(np.int32(label), shape)) for label in (0, 1))
            except NoSolutionError, InputError:  # a constant boundary is forbidden, so the rows stay undecided
                continue
            labels[tile.core] = lower
            is_undecided[tile.core] = (lower != upper).reshape(len(lower), -1).any(1)
        for shift in range(1, self._max_row_offset):  # undecided rows with an edge between them are solved together
            is_undecided[shift:] |= is_undecided[:-shift].copy()
        for top, bottom in np.flatnonzero(np.diff(np.pad(is_undecided, 1))).reshape(-1, 2).tolist():
            if bottom - top > self._max_rows:
                remedy = "use a smaller model: tiles would not find its minimum"
                raise MemoryLimitError(self._memory_error.byte_count, remedy)
            labels[top:bottom] = self._solve_tile(make_tile((slice(top, bottom),), 0, shape), labels)
        return labels

    def _solve_multilabel(self, sweeps_back: bool) -> Labels:
        downward = np.full(self.energy.shape, UNKNOWN_LABEL, np.int32)
        for tile in self._make_tiles(0, 2 * HALO_ROWS):
            downward[tile.core] = self._solve_tile(tile, downward)
        if not sweeps_back:
            return downward
        upward = np.full_like(downward, UNKNOWN_LABEL)
        for tile in reversed(self._make_tiles(2 * HALO_ROWS, 0)):
            if is_past_deadline():
                return downward
            upward[tile.core] = self._solve_tile(tile, upward)
        return self._fuse_by_component(downward, upward)

    def _fuse_by_component(self, first: Labels, second: Labels) -> Labels:
        """Overwrite `first` with `second` on each component of their difference where that lowers the energy."""
        is_different = first != second
        for axis, max_offset in enumerate(abs(self._offsets).max(0, initial=0)):
            view = is_different.swapaxes(0, axis)
            for _ in range(max_offset - 1):  # dilate until no edge joins two components
                view[1:] |= view[:-1].copy()
        components, count = label_components(is_different, diagonal=True)
        energy_changes = np.zeros(count + 1)
        for tile in make_tiles(first.shape, [(1 << 18) // self._nodes_per_row], self._max_row_offset):
            (rows,) = tile.window
            energy = self.energy.slice_rows(rows.start, rows.stop)
            for labels, sign in ((second, 1), (first, -1)):
                for ids, costs in _iterate_costs(energy, labels[rows], components[rows], *tile.inner):
                    energy_changes += sign * np.bincount(ids.ravel(), np.minimum(costs, BIG_M).ravel(), count + 1)
        np.copyto(first, second, where=(energy_changes < 0)[components])
        return first

    def _compute_lower_bound(self) -> float | None:
        """Sum the bounds of the tiles without halos, which is valid if no edge between them has a negative cost."""
        if compute_value_range(self.energy.distance)[0] < 0:
            return None
        energies = (self.energy.slice_rows(rows.start, rows.stop) for (rows,), _ in self._make_tiles(0, 0))
        bounds = [self._minimize(energy, self._settings).lower_bound for energy in energies]
        return None if None in bounds else sum(bound or 0 for bound in bounds)


def _add_row_costs(unary: Costs, row_costs: dict[int, Costs], may_overwrite: bool) -> Costs:
    """Return `unary` with `row_costs` added by row index, in a wider dtype only if the sums need one."""
    sums = {row: unary[row] + costs for row, costs in row_costs.items()}
    with np.errstate(invalid="ignore"):
        dtypes = (unary.dtype, np.int64)
        exact_dtypes = (dtype for dtype in dtypes if all((row.astype(dtype) == row).all() for row in sums.values()))
        result: Costs = unary.astype(next(exact_dtypes, np.float64), copy=not may_overwrite)
    for row, costs in sums.items():
        result[row] = costs
    return result


def _iterate_costs(energy: Energy, labels: Labels, components: Labels, rows: slice) -> Iterator[tuple[Labels, Costs]]:
    """Yield (component ids, costs under `labels`) for the nodes in `rows` and for the edges whose tails are there."""
    yield components[rows], energy.gather_unary(labels)[rows].astype(np.float64)
    is_in_rows = np.zeros(labels.shape, bool)
    is_in_rows[rows] = True
    stack_shape = energy.distance.shape[:-2]
    table_ids = broadcast_to_edges(energy.topology, np.arange(math.prod(stack_shape)).reshape(stack_shape))
    tables = energy.distance.reshape(-1, *energy.distance.shape[-2:]) if stack_shape else energy.distance[None]
    node_arrays, edge_arrays = (labels, components, is_in_rows), (table_ids, energy.weights, table_ids)
    groups = map(energy.topology.iterate_edge_groups, node_arrays, edge_arrays, strict=True)
    for (tails, heads, table), (tail_ids, head_ids, weights), (is_tail_in_rows, _, _) in zip(*groups, strict=True):
        distances = tables[table, tails, heads].astype(np.float64)
        is_counted = is_tail_in_rows & (weights != 0) & (distances != 0)
        yield np.maximum(tail_ids, head_ids)[is_counted], weights[is_counted] * distances[is_counted]
