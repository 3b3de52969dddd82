import numpy as np
import pytest
from skimage import measure

from mrfcli.energy.components import label_components


@pytest.mark.parametrize("diagonal", [False, True])
def test_label_components_matches_scikit_image(diagonal):
    for seed in range(20):
        mask = np.random.default_rng(seed).random((1 + seed, 21 - seed)) < 0.5
        expected = measure.label(mask, connectivity=2 if diagonal else 1)
        actual, count = label_components(mask, diagonal)
        assert np.array_equal(actual, expected)
        assert count == actual.max()
