"""The solvers fastpd, pd1, pd2, pd3a, pd3b and pd3c: their conditions on the distance, and their lower bounds."""

import math
from fractions import Fraction

from mrfcli.arrays import Labels
from mrfcli.energy.distance import TOLERANCE, compute_off_diagonal_range, is_metric, is_semimetric
from mrfcli.energy.model import Energy
from mrfcli.errors import InputError, Option, UnsupportedEnergyError
from mrfcli.solvers.pairwise.fastpd import FastPD
from mrfcli.solvers.pairwise.fastpd_kernels import PD1, PD3A, PD3B, PD3C
from mrfcli.solvers.pairwise.incremental import make_fastpd_resume
from mrfcli.solvers.pairwise.packed import PackedEnergy
from mrfcli.solvers.pairwise.trws import TRWS
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, Progress, SolverRun
from mrfcli.solvers.settings import SolverSettings

# PD2 is PD3a on a metric, with the weights scaled by mu.
VARIANTS = {"fastpd": PD3A, "pd1": PD1, "pd2": PD3A, "pd3a": PD3A, "pd3b": PD3B, "pd3c": PD3C}


def run_primal_dual(name: str, energy: Energy, settings: SolverSettings, start: Labels | None = None) -> SolverRun:
    variant = VARIANTS[name]
    mu = settings.mu if name == "pd2" else 1
    min_distance, max_distance = _validate_distance_range(name, energy, mu)
    scaled = energy.replace(weights=energy.weights * mu) if mu < 1 else energy
    min_scale = 2 if variant == PD1 else 1  # weight * dmin / 2 must be an integer
    packed = PackedEnergy(scaled, min_scale, headroom=4 * energy.node_count if variant == PD3B else 1)
    bound = _compute_initial_bound(packed if scaled is energy else PackedEnergy(energy))
    labels = packed.make_zero_labels() if start is None or variant == PD1 else packed.pack_labels(start)
    solver = FastPD(packed, variant, labels)
    yield Progress(name, solver.get_labels, lower_bound=bound)
    tracks_energy = variant == PD3A and mu == 1
    termination = yield from solver.run(name, settings.passes, tracks_energy=tracks_energy)
    resume = make_fastpd_resume(name, lambda: solver, settings) if tracks_energy else None
    if termination is not LOCAL_OPTIMUM or variant == PD3B or not 0 < min_distance <= max_distance < math.inf:
        return termination._replace(resume=resume)
    # Dual fitting: every node is at its minimum height, and the duals are feasible when divided by `divisor`.
    divisor = 1 if variant == PD1 else max(mu * 2 * max_distance / min_distance, 1)
    bound = packed.dequantize_bound(*(Fraction(solver.total_height) / Fraction(divisor)).as_integer_ratio())
    yield Progress(name, solver.get_labels, lower_bound=bound)
    return termination._replace(details={"dual_fit_bound": bound}, resume=resume)


def _validate_distance_range(name: str, energy: Energy, mu: float) -> tuple[float, float]:
    """Return the paper's (dmin, dmax), or raise if the variant `name` does not support the distance or `mu`."""
    if not is_semimetric(energy.distance):
        raise UnsupportedEnergyError(name, "a distance with d(a,a) = 0 and d(a,b) >= 0", "trws")
    if name == "pd2" and not is_metric(energy.distance):
        raise UnsupportedEnergyError(name, "a metric distance, with d(a,b) <= d(a,c) + d(c,b)", "fastpd")
    min_distance, max_distance = compute_off_diagonal_range(energy.distance)
    if name == "pd1" and not min_distance > 0:
        raise UnsupportedEnergyError(name, "d(a,b) > 0 for different labels", "fastpd")
    if mu * 2 * max_distance < min_distance * (1 - TOLERANCE):
        min_mu = min_distance / 2 / max_distance
        raise InputError(t"{Option('solver.mu')} is {mu:g}, but pd2 needs at least dmin / (2 dmax) = {min_mu:g}")
    return min_distance, max_distance


def _compute_initial_bound(packed: PackedEnergy) -> float:
    """Return the bound of two TRW-S iterations. It is cheap, and far tighter than dual fitting's worst-case ratio."""
    trws = TRWS(packed)
    trws.run_iteration()
    trws.run_iteration()
    packed.model.messages.fill(0)
    return packed.dequantize_bound(trws.bound)
