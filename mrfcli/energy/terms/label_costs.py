"""Costs on the set of labels in use."""

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs, Labels, Mask, Shape
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.terms.groups import IntLists, RaggedArray
from mrfcli.energy.validation import arrays as checks
from mrfcli.errors import InputError


def find_used_labels(labels: Labels, label_count: int) -> Mask:
    return np.bincount(labels.ravel(), minlength=label_count) > 0


class LabelCosts:
    """costs[s] is added once if any node has a label of subsets[s] (Delong et al., 2012).

    Parameters
    ----------
    costs : (S,), or (L,) without subsets
    subsets : a list of labels for each cost

    Examples
    --------
    >>> mrfcli.minimize(mrfcli.Energy([[0, 3], [2, 0]], terms=[LabelCosts([1, 5])])).labels.tolist()
    [0, 0]
    """

    def __init__(self, costs: ArrayLike, subsets: IntLists | None = None) -> None:
        singletons = RaggedArray(np.arange(np.size(costs) + 1), np.arange(np.size(costs)))
        self.subsets = singletons if subsets is None else RaggedArray.from_lists("subsets", subsets)
        self.costs = checks.as_finite_array("label costs", costs, self.subsets.sizes.shape, minimum=0)
        self._is_per_label = subsets is None

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        if self._is_per_label and len(self.costs) != label_count:
            raise InputError(f"there are {len(self.costs)} label costs for {label_count} labels")
        self.subsets.check_members("subsets", "label", label_count)

    def evaluate(self, labels: Labels) -> float:
        used = find_used_labels(labels, self.subsets.members.max(initial=0) + 1)
        return sum_exactly(self.costs[self.subsets.sum_by_group(used[self.subsets.members]) > 0])

    def get_cost_magnitudes(self) -> Costs:
        return 2 * self.costs


class Cooccurrence:
    """matrix[a, b] is added once if labels a and b are both in use, and matrix[a, a] if a is (Ladický et al., 2010).

    Parameters
    ----------
    matrix : (L, L)
        Symmetric, or triangular.

    Examples
    --------
    >>> mrfcli.Energy(np.zeros((2, 2), int), terms=[Cooccurrence([[0, 7], [7, 0]])]).evaluate([0, 1])
    7
    """

    def __init__(self, matrix: ArrayLike) -> None:
        costs = checks.as_finite_array("cooccurrence", matrix, None, minimum=0)
        if costs.ndim != 2 or len(costs) != len(costs.T):
            raise InputError(f"cooccurrence must be a square matrix, not of the shape {costs.shape}")
        if np.triu(costs, 1).any() and np.tril(costs, -1).any() and (asymmetric := costs != costs.T).any():
            entry = checks.format_first_index("cooccurrence", asymmetric)
            raise InputError(f"{entry} differs from its transpose; the matrix must be symmetric or triangular")
        self.matrix: Costs = np.maximum(costs, costs.T)

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        if len(self.matrix) != label_count:
            raise InputError(f"cooccurrence has {len(self.matrix)} rows for {label_count} labels")

    def evaluate(self, labels: Labels) -> float:
        used = find_used_labels(labels, len(self.matrix))
        return sum_exactly(np.triu(self.matrix[used][:, used]))

    def get_cost_magnitudes(self) -> Costs:
        return 2 * self.matrix.ravel()
