"""The LP relaxation over the local polytope: a lower bound, and labels from rounding followed by local search."""

from mrfcli.energy.model import Energy
from mrfcli.solvers.moves.local_search import find_greedy_labels, run_local_search
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun, Termination
from mrfcli.solvers.relaxation.highs import check_program_size, round_marginals, solve_program
from mrfcli.solvers.settings import SolverSettings


def run_lp(energy: Energy, settings: SolverSettings) -> SolverRun:
    check_program_size("lp", energy)
    marginals, bound, termination = solve_program(energy, is_integral=False)
    if marginals is None:
        yield Progress("lp", lambda: find_greedy_labels(energy))
        return termination
    labels = round_marginals(marginals, energy)
    yield Progress("lp", labels.copy, energy.evaluate(labels), bound)
    termination = OPTIMAL
    if fractional := float((marginals.max(1) < 1 - 1e-6).mean()):
        local_search = yield from run_local_search(energy, settings, labels)
        termination = Termination("the relaxation is solved and rounded", local_search.converged)
    return termination._replace(details={"fractional": fractional})
