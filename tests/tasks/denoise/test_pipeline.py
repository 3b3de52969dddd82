import numpy as np
import pytest
import scenes
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from skimage import data

import mrfcli
from mrfcli.tasks.denoise import frame

CLEAN = scenes.load_image(scenes.SAMPLE_DATA / "camera.png")[100:228, 200:328]
NOISY = scenes.add_noise(CLEAN, 25)
PHOTO = scenes.load_image(scenes.SAMPLE_DATA / "astronaut.png")[20:212, 130:322]


def test_denoise_estimates_and_removes_gaussian_noise(shell):
    scenes.save_image("noisy.png", NOISY)
    assert shell.run_json("denoise noisy.png -o clean.png")["sigma"] == pytest.approx(25, rel=0.12)
    assert scenes.compute_psnr(scenes.load_image("clean.png"), CLEAN) > scenes.compute_psnr(NOISY, CLEAN) + 6


@pytest.mark.parametrize(
    ("image", "white"), [(NOISY * np.uint16(257), 65535), (NOISY / np.float32(255), 1), (NOISY * 1e-6, 255e-6)]
)
def test_denoise_is_invariant_to_dtype_and_scale(image, white):
    expected = mrfcli.denoise(NOISY)
    actual = mrfcli.denoise(image)
    assert actual.dtype == image.dtype
    assert scenes.compute_psnr(actual, expected, white) > 45
    assert len(np.unique(actual)) > 1000


def test_denoise_rgba_filters_color_but_not_alpha():
    expected = scenes.make_disc(0)[0]
    image = np.dstack([scenes.add_noise(expected, 20), scenes.make_texture((60, 80))])
    actual = mrfcli.denoise(image, axes="YXA")
    assert scenes.compute_psnr(actual[..., :3], expected) > 35
    assert np.array_equal(actual[..., 3], image[..., 3])


def test_denoise_treats_equal_channels_as_gray():
    assert np.array_equal(mrfcli.denoise(np.dstack([NOISY] * 3))[..., 2], mrfcli.denoise(NOISY))


@pytest.mark.parametrize("noise", ["auto", "impulse"])
def test_denoise_changes_only_salt_and_pepper_pixels(noise):
    rng = np.random.default_rng(0)
    is_impulse = rng.random(CLEAN.shape) < 0.3
    actual = mrfcli.denoise(
        np.where(is_impulse, 255 * rng.integers(2, size=is_impulse.shape), CLEAN).astype(np.uint8), noise=noise
    )
    is_intact = ~is_impulse & (CLEAN > 0) & (CLEAN < 255)
    assert np.array_equal(actual[is_intact], CLEAN[is_intact])
    assert scenes.compute_psnr(actual, CLEAN) > 30


def test_denoise_removes_random_valued_impulses():
    rng = np.random.default_rng(0)
    expected = scenes.make_step_image()
    image = np.where(rng.random(expected.shape) < 0.1, rng.integers(256, size=expected.shape), expected).astype(
        np.uint8
    )
    assert (
        scenes.compute_psnr(mrfcli.denoise(image, noise="impulse"), expected)
        > scenes.compute_psnr(image, expected) + 10
    )


def make_known_mask():
    known = np.ones(CLEAN.shape, bool)
    known[40:46] = known[:, 70:73] = False
    return known


def test_denoise_ignores_values_under_mask():
    known = make_known_mask()
    results = [mrfcli.denoise(np.where(known, NOISY, fill).astype(np.uint8), mask=known) for fill in (0, 255)]
    assert np.array_equal(*results)
    assert scenes.compute_psnr(results[0], CLEAN) > 25


def test_denoise_inpaints_nan():
    assert np.isfinite(mrfcli.denoise(np.where(make_known_mask(), NOISY, np.nan))).all()


@pytest.mark.parametrize("levels", [np.array([False, True]), np.array([0, 255], np.uint8)])
def test_denoise_binary_removes_flips_and_preserves_levels(levels):
    mask = scenes.make_disc()[1]
    actual = mrfcli.denoise(levels[(mask ^ (np.random.default_rng(0).random(mask.shape) < 0.15)).astype(int)])
    assert actual.dtype == levels.dtype
    assert (actual != levels[mask.astype(int)]).mean() < 0.015


def test_denoise_leaves_clean_drawing_unchanged():
    expected = scenes.make_step_image()
    with pytest.warns(match="unchanged"):
        assert np.array_equal(mrfcli.denoise(expected), scenes.make_step_image())


@pytest.mark.parametrize("options", [{"sigma": 0}, {"strength": 0}])
def test_denoise_is_identity_at_zero_sigma_or_strength(options):
    assert np.array_equal(mrfcli.denoise(NOISY, **options), NOISY)


@pytest.mark.parametrize("options", [{"solver": "fastpd"}, {"smoothness": {"distance": "quadratic", "cap": 100}}])
def test_denoise_supports_other_solvers_and_distances(options):
    noisy = scenes.add_noise(scenes.make_step_image(), 20)
    assert scenes.compute_psnr(mrfcli.denoise(noisy, **options), scenes.make_step_image()) > 31


def render_text(mode):
    image = Image.new("L", (400, 300), 255)
    draw = ImageDraw.Draw(image)
    draw.fontmode = mode
    for top in range(0, 300, 18):
        draw.text((3, top), "The quick brown fox, i.e. 1.5; jumps over it. " * 2, fill=0, font_size=13)
    return np.array(image)


@pytest.mark.parametrize("mode", ["L", "1"])
def test_denoise_leaves_clean_text_unchanged(mode):
    with pytest.warns(match="unchanged"):
        assert np.array_equal(mrfcli.denoise(render_text(mode)), render_text(mode))


def test_noise_estimate_ignores_text(shell):
    scenes.save_image("text.png", scenes.add_noise(render_text("L") * 0.7 + 40, 8))
    assert shell.run_json("denoise text.png -o out.png")["sigma"] == pytest.approx(8, rel=0.25)


def test_noise_estimate_ignores_constant_border(shell):
    scenes.save_image("border.png", np.pad(NOISY, 60, constant_values=255))
    assert shell.run_json("denoise border.png -o out.png")["sigma"] == pytest.approx(25, rel=0.15)


def test_denoise_binary_removes_one_percent_bit_flips():
    _, expected = scenes.make_disc()
    is_flipped = np.random.default_rng(0).random(expected.shape) < 0.01
    actual = mrfcli.denoise(expected ^ is_flipped)
    assert np.mean(actual != expected) < 0.003


def test_denoise_restores_image_with_70_percent_salt_and_pepper():
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(CLEAN.shape) < 0.7, 255 * rng.integers(2, size=CLEAN.shape), CLEAN).astype(np.uint8)
    assert scenes.compute_psnr(mrfcli.denoise(noisy), CLEAN) > 22


@pytest.mark.parametrize(
    ("dtype", "index", "value"), [(np.float32, np.s_[:3], np.finfo(np.float32).min), (np.uint16, (0, 0), 65535)]
)
def test_normalization_is_robust_to_extreme_values(dtype, index, value):
    image = NOISY.astype(dtype)
    image[index] = value
    expected = mrfcli.denoise(NOISY)
    assert scenes.compute_psnr(mrfcli.denoise(image)[12:], expected[12:]) > 38


def test_denoise_reports_and_removes_correlated_camera_noise(shell):
    noisy, expected = (
        scenes.load_image(scenes.SAMPLE_DATA / name) for name in ("astronaut_high_iso.jpg", "astronaut.png")
    )
    scenes.save_image("photo.png", noisy)
    report = shell.run_json("denoise photo.png -o clean.png")
    assert scenes.compute_psnr(scenes.load_image("clean.png"), expected) > scenes.compute_psnr(noisy, expected) + 3.5
    assert report["noise_model"]["neighbor_correlation"] > 0.2
    assert len(report["noise_model"]["channel_sigmas"]) == 3
    assert report["steps"][-2:] == ["patches", "keep_mean"]
    assert report["energy"] == report["lower_bound"]


def test_denoise_removes_upsampled_noise():
    expected, noisy = (np.array(Image.fromarray(image).resize((192, 192), Image.BICUBIC)) for image in (CLEAN, NOISY))
    assert scenes.compute_psnr(mrfcli.denoise(noisy), expected) > scenes.compute_psnr(noisy, expected) + 5


@pytest.mark.parametrize(("photons", "gain", "offset"), [(10, 1, 0), (1000, 1, 0), (30, 40, 100)])
def test_denoise_photon_noise_beats_gaussian_blur_at_equal_mean(shell, photons, gain, offset):
    rate = scenes.make_cells() * photons + 0.05
    expected = rate * gain + offset
    noisy = np.random.default_rng(0).poisson(rate) * gain + offset
    np.save("cells.npy", noisy.astype(np.uint16))
    report = shell.run_json("denoise cells.npy -o clean.npy")
    actual = np.load("clean.npy")
    blurs = [np.rint(gaussian_filter(noisy * 1.0, sigma)) for sigma in (1, 1.5, 2)]
    assert report["noise_model"]["kind"] == "photon"
    assert scenes.compute_psnr(actual, expected) > max(scenes.compute_psnr(blur, expected) for blur in blurs)
    assert actual.mean() - offset == pytest.approx(noisy.mean() - offset, rel=0.03)


def test_unclip_removes_bias_of_clipped_noise():
    expected = np.where(scenes.make_disc(zoom=2)[1], 250, 5)
    noisy = scenes.add_noise(expected, 40)
    assert mrfcli.denoise(noisy)[expected == 5].mean() == pytest.approx(5, abs=3)
    assert mrfcli.denoise(noisy, unclip=False)[expected == 5].mean() > 15


@pytest.mark.parametrize("saturated", [True, False])
def test_denoise_distinguishes_hot_pixels_from_stars(saturated):
    rng = np.random.default_rng(0)
    points = np.zeros((160, 160))
    points[10::20, 10::20] = rng.uniform(2000, 12000, (8, 8))
    expected = gaussian_filter(points, 0.8) + 300
    is_hot = rng.random(points.shape) < 0.003
    noisy = np.where(is_hot, 4095 if saturated else rng.uniform(700, 4000, is_hot.shape), rng.normal(expected, 20))
    errors = abs(mrfcli.denoise(noisy.astype(np.uint16)) - expected)
    assert np.quantile(errors[is_hot], 0.9) < 30
    assert (errors / expected)[points > 0].max() < 0.1


def add_salt_and_pepper(image, rate):
    uniform = np.random.default_rng(0).random(image.shape)
    return np.where(uniform < rate / 2, 0, np.where(uniform > 1 - rate / 2, 255, image)).astype(np.uint8)


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_denoise_removes_mixed_impulse_and_gaussian_noise(rate):
    noisy = scenes.add_noise(CLEAN, 15)
    assert (
        scenes.compute_psnr(mrfcli.denoise(add_salt_and_pepper(noisy, rate)), CLEAN)
        > scenes.compute_psnr(mrfcli.denoise(noisy), CLEAN) - 2.5
    )


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_denoise_preserves_lines_and_text_under_salt_and_pepper(rate):
    expected = np.pad(render_text("L"), ((0, 200), (20, 20)), constant_values=255)
    expected[320::30, 20:-20] = 0
    actual = mrfcli.denoise(add_salt_and_pepper(expected, rate))
    assert (actual[320::30, 20:-20] < 128).mean() > 0.97
    assert (actual[:300][expected[:300] < 64] < 128).mean() > 0.9
    assert (actual[expected == 255] < 128).mean() < rate / 10


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "coffee"])
def test_denoise_preserves_clean_texture(name):
    expected = getattr(data, name)()[100:356, 100:356]
    assert scenes.compute_psnr(mrfcli.denoise(expected), expected) > 38


def test_strength_increases_change_monotonically():
    changes = [np.std(mrfcli.denoise(NOISY, strength=strength) - 1.0 * NOISY) for strength in (0.5, 1, 2)]
    assert changes == sorted(set(changes))


def test_denoise_without_patches_removes_noise():
    assert (
        scenes.compute_psnr(mrfcli.denoise(NOISY, patches={"search": 0}), CLEAN) > scenes.compute_psnr(NOISY, CLEAN) + 5
    )


@pytest.fixture
def saved_model_report(shell):
    scenes.save_image("noisy.png", scenes.add_noise(PHOTO[:40, :50], 20))
    return shell.run_json("denoise noisy.png -o clean.png --labels labels.npy --save-model model.npz")


def test_save_model_gives_reported_energy(saved_model_report):
    assert mrfcli.Energy(**np.load("model.npz")).evaluate(np.load("labels.npy")) == saved_model_report["energy"]


@pytest.mark.usefixtures("saved_model_report")
def test_labels_equal_stacked_output_channels():
    expected = np.moveaxis(scenes.load_image("clean.png"), 2, 0)
    assert np.array_equal(np.load("labels.npy").reshape(3, 40, 50), expected)


def test_denoise_is_independent_of_thread_count():
    noisy = scenes.add_noise(PHOTO, 20)
    assert np.array_equal(mrfcli.denoise(noisy, threads=1), mrfcli.denoise(noisy, threads=3))


def test_strips_match_untiled_solve(shell, monkeypatch):
    scenes.save_image("noisy.png", noisy := scenes.add_noise(PHOTO, 20))
    expected = mrfcli.denoise(noisy, threads=1)
    monkeypatch.setattr(frame, "MAX_UNTILED_SAMPLES", 1000)
    monkeypatch.setattr(frame, "STRIP_SAMPLES", 30_000)
    report = shell.run_json("denoise noisy.png -o clean.png")
    assert report["strips"] == 4
    assert report["energy"] == report["lower_bound"]
    assert scenes.compute_psnr(scenes.load_image("clean.png"), expected) > 60


@pytest.mark.filterwarnings("ignore:no noise was found")
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 2), (5, 7), (9, 9), (17, 300), (49, 51, 3)])
@pytest.mark.parametrize("options", [{}, {"sigma": 20, "preset": "best"}, {"patches": {"radius": 0, "search": 1}}])
def test_denoise_accepts_small_and_thin_images(shape, options):
    noisy = scenes.add_noise(np.full(shape, 120), 20)
    assert scenes.compute_psnr(mrfcli.denoise(noisy, **options), 120) >= scenes.compute_psnr(noisy, 120)


@pytest.mark.parametrize("negative", [False, True])
def test_noise_estimate_on_text_matches_given_sigma(negative):
    expected = np.pad(render_text("L"), ((0, 100), (20, 20)), constant_values=255)
    expected = 255 - expected if negative else expected
    noisy = scenes.add_noise(expected, 20)
    assert (
        scenes.compute_psnr(mrfcli.denoise(noisy), expected)
        > scenes.compute_psnr(mrfcli.denoise(noisy, sigma=20), expected) - 1
    )


def test_keep_mean_preserves_background_below_one_count():
    rate = np.pad(np.full((20, 20), 30.0), 86, constant_values=0.05)
    noisy = np.random.default_rng(0).poisson(rate).astype(np.uint16)
    assert mrfcli.denoise(noisy).mean() == pytest.approx(noisy.mean(), rel=0.03)


def test_levels_stay_fine_despite_very_bright_source():
    expected = np.pad(np.full((3, 3), 1e6), 60, constant_values=0.1)
    actual = mrfcli.denoise(np.random.default_rng(0).normal(expected, 0.01))
    assert actual[61, 61] == pytest.approx(1e6, rel=1e-3)
    assert abs(actual[:30] - 0.1).mean() < 0.003


def test_denoise_preserves_undersampled_stars():
    points = np.zeros((160, 160))
    points[10::20, 10::20] = 1
    stars = gaussian_filter(points, 0.4)
    assert np.median(mrfcli.denoise(scenes.add_noise(stars * 150 / stars.max() + 20, 3))[points > 0]) > 150


@pytest.mark.parametrize("spacing", [2, 4, 7, 12])
def test_denoise_binary_preserves_dotted_lines(spacing):
    page = np.full((200, 200), 255, np.uint8)
    page[10:100:14, 5::spacing] = page[110::spacing, 10::30] = 0
    with pytest.warns(UserWarning, match="unchanged"):
        assert np.array_equal(mrfcli.denoise(page), page)


def test_denoise_binary_preserves_few_isolated_pixels():
    raster = np.zeros((12, 13), np.float32)
    raster[[2, 6, 9], [3, 9, 4]] = 0.8
    with pytest.warns(UserWarning, match="no noise"):
        assert np.array_equal(mrfcli.denoise(raster), raster)
