"""The integer linear program over the local polytope: the proven optimum of a small model."""

from mrfcli.arrays import Labels
from mrfcli.energy.model import Energy
from mrfcli.solvers.moves.local_search import find_greedy_labels
from mrfcli.solvers.protocol import Progress, SolverRun
from mrfcli.solvers.relaxation.highs import check_program_size, round_marginals, solve_program
from mrfcli.solvers.settings import SolverSettings


def run_ilp(energy: Energy, settings: SolverSettings, start: Labels | None = None, **highs_options: int) -> SolverRun:
    """Minimize `energy` by branch and bound. The result is `start` if HiGHS finds nothing as good."""
    check_program_size("ilp", energy)
    labels = find_greedy_labels(energy) if start is None else start
    marginals, bound, termination = solve_program(energy, is_integral=True, **highs_options)
    if marginals is not None:
        labels = min(round_marginals(marginals, energy), labels, key=energy.evaluate)
    yield Progress("ilp", labels.copy, energy.evaluate(labels), bound, is_final=termination.converged)
    return termination
