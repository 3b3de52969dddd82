"""The quadratic reductions of higher-order terms, against brute force."""

import naive
import numpy as np
import pytest
from term_models import make_energy_with_term

from mrfcli import Energy, InputError, minimize
from mrfcli.terms import Polynomial


def make_triangle_with_cubic_term(weight):
    cubic = Polynomial({(0, 1, 2): 4})
    return Energy([[0, -3], [0, -3], [0, -2]], np.full(3, weight), edges=[[0, 1], [1, 2], [0, 2]], terms=[cubic])


@pytest.mark.parametrize("kind", ["negative", "envelopes", "robust", "label_costs", "cooccurrence"])
@pytest.mark.parametrize("scale", [1, 0.37, 10**9])
def test_reduction_is_exact_for_two_labels(kind, scale):
    for seed in range(25):
        energy = make_energy_with_term(seed, kind, 2, scale)
        solution = minimize(energy, "mincut")
        assert solution.energy == pytest.approx(naive.compute_optimum(energy), rel=1e-9)
        assert solution.lower_bound == pytest.approx(solution.energy, rel=1e-6)


@pytest.mark.parametrize("degree", range(3, 8))
def test_reduction_preserves_every_value_of_positive_monomial(degree):
    """With all nodes fixed, the bound is the reduction's minimum over its auxiliary variables."""
    for one_count in range(degree + 1):
        unary = np.where(np.arange(2) != (np.arange(degree) < one_count)[:, None], 10**6, 0)
        expected = 11 if one_count == degree else 0
        solution = minimize(Energy(unary, terms=[Polynomial({tuple(range(degree)): 11})]), "qpbo")
        assert solution.lower_bound == solution.energy == expected


def test_reduction_is_submodular_if_edges_cancel_positive_products():
    energy = make_triangle_with_cubic_term(weight=2)
    assert minimize(energy, "mincut").energy == naive.compute_optimum(energy)


def test_reduction_with_positive_products_is_rejected_by_mincut():
    with pytest.raises(InputError, match=r"solver=.qpbo"):
        minimize(make_triangle_with_cubic_term(weight=0), "mincut")
