import re
import tracemalloc

import numpy as np
import pytest
import scenes
from PIL import Image
from scipy import ndimage

import mrfcli
from mrfcli.tasks.stereo.refinement.weighted_median import apply_weighted_median


@pytest.mark.parametrize("cost", ["census", "birchfield-tomasi", "absolute-difference"])
@pytest.mark.parametrize("shift", [6, -4])
def test_stereo_recovers_constant_disparity(cost, shift):
    actual = mrfcli.stereo(*scenes.make_stereo_pair(shift), disparities=(-8, 12), cost=cost)
    assert (abs(actual - shift) < 0.5).mean() > 0.97


def test_stereo_recovers_slanted_plane_with_subpixel_accuracy():
    expected = np.linspace(2, 12, 160) + np.linspace(0, 4, 60)[:, None]
    assert np.median(abs(mrfcli.stereo(*scenes.make_stereo_pair(expected)) - expected)) < 0.15


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("expected", [5.1, 5.3, 5.5, 5.8])
def test_stereo_measures_fractional_disparity(preset, expected):
    left, right = scenes.make_stereo_pair(expected)
    actual = mrfcli.stereo(scenes.add_noise(left, 1), (0.7 * right + 20).astype(np.uint8), preset=preset)
    assert abs(actual[5:-5, 20:-5] - expected).mean() < 0.05


@pytest.mark.parametrize("scales", [(257, 16), (4, 257), (257, 64)])
def test_stereo_matches_different_bit_depths_in_one_dtype(scales):
    *views, expected, visible = scenes.make_layered_pair()
    actual = mrfcli.stereo(*(view * np.uint16(scale) for view, scale in zip(views, scales, strict=True)), preset="fast")
    assert (abs(actual - expected) <= 1)[visible].mean() > 0.96


@pytest.mark.parametrize("resolution", ["full", "coarse"])
def test_fast_preset_reports_energy_of_its_labels(resolution):
    *views, expected, visible = scenes.make_layered_pair()
    outputs = mrfcli.run_stereo(*views, preset="fast", resolution=resolution)
    assert outputs.report["energy"] == outputs.energy.evaluate(outputs.solution.labels)
    assert (abs(outputs.array - expected) <= 1)[visible].mean() > 0.9


@pytest.mark.parametrize("solver", [{"name": "trws"}, {"certify": True}, {"tolerance": 0.1}])
def test_solver_settings_replace_semi_global_matching(solver):
    assert mrfcli.run_stereo(*scenes.make_stereo_pair(), solver=solver).report["lower_bound"] > 0


def test_trace_is_plotted_without_lower_bound(shell):
    scenes.save_image("both.png", np.hstack(scenes.make_stereo_pair()))
    assert shell.run_json("stereo both.png --side-by-side -o d.npy --trace t.png")["lower_bound"] is None
    assert scenes.load_image("t.png").min() < 255


def test_fast_preset_warns_about_wrong_range():
    with pytest.warns(UserWarning, match="outside the range 0:8"):
        mrfcli.stereo(*scenes.make_stereo_pair(20), preset="fast", disparities=(0, 8))


def test_stereo_config_reads_guide_iteration_count():
    assert "guide" in mrfcli.run_stereo(*scenes.make_stereo_pair(), refine={"guide": 4}).report["refinements"]


def test_census_is_invariant_to_exposure_bit_depth_and_channel_count():
    left, right = scenes.make_stereo_pair()
    darker = (right * np.uint16(150))[..., None].repeat(3, 2)
    assert (abs(mrfcli.stereo(left, darker) - 6) < 0.5).mean() > 0.97


def test_range_estimate_ignores_isolated_false_match(shell):
    left, right = scenes.make_stereo_pair()
    left[20:26, 120:126] = right[20:26, 60:66]
    scenes.save_image("l.png", left)
    scenes.save_image("r.png", right)
    minimum, maximum = shell.run_json("stereo l.png r.png -o d.npy")["disparities"]
    assert minimum <= 6 <= maximum < 20


@pytest.mark.parametrize(
    ("views", "options", "cause"),
    [
        (scenes.make_stereo_pair(20), {"disparities": (0, 8)}, "outside the range 0:8"),
        (scenes.make_stereo_pair()[::-1], {}, "swapped"),
        ((scenes.make_stereo_pair()[0], np.roll(scenes.make_stereo_pair()[1], 7, 0)), {}, "rectified"),
        ((scenes.make_stereo_pair()[0], np.roll(scenes.make_stereo_pair()[1], 25, 0)), {}, "rectified"),
    ],
)
def test_stereo_warning_names_cause(views, options, cause):
    with pytest.warns(UserWarning, match=cause):
        mrfcli.stereo(*views, **options)


@pytest.fixture
def large_job(shell):
    left, right = scenes.make_stereo_pair(shape=(400, 200))
    scenes.save_image("l.png", left)
    scenes.save_image("r.png", right)
    return "stereo l.png r.png -o d.npy --disparities 0:63 --preset fast --set max_labels=64"


def test_stereo_solves_in_tiles_under_memory_limit(shell, large_job):
    assert shell.run_json(f"{large_job} --max-memory 50MB")["bands"] > 1
    assert (abs(np.load("d.npy") - 6) < 0.5).mean() > 0.97


def test_stereo_rejects_insufficient_memory_limit(shell, large_job):
    assert "needs about" in shell.run_expecting_error(f"{large_job} --max-memory 1MB")


def test_png_range_error_mentions_swapped_views(shell):
    for name, view in zip(("r.png", "l.png"), scenes.make_stereo_pair(), strict=True):
        scenes.save_image(name, view)
    assert re.search(r"\.pfm.*swapped", shell.run_expecting_error("stereo l.png r.png -o d.png"))


def test_weighted_median_moves_discontinuity_onto_color_edge():
    image = (np.arange(20) >= 10) * np.full((12, 1), 200, np.uint8)
    disparity = np.broadcast_to(np.where(np.arange(20) >= 9, 8, 2), image.shape).astype(np.float32)
    assert np.array_equal(
        apply_weighted_median(disparity, image[..., None], np.ones(image.shape, bool)), np.where(image, 8, 2)
    )


@pytest.mark.parametrize("preset", ["fast", "default"])
def test_stereo_peak_memory_is_independent_of_range(preset):
    views = scenes.make_stereo_pair(shape=(256, 512))
    options = {"disparities": (0, 255), "preset": preset, "threads": 1}
    mrfcli.stereo(*views, **options)  # excludes compilation from the measurement
    tracemalloc.start()
    mrfcli.stereo(*views, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < views[0].size * (600 if preset == "default" else 450)  # for 96 and 64 of the labels


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("noise", [0, 9])
def test_stereo_recovers_layered_scene_with_occlusions(preset, noise):
    *views, expected, visible = scenes.make_layered_pair(pole_width=6, pole_disparity=90)
    outputs = mrfcli.run_stereo(
        *(scenes.add_noise(view, noise, seed) for seed, view in enumerate(views)), preset=preset
    )
    is_correct = abs(outputs.array - expected) <= 1
    assert is_correct[visible].mean() > 0.95
    assert is_correct[~visible].mean() > 0.7
    assert is_correct[expected == 90].mean() > 0.6
    assert outputs.valid[visible].mean() > 0.9
    assert outputs.valid[~visible].mean() < 0.25
    assert (~is_correct[outputs.confidence > np.median(outputs.confidence)]).mean() <= (~is_correct).mean() / 5


@pytest.mark.parametrize("noise", [0, 1, 3])
def test_validity_excludes_textureless_sky(noise):
    views = scenes.make_layered_pair()[:2]
    for seed, view in enumerate(views):
        view[:60] = scenes.add_noise(np.linspace(200, 230, 60)[:, None].repeat(320, 1), noise, seed)
    outputs = mrfcli.run_stereo(*views)
    assert outputs.valid[:46].mean() < 0.03
    assert outputs.confidence[:46].mean() < 0.01
    assert outputs.valid[70:].mean() > 0.8


@pytest.mark.parametrize(("rows", "degrees"), [(3, 0), (-1.5, 0), (0, 0.8), (2, -0.5)])
def test_alignment_corrects_small_shift_and_rotation(rows, degrees):
    left, right, expected, visible = scenes.make_layered_pair()
    moved = ndimage.shift(ndimage.rotate(right, degrees, reshape=False, mode="nearest"), (rows, 0), mode="nearest")
    outputs = mrfcli.run_stereo(left, moved)
    assert outputs.report["alignment"]["rows"] == pytest.approx(rows, abs=0.25)
    assert outputs.report["alignment"]["degrees"] == pytest.approx(-degrees, abs=0.15)
    assert (abs(outputs.array - expected) <= 1)[visible].mean() > 0.95
    assert not outputs.report["warnings"]


def test_alignment_is_skipped_for_aligned_pair():
    assert "alignment" not in mrfcli.run_stereo(*scenes.make_layered_pair()[:2]).report


def test_save_model_and_labels_cover_full_range(shell):
    left, right, expected, visible = scenes.make_layered_pair(pole_disparity=90)
    scenes.save_image("l.png", left)
    scenes.save_image("r.png", right)
    report = shell.run_json("stereo l.png r.png -o d.npy --disparities 2:99 --labels x.npy --save-model m.npz")
    assert mrfcli.Energy(**np.load("m.npz")).evaluate(np.load("x.npy")) == report["energy"]
    assert (np.load("x.npy") + 2 == expected)[visible].mean() > 0.95


@pytest.mark.parametrize("arguments", ["both.png --side-by-side", "both.mpo"])
def test_stereo_reads_both_views_from_one_file(shell, arguments):
    left, right = scenes.make_stereo_pair()
    scenes.save_image("both.png", np.hstack([left, right]))
    scenes.save_image("both.mpo", left, save_all=True, append_images=[Image.fromarray(right)], quality=98)
    shell(f"stereo {arguments} -o d.npy")
    assert (abs(np.load("d.npy") - 6) < 0.5).mean() > 0.95


def test_side_by_side_equals_separate_views():
    left, right = scenes.make_stereo_pair()
    assert np.array_equal(mrfcli.stereo(np.hstack([left, right]), side_by_side=True), mrfcli.stereo(left, right))


def test_stereo_suggests_side_by_side_for_single_image(shell):
    scenes.save_image("both.png", np.hstack(scenes.make_stereo_pair()))
    assert "--side-by-side" in shell.run_expecting_error("stereo both.png -o d.npy")


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (5, 7), (17, 19)])
def test_stereo_accepts_tiny_views(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    outputs = mrfcli.run_stereo(image, image)
    assert outputs.array.shape == outputs.confidence.shape == shape
    assert np.median(abs(outputs.array)) < 0.5


def test_stereo_recovers_thin_horizontal_bar():
    left, right, *_ = scenes.make_layered_pair()
    left[21:27, 150:300] = right[21:27, 80:230] = scenes.make_texture((6, 150), 9)
    assert (abs(mrfcli.stereo(left, right)[21:27, 150:300] - 70) <= 1).mean() > 0.7


def test_stereo_fills_black_border_as_invalid():
    left, right, expected, visible = scenes.make_layered_pair()
    rows, columns = np.indices(left.shape)
    is_border = (columns < 20 + rows / 10) | (rows < 15) | (columns > 295)
    outputs = mrfcli.run_stereo(left * ~is_border, right * ~np.roll(is_border, -3, 1))
    assert not outputs.valid[is_border].any()
    assert np.isfinite(outputs.array).all()
    assert (abs(outputs.array - expected) <= 1)[visible & ~is_border].mean() > 0.95
