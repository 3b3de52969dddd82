"""The conversion to an `Energy` of a factor graph, with a label count per node and tables of any arity.

Labels that a node lacks cost inf. Unary tables become unary costs. Pairwise tables become edges, unless padding them
to the largest label count would exceed MAX_PADDING_FACTOR.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.terms import Factors
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.errors import NoSolutionError

MAX_PADDING_FACTOR = 16  # times the entries of the pairwise tables


class FactorGraph(NamedTuple):
    cardinalities: Indices  # per node: its number of labels
    scopes: RaggedArray
    costs: Floats  # the concatenated tables, each in C order

    def estimate_padded_bytes(self) -> int:
        """Return the peak memory of `to_energy`."""
        label_count = int(self.cardinalities.max())
        padded_entries = int(self._select_edges().sum()) * label_count**2
        return 24 * len(self.cardinalities) * label_count + 16 * padded_entries + 32 * self.costs.size

    def _select_edges(self) -> Mask:
        """Return which factors become edges: all the pairwise ones, or none."""
        is_pair: Mask = self.scopes.sizes == 2
        entries = self.cardinalities[self.scopes.select_groups(is_pair).members].reshape(-1, 2).prod(1).sum()
        padded_entries = int(is_pair.sum()) * int(self.cardinalities.max()) ** 2
        return is_pair if padded_entries <= MAX_PADDING_FACTOR * entries + (1 << 20) else np.zeros_like(is_pair)

    def to_energy(self, evidence: Mapping[int, int]) -> Energy:
        """Return the energy, with each node in `evidence` fixed to its label."""
        label_count = int(self.cardinalities.max())
        table_sizes = np.ones(len(self.scopes.sizes), np.int64)
        np.multiply.at(table_sizes, self.scopes.group_indices, self.cardinalities[self.scopes.members])
        tables = RaggedArray.from_sizes(table_sizes, self.costs)
        is_edge = self._select_edges()
        edges = self.scopes.select_groups(is_edge).members.reshape(-1, 2)
        terms = []
        if (is_term := (self.scopes.sizes >= 2) & ~is_edge).any():
            scopes = self.scopes.select_groups(is_term)
            terms.append(Factors(scopes, tables.select_groups(is_term).members, self.cardinalities[scopes.members]))
        distance = self._pad_tables(edges, tables.select_groups(is_edge).members, label_count) if len(edges) else None
        return Energy(self._make_unary(tables, label_count, evidence), distance=distance, edges=edges, terms=terms)

    def _make_unary(self, tables: RaggedArray, label_count: int, evidence: Mapping[int, int]) -> Floats:
        unary = np.where(np.arange(label_count) < self.cardinalities[:, None], 0, np.inf)
        is_unary = self.scopes.sizes == 1
        costs = tables.select_groups(is_unary)
        shifts = self.scopes.select_groups(is_unary).members * label_count - costs.indptr[:-1]
        np.add.at(unary.reshape(-1), shifts.repeat(costs.sizes) + np.arange(len(costs.members)), costs.members)
        unary[0] += tables.select_groups(self.scopes.sizes == 0).members.sum()
        for node, label in evidence.items():
            unary[node, np.arange(label_count) != label] = np.inf
        if (infeasible := np.isinf(unary).all(1)).any():
            raise NoSolutionError(f"every labeling is forbidden: variable {infeasible.argmax()} has no allowed value")
        return unary

    def _pad_tables(self, edges: Indices, costs: Floats, label_count: int) -> Floats:
        """Pad each table in `costs` to `label_count` by repeating its last row and column, which keeps its range."""
        if costs.size == len(edges) * label_count**2:
            return costs.reshape(-1, label_count, label_count)
        rows, columns = self.cardinalities[edges].T[..., None]
        starts = (rows * columns).cumsum() - (rows * columns).ravel()
        row_starts = starts[:, None] + np.minimum(np.arange(label_count), rows - 1) * columns
        return np.asarray(costs[row_starts[:, :, None] + np.minimum(np.arange(label_count), columns - 1)[:, None, :]])
