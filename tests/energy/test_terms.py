import numpy as np
import pytest

from mrfcli import Energy, InputError
from mrfcli.terms import Cooccurrence, Envelopes, Factors, LabelCosts, Polynomial, robust_pn

LABELS = np.array([1, 1, 0, 2, 2, 2])


@pytest.mark.parametrize(
    ("term", "labels", "expected"),
    [
        (Polynomial({(0, 1): 5, (0, 2): 7, (1, 1): -1}), LABELS.clip(0, 1), 4),
        (LabelCosts([1, 10, 100, 1000]), LABELS, 111),
        (LabelCosts([3, 4], [[0, 1], [3]]), LABELS, 3),
        (Cooccurrence([[1, 0, 10, 5], [0, 0, 100, 5], [0, 0, 0, 5], [0, 0, 0, 5]]), LABELS, 111),
        (robust_pn([[0, 1, 2], [0, 2, 3, 4, 5]], 3, dissent=4, cap=7), LABELS, 4 + 7),
        (Envelopes([[0, 1, 2]], [[1, 0]], [2, -1], [0, 9], [1, 2, 3]), LABELS, 6),
        (Factors([[3, 0, 2]], [np.arange(12).reshape(3, 2, 2)]), LABELS, 10),
    ],
)
def test_term_evaluates_its_formula(term, labels, expected):
    assert term.evaluate(labels) == expected


@pytest.mark.parametrize(
    ("make_term", "message"),
    [
        (lambda: Polynomial({(0, 9): 1}), "has the node 9"),
        (lambda: LabelCosts([1, -1]), "0 or more"),
        (lambda: LabelCosts([1, 2, 3]), "3 label costs for 2 labels"),
        (lambda: Cooccurrence([[0, 1], [2, 0]]), "symmetric"),
        (lambda: robust_pn([[0, 0]], 2, 1, 1), "node 0 twice"),
        (lambda: Envelopes([[0]], [[5]], [1], [0]), "label from 0 to 1"),
        (lambda: Envelopes([[0]], [[1]], [np.nan], [0]), "slopes"),
        (lambda: Factors([[0, 1]], [[1, 2]]), "one axis per node"),
    ],
)
def test_term_validation_names_the_error(make_term, message):
    with pytest.raises(InputError, match=message):
        Energy(np.zeros((3, 2)), terms=[make_term()])
