import numpy as np
import pytest

from mrfcli import Energy, minimize
from mrfcli.energy.distance import make_truncated_power


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("truncation", [None, 20000, 30])
def test_trws_equals_viterbi_on_chain_with_quadratic_distance(truncation, as_graph):
    unary = np.random.default_rng(0).integers(0, 20000, (1, 9, 200))
    distance = make_truncated_power(200, 2, truncation)
    path_costs = unary[0, 0]
    for costs in unary[0, 1:]:
        path_costs = (path_costs[:, None] + 3 * distance).min(0) + costs
    expected = path_costs.min()
    energy = Energy(unary, 3, distance)
    solution = minimize(energy.as_graph() if as_graph else energy, "trws", tolerance=0)
    assert solution.lower_bound == solution.energy == expected
