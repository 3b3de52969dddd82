"""Segmentation of volumes and time series: the region of interest, tiles and spacing."""

from itertools import permutations

import numpy as np
import pytest
import scenes

import mrfcli
from mrfcli.energy.components import label_components
from mrfcli.tasks.segment import pyramid, tiles
from mrfcli.tasks.segment.data_terms import grabcut

VOLUME, BALL, SEEDS = scenes.make_ball()
TRIMAP = np.select([scenes.make_ball(radius=5)[1], scenes.make_ball(radius=13)[1]], [255, 128]).astype(np.uint8)


def compute_dice(actual, expected=BALL):
    return 2 * (actual & expected).sum() / (actual.sum() + expected.sum())


def segment_volume(volume=VOLUME, **options):
    return mrfcli.segment(volume, **{"axes": "ZYX"} | options)


@pytest.mark.parametrize(
    ("options", "object_id", "min_dice"),
    [
        ({"scribbles": SEEDS}, 1, 0.95),
        ({"scribbles": SEEDS, "superpixels": True}, 1, 0.93),
        ({"box": (10, 7, 3, 34, 31, 27)}, 255, 0.95),
        ({"trimap": TRIMAP}, 255, 0.95),
        ({"classes": 2}, 1, 0.95),
    ],
)
def test_volume_modes_find_ball(options, object_id, min_dice):
    assert compute_dice(segment_volume(**options) == object_id) > min_dice


def test_volume_label_cost_removes_redundant_classes():
    assert len(np.unique(segment_volume(classes=5, label_cost=30_000))) == 2


@pytest.mark.parametrize(("connected", "expected_count"), [(False, 2), (True, 1)])
def test_volume_connected_leaves_one_component(connected, expected_count):
    probabilities = np.where(BALL, 0.99, 0.01)
    probabilities[:5, :5, :5] = 0.99
    actual = segment_volume(probabilities=probabilities, smoothness={"weight": 20}, connected=connected) > 0
    assert label_components(actual)[1] == expected_count
    assert actual[BALL].all()


@pytest.mark.parametrize(
    "options", [{"tight": True, "box": (1, 1, 9, 9)}, {"color_prior": "chan-vese"}, {"points": [(1, 1)]}]
)
def test_volume_rejects_2d_options(options):
    with pytest.raises(mrfcli.InputError, match="no 3-D form"):
        segment_volume(**options)


def test_volume_distances_use_spacing():
    seeds = np.zeros((9, 41, 41), np.uint8)
    seeds[4, 20, 20] = 1
    seeds[6, 20, 30] = 2
    for thickness, expected in ((1, 2), (8, 1)):
        options = {"scribbles": seeds, "spacing": (thickness, 1, 1), "smoothness": {"weight": 0}}
        assert segment_volume(np.zeros(seeds.shape), **options)[4, 20, 28] == expected


def make_body():
    """Return a CT-like cylinder in air with an organ at its side, the organ's mask, and short strokes on one slice."""
    z, y, x = np.indices((20, 50, 70))
    organ = np.hypot(np.hypot(z - 10, y - 25), x - 48) < 9
    volume = np.select([organ, abs(x - 15) < 3, np.hypot(y - 25, x - 32) < 24], [50, 200, -90], -1000)
    seeds = np.zeros(organ.shape, np.uint8)
    seeds[10, 22:28, 48], seeds[10, 25, 12:34] = 7, 3
    return (volume + np.random.default_rng(0).normal(0, 12, volume.shape)).astype(np.int16), organ, seeds


def test_volume_gives_unmarked_tissue_to_background():
    volume, organ, seeds = make_body()
    outputs = mrfcli.run_segment(volume, scribbles=seeds, axes="ZYX")
    assert compute_dice(outputs.array == 7, organ) > 0.95
    assert {"strokes.background": 3}.items() <= {
        row["key"]: row["value"] for row in outputs.report["assumptions"]
    }.items()


def test_volume_background_can_be_configured():
    volume, _, seeds = make_body()
    assert (segment_volume(volume, scribbles=seeds, strokes={"background": 7})[volume < -900] == 7).mean() > 0.9


def test_volume_preview_of_ct_has_soft_tissue_window(shell):
    volume, _, seeds = make_body()
    np.save("ct.npy", volume)
    np.save("seeds.npy", seeds)
    shell("segment ct.npy --axes ZYX --scribbles seeds.npy -o out.npy --preview preview.png")
    is_fat = (abs(scenes.load_image("preview.png") - 255 * (160 - 90) / 400) < 20).all(-1)
    assert is_fat.mean() > 0.2


def test_preview_does_not_tint_nodata(shell):
    image = scenes.make_disc()[0][..., 0].astype(np.float32)
    image[:10] = np.nan
    np.save("image.npy", image)
    shell("segment image.npy --classes 2 -o out.npy --preview preview.png")
    assert not scenes.load_image("preview.png")[:10].any()


def test_volume_uses_all_channels():
    noise = scenes.add_noise(np.full(VOLUME.shape, 100), 10, 5)
    assert compute_dice(segment_volume(np.stack([noise, VOLUME], 1), scribbles=SEEDS, axes="ZCYX") == 1) > 0.95


def test_volume_recovers_ball_from_noisy_probabilities():
    logits = np.where(BALL, 1.0, -1) + np.random.default_rng(0).normal(0, 3, BALL.shape)
    assert compute_dice(logits > 0) < 0.5
    assert compute_dice(segment_volume(probabilities=1 / (1 + np.exp(-logits))) == 1) > 0.95


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_roi_result_is_invariant_to_axis_order_and_direction(order):
    def reorient_axes(array):
        return array[:, ::-1].transpose(order)

    seeds = SEEDS.copy()
    seeds[2, 3:9, 3] = 7
    spacing = np.array([2.0, 1, 1])
    volume = scenes.add_noise(VOLUME, 25)
    expected = reorient_axes(segment_volume(volume, scribbles=seeds, spacing=spacing))
    volume, seeds = reorient_axes(volume), reorient_axes(seeds)
    assert np.array_equal(segment_volume(volume, scribbles=seeds, spacing=spacing[list(order)]), expected)
    axes = "".join("ZYX"[axis] for axis in order)
    assert np.array_equal(segment_volume(volume, scribbles=seeds, spacing=spacing, axes=axes), expected)


def test_roi_grows_along_object():
    _, y, x = np.indices((90, 30, 30))
    radii = np.hypot(y - 15, x - 14)
    expected = radii < 5
    seeds = np.zeros(expected.shape, np.uint8)
    seeds[45] = np.select([radii[0] < 2, radii[0].round() == 10], [1, 2])
    actual = segment_volume(scenes.add_noise(80 + 80 * expected, 8), scribbles=seeds) == 1
    assert compute_dice(actual, expected) > 0.95


TILED_OPTIONS = [{"scribbles": SEEDS}, {"scribbles": SEEDS, "connected": True}, {"classes": 2}]


def force_tiles(monkeypatch):
    monkeypatch.setattr(pyramid, "MAX_UNTILED_VOXELS", 5_000)
    monkeypatch.setattr(grabcut, "REFERENCE_PIXELS", 8_000)
    monkeypatch.setattr(tiles, "TILE_VOXELS", 16**3)


@pytest.mark.parametrize("options", TILED_OPTIONS)
def test_tiles_match_untiled_result(monkeypatch, options):
    expected = segment_volume(**options)
    force_tiles(monkeypatch)
    outputs = mrfcli.run_segment(VOLUME, axes="ZYX", **options)
    assert outputs.report["tiles"] > 1
    assert outputs.report["lower_bound"] is None
    assert (outputs.array == expected).mean() > 0.99


@pytest.mark.parametrize("options", TILED_OPTIONS)
def test_tiles_do_not_depend_on_thread_count(monkeypatch, options):
    force_tiles(monkeypatch)
    assert np.array_equal(segment_volume(threads=1, **options), segment_volume(**options))


def test_time_points_are_segmented_independently():
    series = np.stack([VOLUME, scenes.make_ball(radius=7)[0]])
    outputs = mrfcli.run_segment(series, scribbles=SEEDS, axes="TZYX", spacing=(2, 1, 0.5))
    for frame, actual in zip(series, outputs.array, strict=True):
        assert np.array_equal(actual, segment_volume(frame, scribbles=SEEDS, spacing=(2, 1, 0.5)))
    assert outputs.report["volumes"]["1"] == (outputs.array == 1).sum((1, 2, 3)).tolist()
