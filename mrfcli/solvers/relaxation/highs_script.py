"""The HiGHS subprocess. It must be killable, because HiGHS does not check its time or its memory in every phase.

It reads pickled programs from stdin. For each, it writes every improving solution to stdout, and then the final status.
It imports nothing from mrfcli, so that it starts quickly.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

import highspy
import numpy as np


def solve_request(model: tuple[Any, ...], options: dict[str, Any], send_response: Callable[..., None]) -> None:
    """Solve `model`, calling send_response(status, variables, bound). The status is None in all calls but the last."""
    solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for key, value in options.items():
        solver.setOptionValue(key, value)
    costs, upper, row_lower, _, _, rows, _, integrality = model
    sizes = len(costs), len(row_lower), len(rows)
    conventions = highspy.MatrixFormat.kColwise, highspy.ObjSense.kMinimize, 0.0
    solver.passModel(*sizes, *conventions, costs, np.zeros_like(upper), *model[1:])
    solver.cbMipImprovingSolution.subscribe(
        lambda event: send_response(None, np.array(event.data_out.mip_solution), event.data_out.mip_dual_bound)
    )
    solver.run()
    status = solver.getModelStatus().name
    info = solver.getInfo()
    has_solution = status == "kOptimal"
    bound = info.objective_function_value if has_solution else -np.inf
    if integrality.any():
        bound = info.mip_dual_bound
        has_solution |= info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    send_response(status, np.array(solver.getSolution().col_value) if has_solution else None, bound)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: queue.Queue[Any] = queue.Queue()
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # HiGHS's own output must not corrupt the responses

    def send_response(*message: object) -> None:
        pickle.dump(message, responses)
        responses.flush()

    def read_requests() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # stdin is closed, so the parent has exited

    threading.Thread(target=read_requests, daemon=True).start()
    send_response("ready", None, 0)
    while True:
        model, options = requests.get()
        solve_request(model, options, send_response)


if __name__ == "__main__":
    main()
