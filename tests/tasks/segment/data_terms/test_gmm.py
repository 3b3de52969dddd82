import numpy as np
import pytest
import scenes

from mrfcli.tasks.segment.data_terms.gmm import Palette, fit_gmm, merge_classes


@pytest.mark.parametrize(("channel_count", "tolerance"), [(3, 2), (5, 8)])
def test_palette_colors_approximate_pixels(channel_count, tolerance):
    image = scenes.make_texture((40, 50, channel_count))
    palette = Palette(image)
    assert abs(palette.colors[palette.bins] - image).mean() <= tolerance


def test_fit_gmm_recovers_component_weights():
    image, mask = scenes.make_disc()
    palette = Palette(image)
    mixture = fit_gmm(palette.colors, palette.compute_histogram(np.ones_like(mask)), 2)
    assert sorted(mixture.weights) == pytest.approx([mask.mean(), 1 - mask.mean()], abs=0.01)


def test_fit_gmm_has_finite_costs_for_single_color():
    palette = Palette(np.full((4, 4, 3), 9, np.uint8))
    assert np.isfinite(fit_gmm(palette.colors, np.array([16.0]), 5).compute_cost()).all()


def test_merge_classes_joins_only_equal_distributions():
    image, mask = scenes.make_disc()
    palette = Palette(image)
    labels = np.where(mask, 2, np.indices(mask.shape)[1] % 2)
    assert merge_classes(palette.colors, palette.compute_histograms(labels, 3), 50).tolist() == [0, 0, 2]
