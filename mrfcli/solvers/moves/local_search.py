"""Improve a labeling by the strongest local search that the energy's terms allow."""

import numpy as np

from mrfcli.arrays import Labels
from mrfcli.energy.model import Energy
from mrfcli.solvers.moves.expansion import AlphaExpansion, can_expand
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, Progress, SolverRun
from mrfcli.solvers.search.tables import build_factor_tables, run_icm
from mrfcli.solvers.settings import SolverSettings


class IteratedConditionalModes:
    """ICM on the unary costs, edges and factors of an energy. It ignores other terms."""

    def __init__(self, energy: Energy) -> None:
        self._tables = build_factor_tables(energy)
        self._big_m = self._tables.compute_big_m()

    def improve_labels(self, labels: Labels) -> Labels:
        return run_icm(self._tables, labels, self._big_m)


def find_greedy_labels(energy: Energy) -> Labels:
    return IteratedConditionalModes(energy).improve_labels(energy.get_dense_unary().argmin(-1).astype(np.int32))


def run_local_search(energy: Energy, settings: SolverSettings, labels: Labels) -> SolverRun:
    """Run alpha-expansion or else ICM from `labels`. The result's energy never exceeds that of `labels`."""
    if can_expand(energy):
        expansion = AlphaExpansion(energy, labels)
        termination = yield from expansion.run(settings.passes)
        stage = "expansion"
        improved = expansion.labels
    else:
        termination = LOCAL_OPTIMUM
        stage = "icm"
        improved = IteratedConditionalModes(energy).improve_labels(labels)
    best = min(improved, labels, key=energy.evaluate)
    yield Progress(stage, best.copy, energy.evaluate(best))
    return termination
