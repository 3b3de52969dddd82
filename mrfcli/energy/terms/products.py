"""Terms on the joint labels of a few nodes: pseudo-Boolean polynomials and factor tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Shape
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.terms.groups import IntLists, RaggedArray
from mrfcli.energy.validation import arrays as checks
from mrfcli.errors import InputError


class Polynomial:
    """A pseudo-Boolean polynomial: the cost of each monomial is added if all its nodes have label 1.

    Parameters
    ----------
    monomials : a mapping from nodes to a cost, or a list of such pairs

    Examples
    --------
    >>> mrfcli.minimize(mrfcli.Energy([[0, 1]] * 3, terms=[Polynomial({(0, 1, 2): -4})])).energy
    -1
    """

    def __init__(self, monomials: Mapping[Any, float] | Iterable[tuple[Sequence[int], float]]) -> None:
        pairs = list(monomials.items() if isinstance(monomials, Mapping) else monomials)
        self.monomials = RaggedArray.from_lists("monomials", (sorted(set(nodes)) for nodes, _ in pairs))  # t * t = t
        self.costs = checks.as_finite_array("monomials' costs", [cost for _, cost in pairs], (len(pairs),))

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        if label_count != 2:
            raise InputError(f"a polynomial needs two labels, not {label_count}")
        self.monomials.check_members("monomials", "node", int(np.prod(shape)))

    def evaluate(self, labels: Labels) -> float:
        one_counts = self.monomials.sum_by_group(labels.take(self.monomials.members))
        return sum_exactly(self.costs[one_counts == self.monomials.sizes])

    def get_cost_magnitudes(self) -> Costs:
        return abs(self.costs) * 4 * self.monomials.sizes**2


class Factors:
    """Tables of costs, each with one axis per node of its scope. A label beyond an axis costs inf.

    Parameters
    ----------
    scopes : a list of nodes for each factor
    tables : an array for each factor
    lengths : one for each node of each scope
        If given, `tables` is all the tables in one flat array.

    Examples
    --------
    >>> differ = Factors([[0, 1]], [[[np.inf, 0], [0, np.inf]]])
    >>> mrfcli.minimize(mrfcli.Energy([[0, 1], [0, 2]], terms=[differ])).labels.tolist()
    [1, 0]
    """

    def __init__(self, scopes: IntLists, tables: Any, lengths: Indices | None = None) -> None:
        self.scopes = RaggedArray.from_lists("scopes", scopes)
        if lengths is None:
            arrays = [checks.as_numeric_array("tables", table) for table in tables]
            ndims = [array.ndim for array in arrays]
            if ndims != self.scopes.sizes.tolist() or not all(array.size for array in arrays):
                raise InputError("each factor needs a table with one axis per node of its scope")
            lengths = np.array([length for array in arrays for length in array.shape], np.int64)
            tables = np.concatenate([np.zeros(0, np.int64), *(array.ravel() for array in arrays)])
        self.lengths = checks.as_integer_array("lengths", lengths)
        self.costs = checks.as_numeric_array("tables", tables)
        checks.check_costs_defined("tables", self.costs)
        self.strides = np.empty_like(self.lengths)  # per node of a scope: the stride of its axis in the table
        sizes = np.ones(len(self.scopes.sizes), np.int64)
        for from_end in range(1, self.scopes.sizes.max(initial=0) + 1):
            factors = np.flatnonzero(self.scopes.sizes >= from_end)
            axes = self.scopes.indptr[factors + 1] - from_end
            self.strides[axes] = sizes[factors]
            sizes[factors] *= self.lengths[axes]
        self.starts: Indices = np.concatenate([[0], sizes.cumsum()])
        if self.costs.shape != (self.starts[-1],) or self.lengths.min(initial=1) < 1:
            raise InputError(f"tables of these lengths have {self.starts[-1]} entries, not {self.costs.size}")

    def compute_label_limits(self, node_count: int) -> Indices:
        """Return, for each node, the first label for which one of its tables has no entry."""
        limits = np.full(node_count, checks.MAX_LABELS)
        np.minimum.at(limits, self.scopes.members, self.lengths)
        return limits

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        self.scopes.check_members("scopes", "node", int(np.prod(shape)))
        if self.lengths.max(initial=0) > label_count:
            raise InputError(f"a factor's table has an axis of length {self.lengths.max()} for {label_count} labels")

    def evaluate(self, labels: Labels) -> float:
        scope_labels = labels.take(self.scopes.members)
        if (scope_labels >= self.lengths).any():
            return np.inf
        return sum_exactly(self.costs[self.starts[:-1] + self.scopes.sum_by_group(scope_labels * self.strides)])

    def get_cost_magnitudes(self) -> Costs:
        return abs(self.costs)
