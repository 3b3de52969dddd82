"""The interface of gco-wrapper. Float costs are used as they are, not scaled and truncated."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mrfcli.api.solver import fuse
from mrfcli.arrays import Array, Labels
from mrfcli.energy.model import Energy
from mrfcli.interfaces.multilabel import make_energy, make_grid_energy, run_moves

DEFAULT_FLOAT_SMOOTH_COST = 0.01  # gco-wrapper does not scale its default Potts table


class PyGcoError(Exception):
    pass


class ShapeMismatchError(PyGcoError):
    pass


class DataTypeNotSupportedError(PyGcoError):
    pass


class IndexOutOfBoundError(PyGcoError):
    pass


def _check_indices(name: str, count: int, *indices: Any) -> None:
    if any(np.size(index) and not 0 <= np.min(index) <= np.max(index) < count for index in indices):
        raise IndexOutOfBoundError(f"a {name} must be from 0 to {count - 1}")


def _check_smooth_cost(cost: Any, label_count: int) -> Array:
    if not np.array_equal(cost, np.transpose(cost)):
        raise DataTypeNotSupportedError("Cost matrix not square or not symmetric")
    if np.shape(cost) != (label_count, label_count):
        raise ShapeMismatchError("Cost matrix not of size nb_labels * nb_labels")
    return np.asarray(cost)


class GCO:
    """A labeling problem on a graph that is built call by call, with its current labels."""

    def create_general_graph(self, num_sites: int, num_labels: int, energy_is_float: bool = False) -> None:
        self.nb_sites, self.nb_labels, self.energy_is_float = num_sites, num_labels, energy_is_float
        self.smooth_cost_fun: Callable[[int, int, int, int], float] | None = None
        self._dtype = np.float64 if energy_is_float else np.int64
        self._unary: Array = np.zeros((num_sites, num_labels), self._dtype)
        self._smooth_cost: Array | None = None  # (L, L), or (M, L, L) once `smooth_cost_fun` is tabulated
        self._pairs: list[tuple[int, int, float]] = []
        self._edges: Array = np.zeros((0, 2), np.int32)  # the larger site first, as in GCO's smooth costs
        self._weights: Array = np.zeros(0, self._dtype)
        self._labels = np.zeros(num_sites, np.int32)

    def destroy_graph(self) -> None:
        self.create_general_graph(0, 0)

    def set_data_cost(self, unary: Array) -> None:
        if np.shape(unary) != self._unary.shape:
            raise ShapeMismatchError("Shape of unary potentials does not match the graph.")
        self._unary[...] = unary

    def set_site_data_cost(self, site: int, label: int, e: float) -> None:
        if not (0 <= site < self.nb_sites and 0 <= label < self.nb_labels):
            raise IndexOutOfBoundError(f"there is no site {site} with label {label}")
        self._unary[site, label] = e

    def set_neighbor_pair(self, s1: int, s2: int, w: float) -> None:
        if not 0 <= s1 < s2 < self.nb_sites:
            raise IndexOutOfBoundError(f"the sites {s1} and {s2} must be in increasing order, below {self.nb_sites}")
        self._pairs.append((s1, s2, w))

    def set_all_neighbors(self, s1: Any, s2: Any, w: Any) -> None:
        _check_indices("site", self.nb_sites, s1, s2)
        if not np.shape(s1) == np.shape(s2) == np.shape(w):
            raise ShapeMismatchError("s1, s2 and w must have the same length")
        edges = np.stack([np.maximum(s1, s2), np.minimum(s1, s2)], 1).astype(np.int32)
        self._edges = np.concatenate([self._edges, edges])
        self._weights = np.concatenate([self._weights, np.asarray(w).astype(self._dtype)])

    def set_smooth_cost(self, cost: Array) -> None:
        self._smooth_cost = _check_smooth_cost(cost, self.nb_labels).astype(self._dtype)
        self.smooth_cost_fun = None

    def set_pair_smooth_cost(self, l1: int, l2: int, cost: float) -> None:
        _check_indices("label", self.nb_labels, l1, l2)
        if self._smooth_cost is None or self.smooth_cost_fun:
            self.set_smooth_cost(np.zeros((self.nb_labels, self.nb_labels)))
        assert self._smooth_cost is not None
        self._smooth_cost[l1, l2] = cost

    def set_smooth_cost_function(self, fun: Callable[[int, int, int, int], float]) -> None:
        """`fun(s1, s2, l1, l2)` is called once per edge and pair of labels, and multiplied by the edge's weight."""
        self.smooth_cost_fun = fun
        self._smooth_cost = None

    def expansion(self, niters: int = -1) -> float:
        energy = self._make_energy()
        self._labels = run_moves(energy, niters, start=self._labels if self._labels.any() else None)
        return energy.evaluate(self._labels)

    swap = expansion  # `auto` takes any table, and needs no metric

    def expansion_on_alpha(self, label: int) -> bool:
        _check_indices("label", self.nb_labels, label)
        return self._apply_move(self._labels, np.full_like(self._labels, label))

    def alpha_beta_swap(self, l1: int, l2: int) -> None:
        _check_indices("label", self.nb_labels, l1, l2)
        is_swapped = np.isin(self._labels, (l1, l2))
        self._apply_move(np.where(is_swapped, l1, self._labels), np.where(is_swapped, l2, self._labels))

    def compute_energy(self) -> float:
        return self._make_energy().evaluate(self._labels)

    def compute_data_energy(self) -> float:
        return self._unary[np.arange(self.nb_sites), self._labels].sum().item()  # type: ignore[no-any-return]

    def compute_smooth_energy(self) -> float:
        return self._make_energy().replace(unary=np.zeros_like(self._unary)).evaluate(self._labels)

    def get_label_at_site(self, site: int) -> int:
        if not 0 <= site < self.nb_sites:
            raise IndexOutOfBoundError(f"there is no site {site}")
        return int(self._labels[site])

    def get_labels(self) -> Labels:
        return self._labels.copy()

    def init_label_at_site(self, site: int, label: int) -> None:
        if not (0 <= site < self.nb_sites and 0 <= label < self.nb_labels):
            raise IndexOutOfBoundError(f"there is no site {site} with label {label}")
        self._labels[site] = label

    def _apply_move(self, first: Labels, second: Labels) -> bool:
        energy = self._make_energy()
        labels = fuse(energy, first, second)
        if is_lower := energy.evaluate(labels) < energy.evaluate(self._labels):
            self._labels = labels
        return is_lower

    def _make_energy(self) -> Energy:
        if self._pairs:
            self.set_all_neighbors(*zip(*self._pairs, strict=True))
            self._pairs.clear()
        table = self._smooth_cost
        if (function := self.smooth_cost_fun) and (table is None or len(table) != len(self._edges)):
            label_pairs = list(np.ndindex(self.nb_labels, self.nb_labels))
            costs = [function(s1, s2, l1, l2) for s1, s2 in self._edges.tolist() for l1, l2 in label_pairs]
            table = self._smooth_cost = np.reshape(costs, (-1, self.nb_labels, self.nb_labels)).astype(self._dtype)
        if table is None:
            table = (1 - np.eye(self.nb_labels, dtype=int)) * (DEFAULT_FLOAT_SMOOTH_COST if self.energy_is_float else 1)
        elif table.ndim == 3 and table.size and (table == table[0]).all():
            table = table[0]
        return Energy(self._unary, self._weights, table, edges=self._edges)


def cut_general_graph(
    edges: Any,
    edge_weights: Any,
    unary_cost: Any,
    pairwise_cost: Any = None,
    n_iter: int = -1,
    algorithm: str = "expansion",
    init_labels: Any = None,
    down_weight_factor: float | None = None,
) -> Labels:
    """Return the labels of a graph. `down_weight_factor` divides the whole energy, so it does not change them."""
    if down_weight_factor is not None and down_weight_factor <= 0:
        raise PyGcoError(f"down_weight_factor is {down_weight_factor}, but must be positive")
    site_count, label_count = np.shape(unary_cost)
    _check_indices("site", site_count, edges)
    pairwise_cost = 1 - np.eye(label_count, dtype=int) if pairwise_cost is None else pairwise_cost
    table = _check_smooth_cost(pairwise_cost, label_count)
    return run_moves(make_energy(unary_cost, edge_weights, table, edges=edges), n_iter, algorithm, init_labels)


def cut_grid_graph(
    unary_cost: Any,
    pairwise_cost: Any,
    cost_v: Any,
    cost_h: Any,
    cost_dr: Any = None,
    cost_dl: Any = None,
    n_iter: int = -1,
    algorithm: str = "expansion",
) -> Labels:
    """Return the flat labels of an (H, W, L) grid, given the weights downward, right, down-right and down-left."""
    table = _check_smooth_cost(pairwise_cost, np.shape(unary_cost)[-1])
    planes = {(0, 1): cost_h, (1, 0): cost_v, (1, 1): cost_dr, (1, -1): cost_dl}
    planes = {offset: plane for offset, plane in planes.items() if plane is not None}
    return run_moves(make_grid_energy(unary_cost, table, planes), n_iter, algorithm).ravel()


def cut_grid_graph_simple(
    unary_cost: Any, pairwise_cost: Any, n_iter: int = -1, connect: int = 4, algorithm: str = "expansion"
) -> Labels:
    """Like `cut_grid_graph` with weights of 1. With float costs, diagonal edges weigh sqrt(2), as in gco-wrapper."""
    if connect not in (4, 8):
        raise PyGcoError(f"connect is {connect}, but must be 4 or 8")
    is_float = np.result_type(unary_cost, pairwise_cost).kind == "f"
    diagonal = None if connect == 4 else math.sqrt(2) if is_float else np.uint8(1)
    return cut_grid_graph(unary_cost, pairwise_cost, np.uint8(1), np.uint8(1), diagonal, diagonal, n_iter, algorithm)


def get_images_edges_vh(height: int, width: int) -> tuple[Array, ...]:
    """Return the first sites of the vertical and of the horizontal edges, and then their second sites."""
    sites = np.arange(height * width).reshape(height, width)
    return tuple(part.ravel() for part in (sites[:-1], sites[:, :-1], sites[1:], sites[:, 1:]))


def get_images_edges_diag(height: int, width: int) -> tuple[Array, ...]:
    """Return the first sites of the down-right and of the down-left edges, and then their second sites."""
    sites = np.arange(height * width).reshape(height, width)
    return tuple(part.ravel() for part in (sites[:-1, :-1], sites[:-1, 1:], sites[1:, 1:], sites[1:, :-1]))
