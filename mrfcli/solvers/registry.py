"""Map a solver's name to its entry point and its supported terms. Each solver module is imported on demand."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

from mrfcli.energy.model import Energy
from mrfcli.energy.terms import Connected, Cooccurrence, Envelopes, Factors, LabelCosts, Polynomial, Tight
from mrfcli.errors import InputError, UnsupportedEnergyError
from mrfcli.runtime import clock
from mrfcli.solvers.protocol import SolverRun
from mrfcli.solvers.settings import SolverName, SolverSettings

SolverFunction = Callable[[Energy, SolverSettings], SolverRun]

PRIMAL_DUAL_SOLVERS = ("fastpd", "pd1", "pd2", "pd3a", "pd3b", "pd3c")
SPARSE_SOLVERS = ("auto", "trws", "expansion")
WARM_START_SOLVERS = (*PRIMAL_DUAL_SOLVERS, "expansion", "dual-decomposition", "ilp")
# Each solver's module, relative to this package, and its entry point.
SOLVER_MODULES = {
    "auto": ("auto", "run_auto"),
    "mincut": ("cuts.mincut", "run_mincut"),
    "nested-cuts": ("cuts.nested_cuts", "run_nested_cuts"),
    "qpbo": ("cuts.qpbo", "run_qpbo"),
    "trws": ("pairwise.trws", "run_trws"),
    **dict.fromkeys(PRIMAL_DUAL_SOLVERS, ("pairwise.fastpd_variants", "run_primal_dual")),
    "expansion": ("moves.expansion", "run_expansion"),
    "dual-decomposition": ("relaxation.dual_decomposition", "run_dual_decomposition"),
    "lp": ("relaxation.lp", "run_lp"),
    "ilp": ("relaxation.ilp", "run_ilp"),
}
_REDUCIBLE_TERMS = (Polynomial, Envelopes, LabelCosts, Cooccurrence)
# The higher-order terms that each solver supports.
SUPPORTED_TERMS: dict[str, tuple[type, ...]] = {
    "auto": (*_REDUCIBLE_TERMS, Factors, Connected, Tight),
    "mincut": (*_REDUCIBLE_TERMS, Connected, Tight),
    "qpbo": _REDUCIBLE_TERMS,
    "expansion": _REDUCIBLE_TERMS[1:],
    **dict.fromkeys(("dual-decomposition", "lp", "ilp"), (*_REDUCIBLE_TERMS, Factors)),
}


@cache
def load_solver(name: SolverName) -> Callable[..., SolverRun]:
    module, function = SOLVER_MODULES[name]
    with clock.exclude_time():
        solver = getattr(import_module(f"mrfcli.solvers.{module}"), function)
    return partial(solver, name) if name in PRIMAL_DUAL_SOLVERS else solver


def check_terms(name: SolverName, energy: Energy) -> None:
    if not energy.terms:
        return
    if unknown := [type(term).__name__ for term in energy.terms if not isinstance(term, SUPPORTED_TERMS["auto"])]:
        raise InputError(f"no solver supports the term {unknown[0]}; use those of mrfcli.terms")
    kinds = {kind for kind in SUPPORTED_TERMS["auto"] for term in energy.terms if isinstance(term, kind)}
    if Factors in kinds and kinds & {Connected, Tight}:
        raise InputError("no solver combines connectivity or tightness with general factors")
    if unsupported := sorted(kind.__name__ for kind in kinds - set(SUPPORTED_TERMS.get(name, ()))):
        raise UnsupportedEnergyError(name, f"an energy without the higher-order term {unsupported[0]}", "auto")
