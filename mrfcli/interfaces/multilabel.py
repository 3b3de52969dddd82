"""The solver behind the adapters' expansion and swap functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrfcli.api.solver import minimize
from mrfcli.arrays import Array, Labels
from mrfcli.energy.model import Energy, Term
from mrfcli.errors import InputError


def make_energy(unary: Any, weights: Any, distance: Any, terms: Sequence[Term] = (), **topology: Any) -> Energy:
    """Return the energy up to a constant. A table such as -eye(L) is shifted into the metric that it stands for."""
    distance = np.asarray(distance)
    if distance.ndim == 2 and distance.size and 0 != distance[0, 0] == distance.min():
        distance = distance - distance[0, 0]
    return Energy(unary, weights, distance, terms=terms, **topology)


def make_grid_energy(
    unary: Any, distance: Any, planes: dict[tuple[int, int], Any], terms: Sequence[Term] = ()
) -> Energy:
    """`planes` has the weights of each offset, with or without the entries whose edges leave the (H, W, L) `unary`."""
    height, width, _ = np.shape(unary)
    weights: Array = np.zeros((len(planes), height, width), np.result_type(*map(np.asarray, planes.values())))
    for target, ((rows, columns), plane) in zip(weights, planes.items(), strict=True):
        is_full = np.shape(plane) == target.shape
        (target if is_full else target[: height - rows, max(-columns, 0) : width - max(columns, 0)])[...] = plane
    return make_energy(unary, weights, distance, terms, offsets=list(planes))


def run_moves(energy: Energy, cycles: int | None, algorithm: str = "expansion", start: Any = None) -> Labels:
    """Minimize `energy` with at most `cycles` passes of moves. None or a negative count sets no limit."""
    if algorithm not in ("expansion", "swap"):
        raise InputError(f"algorithm is {algorithm!r}, but must be 'expansion' or 'swap'")
    if cycles == 0:
        return np.zeros(energy.shape, np.int32) if start is None else np.array(start, np.int32)
    options: dict[str, Any] = {} if cycles is None or cycles < 0 else {"passes": cycles}
    return minimize(energy, start=start, **options).labels
