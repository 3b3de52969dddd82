import naive
import pytest

from mrfcli import minimize


@pytest.mark.parametrize("scale", [1, 3000, 10**11, 1e-3])
def test_mincut_equals_brute_force(scale):
    for seed in range(60):
        energy = naive.make_random_energy(seed, "any", 2, shape=(3, 3), scale=scale)
        if energy.distance.trace() > energy.distance[::-1].trace():  # swapping the rows makes it submodular
            energy = energy.replace(distance=energy.distance[::-1])
        solution = minimize(energy, "mincut")
        assert solution.energy == pytest.approx(naive.compute_optimum(energy), rel=1e-12)
        assert solution.lower_bound == pytest.approx(solution.energy, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("form", ["four", "eight", "odd"])
def test_mincut_equals_max_flow_on_large_grid(form):
    energy = naive.make_random_energy(1, "potts", 2, form, (300, 330))
    energy = energy.replace(unary=energy.unary // 4)
    solution = minimize(energy)
    assert solution.stages == ("mincut",)
    assert solution.lower_bound == solution.energy == minimize(energy.as_graph()).energy
