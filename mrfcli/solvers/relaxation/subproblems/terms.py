"""A subproblem for each factor, monomial, envelope and label cost."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels, Mask, ensure_contiguous
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.terms import Cooccurrence, Envelopes, Factors, LabelCosts, Polynomial
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.jit import inline_function, kernel
from mrfcli.solvers.relaxation.subproblems.protocol import SubproblemGroup, make_batched_group

MAX_ENUMERATED_LABELS = 8  # with more, the bound omits the co-occurrence costs of pairs


def make_term_subproblems(term: Term, energy: Energy) -> list[SubproblemGroup]:
    """Return the subproblems of `term`. A global constraint gets none, which only lowers the bound."""
    match term:
        case Factors():
            counter = np.zeros_like(term.lengths)
            tables = FactorArrays(term.scopes.indptr, term.lengths, term.starts, _as_float64(term.costs), counter)
            return [make_batched_group(term.scopes, partial(solve_factors, tables))]
        case Polynomial():
            solve = partial(solve_monomials, term.monomials.indptr, _as_float64(term.costs))
            return [make_batched_group(term.monomials, solve)]
        case Envelopes():
            coefficients = map(_as_float64, (term.weights, term.slopes, term.offsets))
            envelopes = EnvelopeArrays(term.cliques.indptr, term.lines, *coefficients)
            return [make_batched_group(term.cliques, partial(solve_envelopes, envelopes))]
        case LabelCosts():  # either avoid the subset at no cost, or allow all labels at its cost
            complements = np.ones((len(term.costs), energy.label_count), bool)
            complements[term.subsets.group_indices, term.subsets.members] = False
            return [
                _make_subset_subproblem(np.stack([complement, np.ones_like(complement)]), np.array([0, cost]), energy)
                for complement, cost in zip(complements, term.costs, strict=True)
                if cost
            ]
        case Cooccurrence() if energy.label_count <= MAX_ENUMERATED_LABELS:
            subsets = np.arange(1, 1 << energy.label_count)[:, None] >> np.arange(energy.label_count) & 1
            return [_make_subset_subproblem(subsets > 0, (subsets @ np.triu(term.matrix) * subsets).sum(1), energy)]
        case Cooccurrence():
            return make_term_subproblems(LabelCosts(term.matrix.diagonal()), energy)
    return []


def _as_float64(values: Floats) -> Floats:
    return ensure_contiguous(values, np.float64)


def _make_subset_subproblem(subsets: Mask, costs: Floats, energy: Energy) -> SubproblemGroup:
    return SubproblemGroup(np.arange(energy.node_count), [partial(solve_subsets, subsets, _as_float64(costs))])


@kernel
def solve_subsets(subsets: Mask, costs: Floats, unary: Floats, labels: Labels) -> float:
    """Minimize over s the sum of costs[s] and the unary minima within the labels that subsets[s] allows."""
    best_subset, min_total = len(costs) - 1, np.inf
    for index in range(len(costs) + 1):  # the last iteration repeats the best subset, to write its labels
        subset = index if index < len(costs) else best_subset
        is_allowed = subsets[subset]
        total = costs[subset]
        for slot in range(len(labels)):
            min_cost = np.inf
            for label in range(len(is_allowed)):
                if is_allowed[label] and unary[slot, label] < min_cost:
                    labels[slot], min_cost = label, unary[slot, label]
            total += min_cost
        if total < min_total:
            best_subset, min_total = subset, total
    return min_total


class FactorArrays(NamedTuple):
    indptr: Indices  # per factor: its first slot
    lengths: Indices  # per slot: its label count
    starts: Indices  # per factor: the offset of its table in `costs`
    costs: Floats
    counter: Indices  # per slot: a mixed-radix counter over the labels of all slots but a factor's last


@kernel
def solve_factors(factors: FactorArrays, start: int, stop: int, unary: Floats, labels: Labels) -> float:
    """Minimize each factor by enumerating its table."""
    indptr, lengths, starts, costs, counter = factors
    total = 0.0
    for factor in range(start, stop):
        first_slot, last_slot = indptr[factor], indptr[factor + 1] - 1
        min_cost = np.inf
        for row in range(starts[factor], starts[factor + 1], lengths[last_slot]):
            row_cost = 0.0
            for slot in range(first_slot, last_slot):
                row_cost += unary[slot, counter[slot]]
            for label in range(lengths[last_slot]):
                cost = row_cost + unary[last_slot, label] + costs[row + label]
                if cost < min_cost:
                    labels[last_slot], min_cost = label, cost
                    for slot in range(first_slot, last_slot):
                        labels[slot] = counter[slot]
            for slot in range(last_slot - 1, first_slot - 1, -1):
                counter[slot] = (counter[slot] + 1) % lengths[slot]
                if counter[slot]:
                    break
        total += min_cost
    return total


@kernel
def solve_monomials(indptr: Indices, costs: Floats, start: int, stop: int, unary: Floats, labels: Labels) -> float:
    """Minimize each monomial, by comparing all ones with the best labeling that has a zero."""
    total = 0.0
    for monomial in range(start, stop):
        slots = range(indptr[monomial], indptr[monomial + 1])
        zero_slot = indptr[monomial]  # where label 0 adds the least cost
        for slot in slots:
            if unary[slot, 0] - unary[slot, 1] < unary[zero_slot, 0] - unary[zero_slot, 1]:
                zero_slot = slot
        all_ones_cost, with_zero_cost = costs[monomial], 0.0
        for slot in slots:
            labels[slot] = unary[slot, 1] < unary[slot, 0] and slot != zero_slot
            all_ones_cost += unary[slot, 1]
            with_zero_cost += unary[slot, labels[slot]]
        for slot in slots:
            labels[slot] |= all_ones_cost < with_zero_cost
        total += min(all_ones_cost, with_zero_cost)
    return total


class EnvelopeArrays(NamedTuple):
    indptr: Indices  # per clique: its first slot
    lines: RaggedArray  # per clique: the label that each of its lines counts
    weights: Floats  # per slot
    slopes: Floats  # per line
    offsets: Floats  # per line


@inline_function
def minimize_given_line(envelopes: EnvelopeArrays, clique: int, line: int, unary: Floats, labels: Labels) -> float:
    counted_label, slope = envelopes.lines.members[line], envelopes.slopes[line]
    total = 0.0
    for slot in range(envelopes.indptr[clique], envelopes.indptr[clique + 1]):
        min_cost = np.inf
        for label in range(unary.shape[1]):
            cost = unary[slot, label] + slope * envelopes.weights[slot] * (label == counted_label)
            if cost < min_cost:
                labels[slot], min_cost = label, cost
        total += min_cost
    return total


@kernel
def solve_envelopes(envelopes: EnvelopeArrays, start: int, stop: int, unary: Floats, labels: Labels) -> float:
    """Minimize each clique by trying each of its lines. Given the line, the nodes are independent."""
    total = 0.0
    for clique in range(start, stop):
        best_line, min_cost = envelopes.lines.indptr[clique], np.inf
        for line in range(envelopes.lines.indptr[clique], envelopes.lines.indptr[clique + 1]):
            cost = envelopes.offsets[line] + minimize_given_line(envelopes, clique, line, unary, labels)
            if cost < min_cost:
                best_line, min_cost = line, cost
        minimize_given_line(envelopes, clique, best_line, unary, labels)
        total += min_cost
    return total
