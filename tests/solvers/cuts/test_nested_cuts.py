import naive
import numpy as np
import pytest

from mrfcli import minimize
from mrfcli.energy.distance import make_truncated_power


@pytest.mark.parametrize("scale", [1, 0.3])
@pytest.mark.parametrize("label_count", [3, 4, 6])
def test_nested_cuts_equal_brute_force(label_count, scale):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        energy = naive.make_random_energy(seed, label_count=label_count, scale=scale)
        convex_unary = np.sort(rng.integers(-20, 20, energy.unary.shape)).cumsum(-1) * (1 if scale == 1 else 0.25)
        energy = energy.replace(unary=convex_unary, distance=make_truncated_power(label_count, 1, slope=2))
        solution = minimize(energy)
        assert solution.stages == ("nested-cuts",)
        assert solution.lower_bound <= solution.energy == pytest.approx(naive.compute_optimum(energy))
        assert solution.lower_bound == pytest.approx(solution.energy, abs=1e-6)
