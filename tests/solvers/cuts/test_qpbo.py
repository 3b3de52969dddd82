import naive
import numpy as np
import pytest
from term_models import make_energy_with_term

from mrfcli import minimize

pytestmark = [
    pytest.mark.parametrize("kind", [None, "polynomial", "envelopes", "label_costs"]),
    pytest.mark.parametrize("scale", [1, 0.37]),
]


def make_nonsubmodular_energies(kind, scale):
    if kind is None:
        return [naive.make_frustrated_energy(seed, 2, scale) for seed in range(40)]
    return [make_energy_with_term(seed, kind, 2, scale, "any") for seed in range(40)]


def test_qpbo_brackets_the_optimum(kind, scale):
    for energy in make_nonsubmodular_energies(kind, scale):
        solution = minimize(energy, "qpbo")
        assert solution.lower_bound <= naive.compute_optimum(energy) + 1e-9 <= solution.energy + 2e-9


def test_qpbo_persistent_labels_never_increase_energy(kind, scale):
    undecided_count = 0
    for energy in make_nonsubmodular_energies(kind, scale):
        solution = minimize(energy, "qpbo")
        labelings = naive.enumerate_labelings(energy)
        overwritten = np.where(solution.persistent.ravel(), solution.labels.ravel(), labelings)
        values = naive.evaluate_labelings(energy, labelings)
        assert (naive.evaluate_labelings(energy, overwritten) <= values + 1e-9).all()
        undecided_count += solution.details["undecided"]
    assert undecided_count or kind


def test_qpbo_is_never_better_than_auto(kind, scale):
    for energy in make_nonsubmodular_energies(kind, scale):
        assert minimize(energy).energy <= minimize(energy, "qpbo").energy
