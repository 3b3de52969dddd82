import itertools

import naive
import numpy as np
import pytest
from term_models import make_energy_with_term

from mrfcli.solvers.moves.expansion import AlphaExpansion


def evaluate_expansion(energy, labels, label):
    expansion = AlphaExpansion(energy, labels)
    for _ in expansion.expand_label(label):
        pass
    return energy.evaluate(expansion.labels)


def reduce_unary_costs(energy):
    """Return `energy` with unary costs below the ceiling at which solvers clamp them."""
    return energy.replace(unary=energy.unary // 8)


@pytest.mark.parametrize("kind", [None, "robust", "label_costs"])
def test_expansion_move_is_optimal_on_metric(kind):
    masks = np.array(list(itertools.product([False, True], repeat=6)))
    for seed in range(60):
        energy = make_energy_with_term(seed, kind, 4) if kind else naive.make_random_energy(seed, "metric", 4)
        energy = reduce_unary_costs(energy)
        rng = np.random.default_rng(seed)
        labels = rng.integers(0, rng.integers(1, 5), energy.shape).astype(np.int32)
        for label in range(4):
            expected = naive.evaluate_labelings(energy, np.where(masks, label, labels.ravel())).min()
            assert evaluate_expansion(energy, labels, label) == expected


@pytest.mark.parametrize("kind", ["falling", "cooccurrence", "robust"])
def test_expansion_move_never_increases_energy(kind):
    improved_count = 0
    for seed in range(60):
        energy = reduce_unary_costs(make_energy_with_term(seed, kind, 4, distance="any"))
        labels = np.random.default_rng(seed).integers(0, 4, energy.shape).astype(np.int32)
        changes = [evaluate_expansion(energy, labels, label) - energy.evaluate(labels) for label in range(4)]
        assert max(changes) <= 0
        improved_count += min(changes) < 0
    assert improved_count > 50
