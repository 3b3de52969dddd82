"""An energy's edges and factors as one flat list of cost tables, and iterated conditional modes (ICM) on them.

A node's *local field* is the cost of each of its labels while all other nodes keep theirs. Local searches charge the
finite cost `big_m` for a forbidden entry, so that violating fewer constraints counts as an improvement.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels, ensure_contiguous
from mrfcli.energy.model import Energy
from mrfcli.energy.terms import Factors
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.jit import inline_function, kernel

MAX_WEIGHT = 1e30  # replaces an infinite weight, whose product with a cost of 0 would be NaN
BIG_M_FACTOR = 1e6  # `big_m` over the largest finite cost
MAX_ICM_SWEEPS = 50


class FactorTables(NamedTuple):
    """A *scope index* identifies one node in the scope of one table."""

    unary: Floats  # (N, L)
    node_indptr: Indices  # node v has scope_indices[node_indptr[v] : node_indptr[v + 1]]
    scope_indices: Indices
    scope_indptr: Indices  # table t has the scope indices from scope_indptr[t] to scope_indptr[t + 1]
    table: Indices  # per scope index
    node: Indices  # per scope index
    stride: Indices  # per scope index: the distance in `costs` between successive labels of the node
    start: Indices  # per table: the offset of its entries in `costs`, which tables may share
    weight: Floats  # per table
    costs: Floats

    @property
    def scopes(self) -> RaggedArray:
        return RaggedArray(self.scope_indptr, self.node)

    def evaluate(self, labels: Labels, big_m: float = np.inf) -> float:
        entries = self.start + self.scopes.sum_by_group(labels[self.node] * self.stride)
        table_costs = np.minimum(self.weight * self.costs[entries], big_m)
        return float(table_costs.sum() + self.unary[np.arange(len(labels)), labels].sum())

    def compute_big_m(self) -> float:
        max_cost = abs(self.costs).max(where=np.isfinite(self.costs), initial=0)
        max_weight = self.weight.max(where=self.weight < MAX_WEIGHT, initial=1)
        max_unary = abs(self.unary).max(where=np.isfinite(self.unary), initial=0)
        return BIG_M_FACTOR * (float(max_cost * max_weight + max_unary) or 1)

    def replace_forbidden_labels(self, labels: Labels) -> Labels:
        """Return `labels` flattened, with the unary argmin at each node whose label has an infinite unary cost."""
        flat = labels.ravel()
        is_allowed = self.unary[np.arange(flat.size), flat] < np.inf
        return ensure_contiguous(np.where(is_allowed, flat, self.unary.argmin(1)), np.int32)


def estimate_table_bytes(energy: Energy) -> int:
    """Estimate the memory of the tables of `energy`, including the work arrays of a search."""
    factors = [term for term in energy.terms if isinstance(term, Factors)]
    entry_count = energy.weights.size * energy.label_count**2 if energy.distance.ndim > 2 else energy.distance.size
    entry_count += sum(term.costs.size for term in factors)
    scope_index_count = 2 * energy.weights.size + sum(len(term.strides) for term in factors)
    return 16 * entry_count + 160 * scope_index_count + 48 * energy.node_count * energy.label_count


def build_factor_tables(energy: Energy) -> FactorTables:
    """Build a table for each edge and each factor of `energy`. Terms other than `Factors` are omitted."""
    graph = energy.as_graph()
    label_count = energy.label_count
    unary = graph.get_dense_unary().astype(np.float64)
    edges = np.flatnonzero(graph.weights)
    sizes = [np.full(len(edges), 2)]
    nodes = [graph.edges[edges].ravel()]
    strides = [np.tile([label_count, 1], len(edges))]
    starts = [edges * (label_count**2 if graph.distance.ndim == 3 else 0)]
    weights = [graph.weights[edges]]
    costs = [graph.distance.ravel()]
    for term in (term for term in energy.terms if isinstance(term, Factors)):
        sizes.append(term.scopes.sizes)
        nodes.append(term.scopes.members)
        strides.append(term.strides)
        starts.append(term.starts[:-1] + sum(map(len, costs)))
        weights.append(np.ones(len(term.scopes.sizes)))
        costs.append(term.costs)
        unary[np.arange(label_count) >= term.compute_label_limits(energy.node_count)[:, None]] = np.inf
    scopes = RaggedArray.from_sizes(np.concatenate(sizes), np.concatenate(nodes, dtype=np.int64))
    return FactorTables(
        unary,
        node_indptr=np.concatenate([[0], np.bincount(scopes.members, minlength=len(unary)).cumsum()]),
        scope_indices=np.argsort(scopes.members, kind="stable"),
        scope_indptr=scopes.indptr,
        table=scopes.group_indices,
        node=scopes.members,
        stride=np.concatenate(strides, dtype=np.int64),
        start=np.concatenate(starts, dtype=np.int64),
        weight=np.minimum(np.concatenate(weights, dtype=np.float64), MAX_WEIGHT),
        costs=np.concatenate(costs, dtype=np.float64),
    )


@inline_function
def find_entry(tables: FactorTables, table: int, labels: Labels) -> int:
    """Return the index in `tables.costs` of the cost that `labels` select in `table`."""
    entry = tables.start[table]
    for scope_index in range(tables.scope_indptr[table], tables.scope_indptr[table + 1]):
        entry += labels[tables.node[scope_index]] * tables.stride[scope_index]
    return entry  # type: ignore[no-any-return]


@inline_function
def add_table_row(
    tables: FactorTables, scope_index: int, entry: int, entry_label: int, scale: float, big_m: float, field: Floats
) -> None:
    """Add to `field` `scale` times the row along `scope_index` through `entry`, where the node has `entry_label`."""
    weight = tables.weight[tables.table[scope_index]]
    stride = tables.stride[scope_index]
    for label in range(len(field)):
        if field[label] < np.inf:
            field[label] += scale * min(weight * tables.costs[entry + (label - entry_label) * stride], big_m)


@inline_function
def fill_field(tables: FactorTables, node: int, labels: Labels, big_m: float, field: Floats) -> None:
    for label in range(len(field)):
        field[label] = tables.unary[node, label]
    for scope_index in tables.scope_indices[tables.node_indptr[node] : tables.node_indptr[node + 1]]:
        entry = find_entry(tables, tables.table[scope_index], labels)
        add_table_row(tables, scope_index, entry, labels[node], 1.0, big_m, field)


@kernel
def fill_fields(tables: FactorTables, nodes: Indices, labels: Labels, big_m: float, fields: Floats) -> None:
    for row in range(len(nodes)):
        fill_field(tables, nodes[row], labels, big_m, fields[row])


def compute_local_fields(tables: FactorTables, nodes: Indices, labels: Labels, big_m: float) -> Floats:
    fields = np.empty((len(nodes), tables.unary.shape[1]))
    fill_fields(tables, nodes, labels, big_m, fields)
    return fields


@kernel
def run_icm_sweep(tables: FactorTables, labels: Labels, big_m: float, field: Floats) -> bool:
    has_changed = False
    for node in range(len(labels)):
        fill_field(tables, node, labels, big_m, field)
        for label in range(len(field)):
            if field[label] < field[labels[node]]:
                labels[node] = label
                has_changed = True
    return has_changed


def run_icm(tables: FactorTables, labels: Labels, big_m: float) -> Labels:
    """Set each node in turn to the argmin of its local field, until no label changes (Besag, 1986)."""
    flat = tables.replace_forbidden_labels(labels)
    field = np.empty(tables.unary.shape[1])
    for _ in range(MAX_ICM_SWEEPS):
        if not run_icm_sweep(tables, flat, big_m, field):
            break
    return flat.reshape(labels.shape)
