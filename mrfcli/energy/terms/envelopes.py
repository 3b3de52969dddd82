"""Lower linear envelopes (Kohli and Kumar, 2010), and the robust P^n model as a special case."""

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs, Labels, Shape
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.terms.groups import IntLists, RaggedArray
from mrfcli.energy.validation import arrays as checks
from mrfcli.errors import InputError


class Envelopes:
    """Each clique costs the minimum of its lines, slope * (the weight of its nodes with the line's label) + offset.

    Parameters
    ----------
    cliques, line_labels : a list for each clique
        Its nodes, and the labels of its lines.
    slopes, offsets : one for each line, over all the cliques in order
    weights : one for each node of each clique, or a scalar

    Examples
    --------
    >>> term = Envelopes([[0, 1, 2]], line_labels=[[1, 1]], slopes=[6, 0], offsets=[0, 9])  # min(6 * ones, 9)
    >>> mrfcli.Energy(np.zeros((3, 2), int), terms=[term]).evaluate([1, 1, 0])
    9
    """

    def __init__(
        self, cliques: IntLists, line_labels: IntLists, slopes: ArrayLike, offsets: ArrayLike, weights: ArrayLike = 1
    ) -> None:
        self.cliques = RaggedArray.from_lists("cliques", cliques)
        self.lines = RaggedArray.from_lists("line_labels", line_labels)
        self.slopes = checks.as_finite_array("slopes", slopes, self.lines.members.shape)
        self.offsets = checks.as_finite_array("offsets", offsets, self.lines.members.shape)
        self.weights = checks.as_finite_array("the cliques' weights", weights, self.cliques.members.shape, minimum=0)
        if len(self.cliques.indptr) != len(self.lines.indptr):
            raise InputError(f"line_labels must have one list per clique, {len(self.cliques.sizes)} in all")

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        self.cliques.check_members("cliques", "node", int(np.prod(shape)))
        if not self.lines.sizes.all() or ((self.lines.members < 0) | (self.lines.members >= label_count)).any():
            raise InputError(f"each clique needs at least one line, with a label from 0 to {label_count - 1}")

    def evaluate_lines(self, labels: Labels) -> Costs:
        member_labels = labels.take(self.cliques.members)
        label_count = max(member_labels.max(initial=0), self.lines.members.max(initial=0)) + 1
        histograms = np.zeros(len(self.cliques.sizes) * label_count, self.weights.dtype)
        np.add.at(histograms, self.cliques.group_indices * label_count + member_labels, self.weights)
        line_weights = histograms[self.lines.group_indices * label_count + self.lines.members]
        return np.asarray(self.slopes * line_weights + self.offsets)

    def evaluate(self, labels: Labels) -> float:
        return sum_exactly(np.minimum.reduceat(self.evaluate_lines(labels), self.lines.indptr[:-1]))

    def get_cost_magnitudes(self) -> Costs:
        clique_weights = self.cliques.sum_by_group(self.weights)[self.lines.group_indices]
        return np.asarray(4 * (abs(self.slopes) * clique_weights + abs(self.offsets)))


def robust_pn(
    cliques: IntLists, label_count: int, dissent: ArrayLike, cap: ArrayLike, base: ArrayLike = 0, weights: ArrayLike = 1
) -> Envelopes:
    """Return the term min(cap, min over labels of base[label] + dissent * the weight of the nodes with other labels).

    Expansion moves are exact if `cap` is reached with at most half of a clique's weight on other labels
    (Kohli et al., 2009).

    Parameters
    ----------
    cliques : a list of nodes for each clique
    label_count : int
    dissent, cap : one for each clique, or a scalar
    base : (L,), or a scalar
    weights : one for each node of each clique, or a scalar

    Returns
    -------
    Envelopes

    Examples
    --------
    >>> term = robust_pn([range(5)], label_count=3, dissent=4, cap=7)
    >>> mrfcli.Energy(np.zeros((5, 3), int), terms=[term]).evaluate([2, 2, 2, 2, 0])
    4
    """
    groups = RaggedArray.from_lists("cliques", cliques)
    groups.check_members("cliques", "node", checks.MAX_NODES)
    count = len(groups.sizes)
    slope = checks.as_finite_array("dissent", dissent, (count,), minimum=0)[:, None]
    truncation = checks.as_finite_array("cap", cap, (count,), minimum=0)[:, None]
    total = groups.sum_by_group(checks.as_finite_array("the cliques' weights", weights, groups.members.shape))[:, None]
    slopes = np.hstack([-slope.repeat(label_count, 1), 0 * slope])  # a line per label, and a constant one
    offsets = np.hstack([checks.as_finite_array("base", base, (label_count,)) + slope * total, truncation])
    line_labels = np.tile(np.arange(label_count + 1) % label_count, count)
    lines = RaggedArray.from_sizes(np.full(count, label_count + 1), line_labels)
    return Envelopes(groups, lines, slopes.ravel(), offsets.ravel(), weights)
