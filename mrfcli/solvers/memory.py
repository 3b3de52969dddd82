"""Estimate each solver's memory, and check it against the budget before anything is allocated."""

from collections.abc import Callable

from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import IntegerCosts
from mrfcli.energy.terms import Cooccurrence, LabelCosts
from mrfcli.energy.topology import Grid
from mrfcli.errors import InputError, Message, Option
from mrfcli.runtime.context import get_context
from mrfcli.runtime.memory import MemoryLimitError, require_memory

NO_MODEL = Message(t"{Option('save_model')}: this run has no pairwise model, because")
NOT_PAIRWISE = Message(t"{NO_MODEL} its energy has higher-order terms")
OMIT_SAVE_MODEL = Message(t"omit {Option('save_model')}")
HALO_ROWS = 24  # on each side of a tile of rows


class TilingRequiredError(MemoryLimitError):
    """A grid does not fit at once, but may in tiles. `estimate_bytes` maps a tile's row count to bytes."""

    def __init__(self, byte_count: int, estimate_bytes: Callable[[int], int]) -> None:
        super().__init__(byte_count, "use a smaller model")
        self.estimate_bytes = estimate_bytes

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, (self.message,)  # `estimate_bytes` is a closure


def require_tileable(energy: Energy, estimate_bytes: Callable[[int], int]) -> None:
    """Raise unless all rows of `energy` fit at once. Only a grid can be solved in tiles."""
    byte_count = estimate_bytes(energy.shape[0])
    if isinstance(energy.topology, Grid) and byte_count > get_context().available_bytes:
        raise TilingRequiredError(byte_count, estimate_bytes)
    require_memory(byte_count)


def estimate_min_tile_bytes(height: int, width: int, label_count: int) -> int:
    """Return an upper bound on the memory of message passing in the smallest tile of a grid."""
    return min(3 * HALO_ROWS, height) * width * (28 * label_count + 200)


def require_savable(energy: Energy) -> None:
    """Raise unless `energy` can be written as a dense pairwise model."""
    if energy.terms:
        raise InputError(NOT_PAIRWISE)
    if isinstance(energy.unary, LazyUnary):  # whose rows are computed from two more arrays of their size
        size = 3 * energy.node_count * energy.label_count * energy.unary.dtype.itemsize
        require_memory(size + energy.label_count**2 * energy.distance.itemsize, OMIT_SAVE_MODEL)


def check_expansion_memory(energy: Energy, itemsize: int) -> None:
    # Under label costs, label removal also solves the nodes of one label as a graph.
    edge_bytes = 130 if any(isinstance(term, LabelCosts | Cooccurrence) for term in energy.terms) else 40
    node_bytes = 2 * energy.label_count * itemsize + 150
    require_memory(energy.node_count * node_bytes + energy.weights.size * edge_bytes + energy.distance.size * 40)


def check_decomposition_memory(energy: Energy) -> None:
    global_subproblem_count = sum(len(term.costs) if isinstance(term, LabelCosts) else 2 for term in energy.terms)
    edge_slot_count = energy.weights.size * (1 if isinstance(energy.topology, Grid) else 2)
    slot_bytes = (edge_slot_count + global_subproblem_count * energy.node_count) * (24 * energy.label_count + 100)
    byte_count = slot_bytes + 32 * energy.distance.size + 24 * energy.node_count * energy.label_count
    require_memory(byte_count, t"use {Option('solver', 'auto')} without {Option('certify')}")


def check_cut_memory(energy: Energy, costs: IntegerCosts) -> None:
    is_grid = isinstance(energy.topology, Grid)
    copy_count = 3 if costs.error is None else 6  # rounding works in float64
    edge_bytes = copy_count * costs.dtype.itemsize + (0 if is_grid else 16) * (4 if energy.terms else 1)
    byte_count = energy.weights.size * edge_bytes + energy.node_count * 64
    byte_count += 3 * copy_count * costs.distance.size if costs.distance.ndim > 2 else 0
    require_tileable(energy, lambda row_count: byte_count * row_count // energy.shape[0])
