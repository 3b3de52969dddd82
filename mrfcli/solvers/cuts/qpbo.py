"""QPBO: roof duality (Hammer et al., 1984) for two labels and any polynomial, by one cut on a doubled graph.

Node 2i represents t_i and node 2i + 1 represents 1 - t_i, which makes every product submodular. Where the minimal
source side contains one of the two, the variable is persistent: it has that value in every optimum, and writing the
persistent values into any labeling never increases its energy. QPBO-I (Rother et al., 2007) improves the rest:
it fixes some of those variables to their current values, cuts again, and applies the values that become persistent.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.errors import UnsupportedEnergyError
from mrfcli.flow.cut import MinCutProblem
from mrfcli.runtime.memory import require_memory
from mrfcli.solvers.cuts.quadratic import QuadraticFunction
from mrfcli.solvers.cuts.reductions import QuadraticReduction
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun, Termination
from mrfcli.solvers.settings import SolverSettings

BYTES_PER_PAIR = 260


class ImproveSchedule(NamedTuple):
    fixed_fractions: tuple[float, ...]  # for each cut of a round: the fraction of the variables that are fixed
    max_stalled_rounds: int  # consecutive rounds without an improvement


QUICK_SCHEDULE = ImproveSchedule((0.2, 0.5, 1), 0)
THOROUGH_SCHEDULE = ImproveSchedule((0.1, 0.2, 0.3, 0.45, 0.65, 1), 10)


def build_doubled_cut(function: QuadraticFunction) -> MinCutProblem:
    pairs = 2 * function.pairs
    pairs[:, 1] += function.products > 0
    capacities = abs(function.products).repeat(2)
    excess = np.outer(function.compute_symmetric_linear(), (-1, 1)).ravel()
    edges = np.hstack([pairs, pairs ^ 1]).reshape(-1, 2)
    return MinCutProblem.from_arcs(excess, edges, capacities, capacities, excess.shape)


def _apply_persistent_labels(cut: MinCutProblem, bits: Costs) -> Mask:
    """Write the persistent values of the solved `cut` into `bits`, and return their mask."""
    is_one, is_zero = cut.get_source_side().reshape(-1, 2).T
    bits[is_one], bits[is_zero] = 1, 0
    return np.asarray(is_one | is_zero)


def _restrict_to_free(function: QuadraticFunction, bits: Costs, is_free: Mask) -> QuadraticFunction:
    """Return `function` of the free variables, up to a constant, with the others fixed to `bits`."""
    _, linear, pairs, products = function
    linear = linear.copy()
    is_end_free = is_free[pairs]
    for free_end, fixed_end in ((0, 1), (1, 0)):
        is_boundary = is_end_free[:, free_end] & ~is_end_free[:, fixed_end]
        np.add.at(linear, pairs[is_boundary, free_end], products[is_boundary] * bits[pairs[is_boundary, fixed_end]])
    is_inner = is_end_free[:, 0] & is_end_free[:, 1]
    free_indices = is_free.cumsum(dtype=np.int32) - 1
    return QuadraticFunction(0, linear[is_free], free_indices[pairs[is_inner]], products[is_inner])


def _run_qpbo_i(function: QuadraticFunction, bits: Costs, max_rounds: int, schedule: ImproveSchedule) -> Iterator[bool]:
    """Improve `bits` in place. Yield False within a round, and True after it."""
    cut = build_doubled_cut(function)
    initial_residual, initial_excess = cut.network.residual.copy(), cut.excess.copy()
    big_m = 2 * abs(initial_excess[::2]) + 1  # per variable: an excess that fixes it
    np.add.at(big_m, function.pairs.ravel(), 2 * abs(function.products).repeat(2))
    rng = np.random.default_rng(0)
    best_value = function.evaluate(bits)
    stalled_rounds = 0
    for _ in range(max_rounds):
        cut.network.residual[:], cut.excess[:] = initial_residual, initial_excess
        priorities = rng.random(len(bits))
        is_persistent = np.zeros(len(bits), bool)
        for fraction in schedule.fixed_fractions:
            fixed = np.flatnonzero((priorities < fraction) & ~is_persistent)
            cut.excess[2 * fixed + 1 - bits[fixed]] += big_m[fixed]
            cut.excess[2 * fixed + bits[fixed]] -= big_m[fixed]
            yield from (False for _ in cut.solve_in_steps())
            is_persistent = _apply_persistent_labels(cut, bits)
        value = function.evaluate(bits)
        stalled_rounds = 0 if value < best_value else stalled_rounds + 1
        best_value = min(best_value, value)
        yield True
        if stalled_rounds >= schedule.max_stalled_rounds:
            return


def run_qpbo(energy: Energy, settings: SolverSettings, thorough: bool = False) -> SolverRun:
    if energy.label_count != 2:
        raise UnsupportedEnergyError("qpbo", "two labels", "auto")
    require_memory(energy.weights.size * BYTES_PER_PAIR)
    reduction = QuadraticReduction(energy, quantize_energy(energy, precise=True, headroom=16))
    function = reduction.build_function()
    cut = build_doubled_cut(function)
    bits = (cut.excess[::2] > 0).astype(np.int64)
    # The doubled graph represents 4 * function, and costs this much with an empty source side.
    constant = int(cut.excess[1::2].sum()) - 2 * int(np.maximum(function.products, 0).sum()) + 4 * function.constant
    progress = Progress("qpbo", lambda: bits[: energy.node_count].astype(np.int32).reshape(energy.shape))
    for _ in cut.solve_in_steps():
        yield progress
    is_free = ~_apply_persistent_labels(cut, bits)
    progress = progress._replace(lower_bound=reduction.dequantize_bound(constant - cut.compute_gain(), 4))
    yield progress
    if is_free.any():
        free_bits = bits[is_free]
        restricted = _restrict_to_free(function, bits, is_free)
        schedule = THOROUGH_SCHEDULE if thorough else QUICK_SCHEDULE
        for is_round_done in _run_qpbo_i(restricted, free_bits, settings.passes, schedule):
            if is_round_done:
                old_bits = bits.copy()
                bits[is_free] = free_bits
                if len(bits) > energy.node_count:  # suboptimal auxiliary variables can mask an increase in energy
                    bits[:] = min(bits, old_bits, key=lambda values: energy.evaluate(values[: energy.node_count]))
            yield progress
    persistent = ~is_free[: energy.node_count].reshape(energy.shape)
    undecided = int(persistent.size - np.count_nonzero(persistent))
    reason = f"{undecided:,} undecided labels were completed by local search"
    termination = Termination(reason) if undecided else OPTIMAL
    return termination._replace(details={"undecided": undecided}, persistent=persistent)
