"""The interface of pygco (gco_python). `label_cost` is paid once for each label in use: a number, or one per label."""

from typing import Any

import numpy as np

from mrfcli.arrays import Labels
from mrfcli.energy.model import Term
from mrfcli.energy.terms import LabelCosts
from mrfcli.errors import InputError
from mrfcli.interfaces.multilabel import make_energy, make_grid_energy, run_moves


def cut_simple(
    unary_cost: Any, pairwise_cost: Any, n_iter: int = 5, algorithm: str = "expansion", label_cost: Any = None
) -> Labels:
    """Return the (H, W) labels of a 4-connected grid with (H, W, L) `unary_cost` and (L, L) `pairwise_cost`."""
    return cut_simple_vh(unary_cost, pairwise_cost, np.uint8(1), np.uint8(1), n_iter, algorithm, label_cost)


def cut_simple_vh(
    unary_cost: Any,
    pairwise_cost: Any,
    costV: Any,
    costH: Any,
    n_iter: int = 5,
    algorithm: str = "expansion",
    label_cost: Any = None,
) -> Labels:
    """Like `cut_simple`, with (H, W) weights of the edges from each pixel downward and to the right."""
    terms = _make_terms(unary_cost, pairwise_cost, label_cost)
    energy = make_grid_energy(unary_cost, pairwise_cost, {(0, 1): costH, (1, 0): costV}, terms)
    return run_moves(energy, n_iter, algorithm)


def cut_from_graph(
    edges: Any,
    unary_cost: Any,
    pairwise_cost: Any,
    n_iter: int = 5,
    algorithm: str = "expansion",
    label_cost: Any = None,
) -> Labels:
    """Return the labels of a graph with (N, L) `unary_cost`. `edges` is (M, 2), or (M, 3) with the weights last."""
    edges = np.asarray(edges)
    if edges.shape[1:] not in ((2,), (3,)):
        raise InputError(f"edges must have 2 or 3 columns, not the shape {edges.shape}")
    weights = edges[:, 2] if edges.shape[1] == 3 else 1
    terms = _make_terms(unary_cost, pairwise_cost, label_cost)
    return run_moves(make_energy(unary_cost, weights, pairwise_cost, terms, edges=edges[:, :2]), n_iter, algorithm)


def _make_terms(unary_cost: Any, pairwise_cost: Any, label_cost: Any) -> list[Term]:
    label_count = np.shape(unary_cost)[-1]
    table = np.asarray(pairwise_cost)
    if table.shape != (label_count, label_count) or not np.array_equal(table, table.T):
        raise InputError(f"pairwise_cost must be symmetric, with the shape ({label_count}, {label_count})")
    return [LabelCosts(np.broadcast_to(label_cost, label_count))] if np.any(label_cost) else []
