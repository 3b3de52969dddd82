"""Remove labels whose label costs exceed their benefit. Unlike an expansion, this reassigns nodes to many labels."""

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Indices, Labels, Mask, ensure_contiguous
from mrfcli.energy.model import Energy
from mrfcli.solvers.moves.expansion import AlphaExpansion
from mrfcli.solvers.protocol import Progress, SolverRun
from mrfcli.solvers.registry import SolverFunction
from mrfcli.solvers.settings import SolverSettings


def condition_energy(graph: Energy, labels: Labels, is_free: Mask, allowed: Indices) -> Energy:
    """Return the pairwise energy of the free nodes over the `allowed` labels, with the others fixed to `labels`."""
    unary = graph.get_dense_unary()[is_free][:, allowed].astype(np.float64)
    free_indices = is_free.cumsum() - 1
    is_end_free = is_free.take(graph.edges[:, 0]), is_free.take(graph.edges[:, 1])
    for end, table in enumerate((graph.distance.T, graph.distance)):
        is_boundary = is_end_free[end] & ~is_end_free[1 - end]
        edges = graph.edges[is_boundary]
        costs = graph.weights[is_boundary, None] * table[:, allowed][labels[edges[:, 1 - end]]]
        np.add.at(unary, free_indices[edges[:, end]], costs)
    is_inner = is_end_free[0] & is_end_free[1]
    distance = graph.distance[np.ix_(allowed, allowed)]
    return Energy(unary, graph.weights[is_inner], distance, edges=free_indices[graph.edges[is_inner]])


def can_remove_labels(energy: Energy) -> bool:
    return energy.distance.ndim == 2 and all(
        np.isfinite(costs).all() for costs in (energy.get_dense_unary(), energy.weights, energy.distance)
    )


def run_label_removal(energy: Energy, settings: SolverSettings, labels: Labels, solve: SolverFunction) -> SolverRun:
    """Alternate expansion moves and label removals until no removal improves. `solve` minimizes a pairwise energy."""
    graph = energy.as_graph()
    expansion = AlphaExpansion(energy, labels)
    part_settings = replace(settings, iterations=3, passes=1)
    is_rejected = np.zeros(energy.label_count, bool)  # labels whose removal increased the energy by too much to retry
    best, best_energy = labels.ravel(), energy.evaluate(labels)
    while True:
        termination = yield from expansion.run(settings.passes)
        if (trial_energy := energy.evaluate(expansion.labels)) <= best_energy:  # the moves minimize rounded costs
            best, best_energy = expansion.labels.ravel(), trial_energy
        previous_energy = best_energy
        yield Progress("expansion", best.reshape(energy.shape).copy, best_energy)
        counts = np.bincount(best)
        for label in np.argsort(counts, kind="stable")[-np.count_nonzero(counts) :]:  # the rarest used label first
            allowed = np.setdiff1d(np.flatnonzero(np.bincount(best)), [label])
            if is_rejected[label] or not allowed.size:
                continue
            is_free = best == label
            trial = best.copy()
            trial[is_free] = allowed[_solve_part(condition_energy(graph, best, is_free, allowed), part_settings, solve)]
            trial_energy = energy.evaluate(trial)
            saving = sum(term.evaluate(best) - term.evaluate(trial) for term in energy.terms)
            is_rejected[label] = trial_energy - best_energy > saving / 2
            if trial_energy < best_energy:
                best, best_energy = trial, trial_energy
            yield Progress("thinning", best.reshape(energy.shape).copy, best_energy)
        if best_energy == previous_energy or not termination.converged:
            return termination
        expansion.set_labels(best.reshape(energy.shape))


def _solve_part(energy: Energy, settings: SolverSettings, solve: SolverFunction) -> Labels:
    if energy.is_separable:
        return ensure_contiguous(energy.get_dense_unary().argmin(1), np.int32)
    *_, last_progress = solve(energy, settings)
    return last_progress.get_labels()
