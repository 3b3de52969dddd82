"""The exact minimum for convex unary costs and a linear distance, in log2(L) cuts (Hochbaum, 2001).

Such an energy is a sum of binary ones, one per threshold m, in the variables [x > m], and their solutions
are nested. So each cut determines one bit of every label, from the highest. Nodes that a cut separates stay
separated: the edge between them keeps its saturating flow and leaves the network. All other flow is reused.
"""

from functools import partial

import numpy as np

from mrfcli.arrays import Costs, Labels
from mrfcli.energy.distance import make_truncated_power, match_truncated_power
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import IntegerCosts, quantize_energy
from mrfcli.errors import UnsupportedEnergyError
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import split_range
from mrfcli.solvers import memory
from mrfcli.solvers.cuts.binary import BinaryCut
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun
from mrfcli.solvers.settings import SolverSettings


def is_convex(energy: Energy) -> bool:
    """Return whether `energy` has an untruncated linear distance and convex unary costs."""
    fit = match_truncated_power(energy.distance)
    if fit is None or fit.power != 1 or fit.truncation < fit.slope * (energy.label_count - 1.001):
        return False
    if isinstance(energy.unary, LazyUnary):
        return energy.unary.is_convex
    unary = energy.get_dense_unary().reshape(energy.node_count, -1)
    for start, stop in split_range(energy.node_count, (1 << 16) // energy.label_count):
        chunk = unary[start:stop].astype(np.float64 if unary.dtype.kind == "f" else np.int64)
        rounding_error = 1e-15 * np.abs(chunk[:, 1:-1]) if unary.dtype.kind == "f" else 0
        if not np.isfinite(chunk).all() or (np.diff(chunk, 2) < -4 * rounding_error).any():
            return False
    return True


def run_nested_cuts(energy: Energy, settings: SolverSettings) -> SolverRun:
    if not is_convex(energy) or (fit := match_truncated_power(energy.distance)) is None:
        raise UnsupportedEnergyError("nested-cuts", "convex unary costs and a linear distance", "auto")
    potts_distance = make_truncated_power(energy.label_count, 1, fit.slope, fit.slope)
    costs = quantize_energy(energy.replace(distance=potts_distance), precise=True)
    memory.check_cut_memory(energy, costs)
    labels = np.zeros(energy.shape, np.int32)
    binary = BinaryCut(energy.topology, costs, np.zeros((*energy.shape, 2), energy.unary.dtype))
    bit_count = (energy.label_count - 1).bit_length()
    for bit in reversed(range(bit_count)):
        thresholds = labels + (1 << bit)
        out_of_range = np.flatnonzero(thresholds >= energy.label_count)
        binary.replace_unary(np.stack(_get_threshold_costs(energy, thresholds), -1), forced_zero=out_of_range)
        for _ in binary.cut.solve_in_steps():
            get_labels = partial(minimize_unary_by_bisection, energy, labels, bit)
            yield Progress("nested-cuts", get_labels, fraction_done=1 - (bit + 1) / bit_count)
        labels = np.where(binary.cut.get_source_side(), thresholds, labels)
        binary.cut.remove_cut_edges()
    value = energy.evaluate(labels)
    bound = value if costs.error is None else _compute_lower_bound(energy, costs, labels)
    yield Progress("nested-cuts", labels.copy, value, bound)
    return OPTIMAL


def _compute_lower_bound(energy: Energy, costs: IntegerCosts, labels: Labels) -> float:
    """Return a bound from `labels`, which are optimal for the rounded edges up to an error at each threshold."""
    distance = make_truncated_power(energy.label_count, 1, slope=costs.distance[0, 1] / costs.scale)
    error = 2 * (energy.label_count - 1) * ((costs.error or 0) + energy.weights.size / costs.scale)
    return energy.replace(weights=costs.weights, distance=distance).evaluate(labels) - error


def _get_threshold_costs(energy: Energy, thresholds: Labels) -> list[Costs]:
    """Return the unary costs of the labels `thresholds` - 1 and `thresholds`."""
    upper = np.minimum(thresholds, energy.label_count - 1)
    return map_parallel(energy.gather_unary, (upper - 1, upper))


def minimize_unary_by_bisection(energy: Energy, labels: Labels, highest_bit: int) -> Labels:
    """Return `labels` with the bits from `highest_bit` down chosen by each node's convex unary costs alone."""
    for bit in range(highest_bit, -1, -1):
        thresholds = labels + (1 << bit)
        is_decreasing = np.greater(*_get_threshold_costs(energy, thresholds))
        labels = np.where(is_decreasing & (thresholds < energy.label_count), thresholds, labels)
    return labels
