"""A flow network as an energy. Label 1 is the source side, and a labeling costs the capacity of arcs from 1 to 0."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs
from mrfcli.energy.validation import arrays as checks
from mrfcli.energy.validation import edges as edge_checks
from mrfcli.errors import InputError

DIRECTED_DISTANCE = np.array([[0, 0], [1, 0]])


def convert_capacities(source: Any, sink: Any, forward: Any, backward: Any, offsets: Any, edges: Any) -> dict[str, Any]:
    """Convert the arguments of `Energy.from_capacities` to those of `Energy`."""
    unary = _make_terminal_costs(source, sink)
    if edge_checks.is_sparse(forward):
        if edges is not None or offsets is not None or edge_checks.is_sparse(backward) or np.any(backward):
            raise InputError("a sparse forward holds all arcs, so backward, edges and offsets must be omitted")
        edges, forward, _ = edge_checks.validate_sparse("forward", forward, unary.shape[:-1])
    topology = edge_checks.make_topology(unary.shape[:-1], offsets, edges)
    forward = edge_checks.validate_weights(topology, forward, "forward")
    backward = edge_checks.validate_weights(topology, backward, "backward")
    arguments = {"unary": unary, **topology.to_arguments()}
    if np.array_equal(forward, backward):
        return arguments | {"weights": forward}
    if not backward.any():
        return arguments | {"weights": forward, "distance": DIRECTED_DISTANCE}
    tables = np.zeros((*forward.shape, 2, 2), np.result_type(forward, backward))
    tables[..., 1, 0] = forward
    tables[..., 0, 1] = backward
    return arguments | {"weights": np.ones((), np.uint8), "distance": tables}


def _make_terminal_costs(source: ArrayLike, sink: ArrayLike) -> Costs:
    supply, demand = checks.as_numeric_array("source", source), checks.as_numeric_array("sink", sink)
    shapes = {supply.shape, demand.shape} - {()}  # a scalar applies to all nodes
    if len(shapes) != 1 or not (supply.size and demand.size):
        raise InputError(f"source and sink must have one capacity per node, not {supply.shape} and {demand.shape}")
    checks.check_costs_defined("source", supply)
    checks.check_costs_defined("sink", demand)
    if supply.dtype.kind == demand.dtype.kind == "f" and (unbounded := np.isinf(supply) & np.isinf(demand)).any():
        entry = checks.format_first_index("source", unbounded)
        raise InputError(f"{entry} and the same entry of sink are both inf, so the flow is unbounded")
    return np.stack(np.broadcast_arrays(supply, demand), -1)
