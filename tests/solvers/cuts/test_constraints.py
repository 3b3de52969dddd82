"""Connectivity and tightness."""

import naive
import numpy as np
import pytest
from skimage import measure

from mrfcli import Energy, minimize
from mrfcli.errors import NoSolutionError
from mrfcli.terms import Connected, Tight, robust_pn


def make_noisy_energy(seed, shape, terms):
    rng = np.random.default_rng(seed)
    offsets = naive.EIGHT_CONNECTED[: 4 if seed % 2 else 2]
    unary = (rng.integers(0, 30, (*shape, 2)) + (0, 5)) * (0.37 if seed % 3 == 0 else 1)
    return Energy(unary, rng.integers(0, 3, (len(offsets), *shape)), offsets=offsets, terms=terms)


def make_dumbbell_unary():
    """Return the costs of two blobs, a weak line between them that smoothing removes, and a small outlier."""
    gain = np.full((30, 60), -10)
    gain[5:25, 3:18] = gain[5:25, 42:57] = gain[27:, 28:31] = 10
    gain[8, 18:42] = 4
    return np.stack([gain, np.zeros_like(gain)], -1).astype(float)


@pytest.mark.parametrize(
    "terms", [[Connected()], [Connected([(0, 0), (2, 3)])], [Tight(0, 0, 2, 3)], [Tight(0, 1, 2, 3), Connected()]]
)
def test_constraints_give_near_optimal_energy_on_small_grids(terms):
    for seed in range(12):
        energy = make_noisy_energy(seed, (3, 4), terms)
        optimum = naive.compute_optimum(energy)
        solution = minimize(energy)
        assert solution.lower_bound <= optimum + 1e-9 <= solution.energy + 2e-9 <= 1.25 * optimum


def test_constraints_hold_on_large_grids():
    for seed in range(12):
        terms = [Connected([(0, 39), (29, 0)]), Tight(3, 4, 25, 33)]
        if seed % 2:
            terms.append(robust_pn(np.arange(30 * 40).reshape(-1, 8), 2, 2, 6))
        labels = minimize(make_noisy_energy(seed, (30, 40), terms), time_limit=0 if seed == 5 else None).labels
        assert measure.label(labels, connectivity=1).max() == 1
        assert labels[0, 39] == labels[29, 0] == 1
        box_labels = labels[3:26, 4:34]
        assert box_labels.any(0).all()
        assert box_labels.any(1).all()


def test_connectivity_joins_large_components_along_weak_line():
    assert measure.label(minimize(Energy(make_dumbbell_unary(), 5)).labels).max() == 3
    actual = minimize(Energy(make_dumbbell_unary(), 5, terms=[Connected()])).labels
    assert actual[8, 3:57].all()
    assert actual[10:20, 44:55].all()


def test_connectivity_removes_small_component():
    actual = minimize(Energy(make_dumbbell_unary(), 5, terms=[Connected()])).labels
    assert not actual[26:].any()


def test_connectivity_raises_if_forbidden_column_separates_points():
    unary = make_dumbbell_unary()
    unary[:, 30, 1] = np.inf
    with pytest.raises(NoSolutionError, match="no allowed path"):
        minimize(Energy(unary, terms=[Connected([(10, 10), (10, 50)])]))
