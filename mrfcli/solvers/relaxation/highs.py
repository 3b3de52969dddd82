"""Solve the local polytope program with HiGHS, within the context's deadline and memory budget."""

import math
import queue
from contextlib import suppress
from typing import Any

import numpy as np

from mrfcli.arrays import Floats, Labels
from mrfcli.energy.model import Energy
from mrfcli.errors import NoSolutionError, Option, UnsupportedEnergyError
from mrfcli.runtime.context import get_context, is_past_deadline
from mrfcli.runtime.memory import require_memory
from mrfcli.solvers.protocol import OPTIMAL, TIME_LIMIT, Termination
from mrfcli.solvers.relaxation.highs_process import HIGHS_BYTES, acquire_process
from mrfcli.solvers.relaxation.polytope import LinearProgram, LocalPolytopeBuilder, count_variables

MAX_VARIABLES = 3_000_000
BYTES_PER_VARIABLE = 1200  # in both processes
PARENT_BYTES_PER_VARIABLE = 200  # the part of those in this process
MAX_MEMORY_FRACTION = 0.9  # of the available bytes, since HiGHS grows between two polls
GRACE_PERIOD_SECONDS = 0.5  # past the deadline, until HiGHS is killed; it does not check its clock in every phase
HIGHS_TOLERANCE = 1e-7  # absolute, in scaled costs
UNITS_PER_COST = 1 << 14  # the scaled value of a typical cost
RESCALING_RATIO = 1 << 12
MAX_SCALED_COST = 1e12  # lowering a cost keeps the bound valid
HIGHS_OPTIONS = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0}
MEMORY_LIMIT = Termination("reached the limit on memory", converged=False)
TERMINATIONS_BY_STATUS = {
    "kOptimal": OPTIMAL,
    "kTimeLimit": TIME_LIMIT,
    "kInterrupt": TIME_LIMIT,
    "kSolutionLimit": Termination("a short search ended"),
}


def check_program_size(solver_name: str, energy: Energy) -> None:
    alternative = "dual-decomposition" if energy.terms else "trws"
    if (variable_count := count_variables(energy)) > MAX_VARIABLES:
        requirement = f"at most {MAX_VARIABLES:,} variables, and this model is too large with {variable_count:,}"
        raise UnsupportedEnergyError(solver_name, requirement, alternative)
    require_memory(HIGHS_BYTES + variable_count * BYTES_PER_VARIABLE, t"use {Option('solver', alternative)}")


def round_marginals(marginals: Floats, energy: Energy) -> Labels:
    return np.asarray(marginals.argmax(1), np.int32).reshape(energy.shape)


def solve_program(energy: Energy, is_integral: bool, **options: Any) -> tuple[Floats | None, float | None, Termination]:
    """Return the (N, L) marginals and the lower bound, each if HiGHS found one, and the reason that it stopped.

    HiGHS's tolerances are absolute, so the costs are scaled by their mean. If the optimum per node is RESCALING_RATIO
    times smaller, they are scaled by that instead, and the program is solved again.
    """
    program = LocalPolytopeBuilder(energy).build_program()
    costs = program.costs
    max_bytes = int(MAX_MEMORY_FRACTION * get_context().available_bytes) - PARENT_BYTES_PER_VARIABLE * len(costs)
    indicator_count = energy.node_count * energy.label_count
    integer_count = indicator_count if is_integral else 0
    negative_sum = float(np.minimum(costs, 0).sum())
    scale = float(abs(costs).mean()) or 1.0
    while True:
        unit = 2.0 ** round(math.log2(scale)) / UNITS_PER_COST
        values, bound, termination = _run_highs(program, unit, integer_count, options, max_bytes)
        node_cost = 0 if values is None else (float(costs @ values.round(9)) - negative_sum) / energy.node_count
        if not (termination is OPTIMAL and 0 < node_cost < scale / RESCALING_RATIO):
            break
        scale = node_cost
    marginals = None if values is None else values[:indicator_count].reshape(energy.node_count, -1)
    if not math.isfinite(bound):
        return marginals, None, termination
    return marginals, (bound - HIGHS_TOLERANCE * energy.node_count) * unit + program.constant, termination


def _run_highs(
    program: LinearProgram, unit: float, integer_count: int, options: dict[str, Any], max_bytes: int
) -> tuple[Floats | None, float, Termination]:
    """Return the variables, the bound in `unit`s and the termination. The first `integer_count` are integers."""
    integrality = (np.arange(len(program.costs)) < integer_count).astype(np.int32)
    model = np.minimum(program.costs / unit, MAX_SCALED_COST), *program[2:], integrality
    context = get_context()
    with acquire_process() as process:
        process.send_request(model, {**HIGHS_OPTIONS, "time_limit": max(context.remaining_seconds, 0.0), **options})
        status = values = None
        bound = -math.inf
        while status is None:
            with suppress(queue.Empty):
                status, new_values, bound = process.responses.get(timeout=0.02)
                values = values if new_values is None else new_values
            is_overdue = context.remaining_seconds < -GRACE_PERIOD_SECONDS
            if status is None and (is_overdue or process.measure_resident_bytes() > max_bytes):
                process.close()
                return values, bound, TIME_LIMIT if is_past_deadline() else MEMORY_LIMIT
    if status in ("kInfeasible", "kUnboundedOrInfeasible"):
        raise NoSolutionError("every labeling is forbidden")
    failure = Termination(f"HiGHS gave up: {status.removeprefix('k')}", converged=False)
    return values, bound, TERMINATIONS_BY_STATUS.get(status, failure)
