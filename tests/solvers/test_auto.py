import naive
import numpy as np
import pytest
from term_models import make_energy_with_term

from mrfcli import Energy, minimize
from mrfcli.solvers import auto


@pytest.mark.parametrize("kind", ["envelopes", "falling", "robust", "label_costs", "cooccurrence", "factors"])
def test_auto_certifies_every_term(kind):
    for seed in range(8):
        energy = make_energy_with_term(seed, kind, 3)
        optimum = naive.compute_optimum(energy)
        solution = minimize(energy, certify=True)
        assert solution.lower_bound <= optimum <= solution.energy <= optimum + 8


@pytest.mark.parametrize(("power", "is_expansion_only"), [(1, True), (2, False)])
def test_auto_uses_only_expansion_on_large_model_with_metric_per_edge(power, is_expansion_only, monkeypatch):
    monkeypatch.setattr(auto, "MIN_EXPANSION_NODES", 16)
    rng = np.random.default_rng(0)
    colors = rng.uniform(0, 30, (2, 4, 4, 3))
    distance = np.rint(abs(colors[..., None] - colors[..., None, :]) ** power).astype(int)
    solution = minimize(Energy(rng.integers(0, 50, (4, 4, 3)), distance=distance))
    assert (solution.stages == ("expansion",)) == is_expansion_only
