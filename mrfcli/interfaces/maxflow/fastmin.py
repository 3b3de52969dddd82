"""PyMaxflow's multi-label functions. A pair of neighbors costs `binary[label of the later, label of the earlier]`."""

from typing import Any, NoReturn

import numpy as np

from mrfcli.arrays import Array
from mrfcli.energy.model import Energy
from mrfcli.interfaces.multilabel import make_energy, run_moves


def energy_of_grid_labeling(unary: Array, binary: Array, labels: Array) -> float:
    return Energy(unary, 1, np.transpose(binary), np.eye(unary.ndim - 1, dtype=int)[::-1]).evaluate(labels)


def aexpansion_grid(unary: Array, binary: Array, max_cycles: int | None = None, labels: Array | None = None) -> Array:
    """Return labels for the (..., L) `unary`. `labels`, if given, is the start, and is updated in place."""
    energy = make_energy(unary, 1, np.transpose(binary), offsets=np.eye(unary.ndim - 1, dtype=int)[::-1])
    start = unary.argmin(-1) if labels is None and max_cycles == 0 else labels
    result = run_moves(energy, max_cycles, start=start)
    if labels is None:
        return result.astype(np.int8 if energy.label_count < 128 else int)
    labels[...] = result
    return labels


abswap_grid = aexpansion_grid  # `auto` takes any table, and needs no metric


def aexpansion_grid_step(*_: Any) -> NoReturn:
    raise NotImplementedError("aexpansion_grid_step and abswap_grid_step are not supported; mrfcli.fuse makes one move")


abswap_grid_step = aexpansion_grid_step
