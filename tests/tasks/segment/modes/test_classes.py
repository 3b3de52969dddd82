import numpy as np
import scenes

import mrfcli


def test_classes_count_falls_with_label_cost():
    ramp = scenes.add_noise(np.linspace(20, 230, 120)[None].repeat(60, 0), 2)
    counts = [len(np.unique(mrfcli.segment(ramp, classes=8, label_cost=cost))) for cost in (0, 6000, 25_000)]
    assert counts[0] == 8 > counts[1] > counts[2]


def test_classes_do_not_treat_air_in_ct_slice_as_nodata():
    _, expected = scenes.make_disc()
    image = np.where(expected, np.random.default_rng(0).normal(40, 10, expected.shape), -1024).astype(np.int16)
    assert np.array_equal(mrfcli.segment(image, classes=2), expected)
