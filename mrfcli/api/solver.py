"""The Python interface to the solvers: `minimize`, `minimize_batch`, `fuse`, and the incremental `Solver`."""

from __future__ import annotations  # so that help() shows `ArrayLike`, not its expansion

import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.api.options import document_options
from mrfcli.arrays import Costs, Indices, Labels
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.model import Energy, is_integer_valued
from mrfcli.energy.solution import BatchSolution, Solution
from mrfcli.energy.sparse_unary import SparseUnary, compress_dense_costs
from mrfcli.energy.validation import arrays as checks
from mrfcli.energy.validation.edges import is_sparse, make_topology
from mrfcli.errors import InputError
from mrfcli.runtime.context import ContextScope, limit_resources
from mrfcli.runtime.memory import parse_size
from mrfcli.schema import convert_to_type
from mrfcli.solvers.protocol import ResumeFunction
from mrfcli.solvers.settings import PRESET_EFFORTS, PRESET_TOLERANCES, Preset, SolverName, SolverSettings
from mrfcli.solvers.solve import ResumedRun, fuse_labelings, solve, solve_resumably
lazy from mrfcli.solvers.batch import ModelBatch, solve_batch


@document_options(SolverSettings, exclude=("name", "certify"))
def minimize(
    energy: Energy,
    solver: SolverName = "auto",
    certify: bool = False,
    threads: int | None = None,
    *,
    start: ArrayLike | None = None,
    preset: Preset = "default",
    **options: Any,
) -> Solution:
    """Find a labeling of low energy.

    Parameters
    ----------
    energy : Energy
    solver : str
        "auto" selects one for the energy. An unsuitable solver raises InputError, which names an alternative.
    certify : bool
        Also compute a tight lower bound.
    threads : int
        The default is every core. The result does not depend on it.
    start : integers in the energy's shape
        Initial labels. The result's energy is at most theirs.
    preset : "fast", "default" or "best"
    **options
        The keys of a config's `solver` section, such as `time_limit=5` or `max_memory="8GB"`.

    Returns
    -------
    Solution
        With `labels` in the energy's shape, their `energy`, and a `lower_bound` on the optimum.

    Examples
    --------
    >>> unary = [[[0, 5], [4, 3], [9, 0]]]  # one row of three pixels
    >>> solution = mrfcli.minimize(mrfcli.Energy(unary, weights=2))
    >>> solution
    Solution(energy=5, lower_bound=5, labels=(1, 3), solver='auto', stop_reason='proved optimal')
    >>> solution.labels.tolist()
    [[0, 1, 1]]
    """
    _check_energy(energy)
    settings = _make_settings(solver, certify, preset, options)
    with _limit_resources(settings, threads):
        return solve(energy, settings, None if start is None else _validate_labels(energy, start))


@document_options(SolverSettings, exclude=("name", "certify"))
def minimize_batch(
    unary: ArrayLike,
    weights: ArrayLike | None = None,
    distance: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    *,
    solver: SolverName = "auto",
    threads: int | None = None,
    preset: Preset = "default",
    **options: Any,
) -> BatchSolution:
    """Minimize B independent models of one shape, far faster than a loop over `minimize` if they are small.

    Parameters
    ----------
    unary : (B, H, W, L), (B, N, L) and so on
        Anything that converts to an array, such as a CPU tensor.
    weights : (B, K, *grid shape) or (B, M)
        Without the axis B, or as a scalar, they are shared. The default is 1.
    distance, offsets, edges
        As for `Energy`. All models share them.
    solver, threads, preset, **options
        As for `minimize`. A `time_limit` is for the whole batch.

    Returns
    -------
    BatchSolution
        With the `labels` and the `energy` of each model.

    Examples
    --------
    >>> unary = [[[0, 5], [4, 3]], [[9, 0], [4, 3]]]  # two graphs of two nodes
    >>> result = mrfcli.minimize_batch(unary, weights=2, edges=[[0, 1]])
    >>> result.labels.tolist(), result.energy.tolist()
    ([[0, 0], [1, 1]], [4, 3])
    """
    settings = _make_settings(solver, False, preset, options)
    unary = checks.as_numeric_array("unary", unary)
    if unary.ndim < 3 or not unary.size:
        raise InputError(f"unary must have the shape (B, N, L), (B, H, W, L) or so on, not {unary.shape}")
    topology = make_topology(unary.shape[1:-1], offsets, edges)
    weights = checks.as_numeric_array("weights", 1 if weights is None else weights)
    shape = len(unary), *topology.edge_shape
    if weights.shape not in ((), shape, shape[1:]):
        raise InputError(f"weights must have the shape {shape} or {shape[1:]}, not {weights.shape}")
    distance = None if distance is None else checks.as_numeric_array("distance", distance)
    with _limit_resources(settings, threads):
        return solve_batch(ModelBatch(unary, np.broadcast_to(weights, shape), distance, topology), settings)


def fuse(energy: Energy, first: ArrayLike, second: ArrayLike, threads: int | None = None) -> Labels:
    """Make a fusion move: each node takes its label from `first` or `second`, and the energy is at most either's.

    Parameters
    ----------
    energy : Energy
    first, second : integers in the energy's shape
    threads : int
        As for `minimize`.

    Returns
    -------
    int32 labels in the energy's shape
        The optimal fusion if the move is submodular and there are no higher-order terms, or else an approximation.
        If both labelings have an infinite energy, `first`.

    Examples
    --------
    >>> energy = mrfcli.Energy([[[0, 9, 9], [9, 9, 0]]])
    >>> mrfcli.fuse(energy, [[0, 1]], [[1, 2]]).tolist()
    [[0, 2]]
    """
    _check_energy(energy)
    settings = _make_settings("auto", False, "default", {})
    with _limit_resources(settings, threads):
        labelings = _validate_labels(energy, first, "first"), _validate_labels(energy, second, "second")
        return fuse_labelings(energy, settings, *labelings)


class Solver:
    """Minimize an energy repeatedly, with edits to its unary costs in between.

    It keeps its flows and messages, so that after a small edit it works only near the change. It takes the
    parameters of `minimize`, and has its own copy of the unary costs: `energy` itself never changes.

    Examples
    --------
    >>> solver = mrfcli.Solver(mrfcli.Energy(np.tile([0, 1], (3, 4, 1))))
    >>> solver.minimize().energy
    0
    >>> solver.set_unary(np.s_[1, 1:3], [100, 0])
    >>> solver.minimize().labels[1].tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        energy: Energy,
        solver: SolverName = "auto",
        certify: bool = False,
        threads: int | None = None,
        *,
        start: ArrayLike | None = None,
        preset: Preset = "default",
        **options: Any,
    ) -> None:
        _check_energy(energy)
        self._settings = _make_settings(solver, certify, preset, options)
        self._threads = threads
        self._start = None if start is None else _validate_labels(energy, start).copy()
        self._energy = energy
        if not isinstance(energy.unary, SparseUnary):
            self._reset_state(energy, energy.get_dense_unary().copy())

    def _reset_state(self, energy: Energy, unary: Costs) -> None:
        """Adopt `unary` as the array that `set_unary` edits in place, and discard the state of earlier solves."""
        self._energy = energy.replace(unary=unary)
        self._unary = self._energy.get_dense_unary().reshape(energy.node_count, -1)
        self._resume: ResumeFunction | None = None
        self._bound: float | None = None
        self._edited: list[Indices] = []

    def __repr__(self) -> str:
        return f"Solver({self._energy!r}, solver={self._settings.name!r})"

    @property
    def energy(self) -> Energy:
        """A copy of the energy, with all edits applied."""
        if isinstance(self._energy.unary, SparseUnary):  # an edit replaces it
            return self._energy
        return self._energy.replace(unary=self._energy.get_dense_unary().copy())

    def set_unary(self, index: Any, costs: ArrayLike) -> None:
        """Replace the unary costs of the nodes at `index`.

        Parameters
        ----------
        index : any NumPy index of an array in the shape of the labels
            Such as `np.s_[10:20, 30:40]`, a mask, or arrays of coordinates.
        costs : (*the shape that the index selects, L), or whatever broadcasts to that, such as (L,)
            With a sparse unary, inf forbids a label, and `costs` may be a sparse array with a row per node.
        """
        if isinstance(unary := self._energy.unary, SparseUnary):
            if is_sparse(costs):
                nodes, rows = _select_nodes(self._energy, index).ravel(), costs
            else:
                nodes, values = _validate_edit(self._energy, index, costs)
                rows = compress_dense_costs(values)
            self._energy = self._energy.replace(unary=unary.replace_rows(nodes, rows))
            return
        nodes, values = _validate_edit(self._energy, index, costs)
        if not nodes.size:
            return
        stored = _cast_losslessly(values, self._unary.dtype)
        if stored.dtype != self._unary.dtype:
            self._reset_state(self._energy, self._energy.get_dense_unary().astype(stored.dtype))
        if self._resume and self._energy.is_integral and not is_integer_valued(stored):
            self._resume = None  # the quantized state cannot represent fractional costs
        if self._bound is not None:
            self._bound += _compute_min_increase(self._unary[nodes], stored)
        self._unary[nodes] = stored
        if self._resume:
            self._edited.append(nodes)

    def minimize(self, start: ArrayLike | None = None) -> Solution:
        """Minimize the edited energy. `start` and the result are as for `mrfcli.minimize`."""
        labels = self._start if start is None else _validate_labels(self._energy, start)
        if isinstance(self._energy.unary, SparseUnary):
            with _limit_resources(self._settings, self._threads):
                solution = solve(self._energy, self._settings, labels)
            self._start = solution.labels.copy()
            return solution
        resume = self._resume
        self._resume = self._start = None  # an interrupted run must leave no state to resume from
        with _limit_resources(self._settings, self._threads):
            nodes = np.unique(np.concatenate([np.zeros(0, np.intp), *self._edited]))
            run = resume(nodes, self._unary[nodes]) if resume else None
            if run is None:
                self._reset_state(self._energy, self._energy.get_dense_unary())
            self._edited.clear()
            resumed = ResumedRun(run, self._bound) if run else None
            solution, self._resume = solve_resumably(self._energy, self._settings, labels, resumed)
        self._bound = solution.lower_bound
        if labels is not None and self._resume is None:  # the next solve restarts, and must not end above this one
            self._start = solution.labels.copy()
        return solution


def _limit_resources(settings: SolverSettings, threads: int | None) -> ContextScope:
    return limit_resources(threads, settings.time_limit, parse_size(settings.max_memory))


def _check_energy(energy: object) -> None:
    if not isinstance(energy, Energy):
        raise InputError(f"energy must be an Energy, not {type(energy).__name__}")


def _make_settings(solver: str, certify: bool, preset: str, options: Any) -> SolverSettings:
    try:
        return _convert_settings(solver, certify, preset, **options)
    except TypeError:  # an unhashable value cannot be cached; the uncached call reports it
        return _convert_settings.__wrapped__(solver, certify, preset, **options)


@lru_cache(16, typed=True)
def _convert_settings(solver: str, certify: bool, preset: str, /, **options: Any) -> SolverSettings:
    """Validate the arguments of `minimize`. Cached, since that takes longer than solving a small model."""
    convert_to_type(solver, SolverName)
    preset_name: Preset = convert_to_type(preset, Preset)
    preset_layer = {"tolerance": PRESET_TOLERANCES[preset_name], "effort": PRESET_EFFORTS[preset_name]}
    if options.get("mu", 1) != 1 and solver != "pd2":
        warnings.warn('mu has no effect without solver="pd2"', stacklevel=4)
    return convert_to_type({"name": solver, "certify": certify, **preset_layer, **options}, SolverSettings)


def _validate_labels(energy: Energy, labels: ArrayLike, name: str = "start") -> Labels:
    return checks.validate_labels(labels, energy.shape, energy.label_count, name)


def _select_nodes(energy: Energy, index: Any) -> Indices:
    try:
        axes = np.indices(energy.shape, sparse=True) if len(energy.shape) > 1 else (np.arange(energy.node_count),)
        coordinates = tuple(np.broadcast_to(axis, energy.shape)[index] for axis in axes)
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"index does not fit nodes of the shape {energy.shape}: {error}") from None
    return np.asarray(np.ravel_multi_index(coordinates, energy.shape))


def _validate_edit(energy: Energy, index: Any, costs: ArrayLike) -> tuple[Indices, Costs]:
    """Return the distinct nodes at `index` and their (n, L) costs. For a repeated node, the last costs apply."""
    nodes = _select_nodes(energy, index)
    values = checks.as_numeric_array("costs", costs)
    shape = (*nodes.shape, energy.label_count)
    try:
        values = np.broadcast_to(values, shape).reshape(nodes.size, energy.label_count)
    except ValueError:
        raise InputError(f"costs of shape {values.shape} must broadcast to the shape {shape}") from None
    distinct, last_indices = np.unique(nodes.ravel()[::-1], return_index=True)
    return distinct, checks.validate_unary(values, "costs")[::-1][last_indices] if nodes.size else values


def _cast_losslessly(costs: Costs, dtype: np.dtype[Any]) -> Costs:
    """Cast `costs` to `dtype` if that represents them exactly, and otherwise to a wider type."""
    with np.errstate(all="ignore"):
        stored = costs.astype(dtype)
    return stored if (stored == costs).all() else costs.astype(np.result_type(dtype, costs.dtype, np.int64))


def _compute_min_increase(old: Costs, new: Costs) -> float:
    """Return the minimum energy change from the `old` to the `new` unary costs: -inf if `new` lifts an infinite one."""
    if old.dtype.kind != "f":
        return sum_exactly(np.subtract(new, old, dtype=np.int64 if old.itemsize < 8 else object).min(1))
    increases = np.subtract(new, old, out=np.full(old.shape, np.inf), where=new < np.inf, dtype=np.float64)
    return sum_exactly(increases.min(1))
