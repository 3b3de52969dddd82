"""Blind `denoise` against BM3D with the true sigma. Times run from arrays to arrays."""

import json
import string
import warnings
from contextlib import nullcontext
from functools import cache, partial
from itertools import cycle
from math import inf
from statistics import geometric_mean
from unittest.mock import patch

import cv2
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, optimize, special
from skimage import data
from support import peers
from support.common import (
    add_gaussian_noise,
    measure_time,
    print_header,
    print_row,
    read_image,
    run_tables,
    select_cases,
)

import mrfcli
from mrfcli.tasks.denoise.noise import spectrum

RIDGE = 0.0005  # the penalty on the squared weights of the logistic regression
TEXTURES = ("grass", "gravel", "brick", "immunohistochemistry")  # of scikit-image
STEPS = {
    "the energy alone": {"patches": {"search": 0}},
    "patches at one scale": {"patches": {"scales": 1}, "unclip": False, "smoothness": {"weight": 0}},
    "+ three scales": {"unclip": False, "smoothness": {"weight": 0}},
    "+ unclip": {"smoothness": {"weight": 0}},
    "+ the energy's edges: the default": {},
    "`fast`": {"preset": "fast"},
    "`best`": {"preset": "best"},
}
# By step: the attribute to patch (None for options), the value that switches the step off, and the affected sets.
ABLATIONS = {
    "Three scales": (None, {"patches": {"scales": 1}}, "Gaussian, camera"),
    "`unclip`": (None, {"unclip": False}, "Gaussian"),
    "Matching on a guide with some residual": ("nl_bayes.passes.GUIDE_RESIDUAL_WEIGHT", 0, "Gaussian, photon"),
    "A higher variance in the first pass": ("nl_bayes.passes.FIRST_VARIANCE_FACTOR", 1, "Gaussian"),
    "A falling variance in later passes": ("nl_bayes.passes.VARIANCE_FACTOR_RANGE", (1, 1), "Gaussian, camera, photon"),
    "A falling fraction of the residual": ("nl_bayes.passes.RESIDUAL_WEIGHT_RANGE", (1, 1), "Gaussian"),
    "Larger groups of similar patches": ("nl_bayes.passes.SIMILARITY_THRESHOLD", 0, "Gaussian"),
    "A higher variance for photon noise": ("data_term.PHOTON_VARIANCE_FACTOR", 1, "photon"),
    "Discounting bins with detail": ("noise.level_function.DETAIL_THRESHOLD", inf, "Gaussian, camera, weak noise"),
    "Choosing the measured frequencies": ("noise.level_function.MAX_WHITE_RATIO", 0, "clipped text"),
    "A constant level function": ("noise.level_function.MAX_UNIFORM_RESIDUAL", 0, "Gaussian"),
    "A linear level function": ("noise.level_function.MIN_PHOTON_RATIO", inf, "photon, time-lapse"),
    "Attenuating a sloped floor": ("noise.estimation._attenuate_noise_floor", lambda floors, *_: floors, "weak noise"),
    "Accepting any weak correlated noise": ("noise.estimation.MIN_ACCEPTED_VARIANCE", 0, "camera, weak noise"),
    "Raising weak correlated noise": ("noise.estimation.WEAK_NOISE_GAIN", 0, "camera"),
    "Raising chrominance noise": ("noise.estimation.CHROMA_GAIN", 1, "camera"),
    "Excluding outliers from flat blocks": ("noise.spectrum.FLAT_RATIO", inf, "camera, weak noise, speckle"),
    "The noise score, against always 1": ("noise.spectrum.compute_noise_score", lambda _: 1, "weak noise, text"),
    "The noise score, against always 0": ("noise.spectrum.compute_noise_score", lambda _: 0, "camera, speckle"),
    "Tiny blocks": ("noise.estimation._estimate_from_tiny_blocks", lambda *_: None, "text"),
    "Detecting drawings": ("noise.estimation._is_drawing", lambda _: False, "drawings"),
    "Dropping blocks at margins": ("noise.dct_blocks.DctBlocks.drop_constant_borders", lambda self: self, "margins"),
    "Lines as contexts of impulses": ("noise.impulses.MIN_LINE_COUNT", 99, "ruled pages"),
    "Dotted lines": ("binary.MAX_DOT_SPACING", 0, "drawings, ruled pages"),
    "Inpainting from patches": ("inpainting.MIN_PATCH_FILL_FRACTION", 1, "impulses"),
    "The logarithm": ("normalization._estimate_knee", lambda *_: 0, "HDR, speckle"),
    "The variance map": ("noise.estimation.MAX_STATIONARY_SPREAD", inf, "varying noise"),
    "The check of the residual": ("noise.local.REMOVED_RATIO_RANGE", (1e30, 2e30), "halftones, weak noise"),
    "Detecting periodic patterns": ("noise.estimation.MIN_APERIODIC_RATIO", 0, "mosaic"),
    "Joining time points": ("memory.MAX_JOINT_FRAMES", 1, "time-lapse"),
    "Detecting holes": (None, {"nodata": "none"}, "depth"),
}


def compute_psnr(result, clean):
    return 10 * np.log10(255**2 / max(np.mean((result - clean.astype(float)) ** 2), 1e-6))


def list_held_out(directory, name_filters=None):
    """Parameters were chosen on every other image, starting with the first."""
    return select_cases(sorted(path for path in directory.iterdir() if path.suffix != ".txt")[1::2], name_filters)


def read_pair(directory):
    return [read_image(next(directory.glob(f"{name}.*")), None) for name in ("noisy", "clean")]


def format_gains(gains):
    return f"{np.mean(gains):+.2f} dB (worst {min(gains):+.2f})"


def benchmark_real(data_directory, name_filters):
    recorded = json.loads((data_directory / "noise/peers.json").read_text())
    print_header("Set", "Input", "Peer", "mrfcli", "Above the peer", "The same, held out", "Largest change of the mean")
    for data_set in ("cc", "polyu", "fmd"):
        measurements = {}
        for name in select_cases([name for name in recorded if name.startswith(data_set)], name_filters):
            image, clean = read_pair(data_directory / "noise" / name)
            result = mrfcli.denoise(image)
            measurements[name] = (
                compute_psnr(image, clean),
                recorded[name]["peer"],
                compute_psnr(result, clean),
                result.mean() / image.mean(),
            )
        input_psnr, peer_psnr, our_psnr, means = np.array(list(measurements.values())).T
        cells = [f"{values.mean():.2f} dB" for values in (input_psnr, peer_psnr, our_psnr)]
        gains = [format_gains(part) for part in (our_psnr - peer_psnr, (our_psnr - peer_psnr)[1::2])]
        print_row(data_set, *cells, *gains, f"{abs(means - 1).max():.1%}")


def benchmark_gaussian(data_directory, name_filters):
    print_header("Images", "Sigma", "BM3D", "mrfcli", "Above BM3D", "Speed against BM3D's")
    mrfcli.denoise(add_gaussian_noise(np.full((64, 64), 100), 20, 0))
    for data_set in ("set12", "kodak"):
        for sigma in (10, 25, 50):
            measurements = []
            for clean in (
                read_image(path, None) for path in list_held_out(data_directory / "denoise" / data_set, name_filters)
            ):
                image = add_gaussian_noise(clean, sigma, 1)
                runs = [
                    measure_time(function, 1)
                    for function in (partial(peers.run_bm3d, image, sigma), partial(mrfcli.denoise, image))
                ]
                measurements.append([*(compute_psnr(result, clean) for result, _ in runs), runs[0][1] / runs[1][1]])
            peer_psnr, our_psnr, speed = np.array(measurements).T
            speeds = f"{geometric_mean(speed):.1f}x (worst {min(speed):.1f}x)"
            print_row(
                data_set,
                sigma,
                f"{peer_psnr.mean():.2f} dB",
                f"{our_psnr.mean():.2f} dB",
                format_gains(our_psnr - peer_psnr),
                speeds,
            )


def benchmark_clean(data_directory, name_filters):
    print_header("Clean photos", "Count", "Median distance from the input", "Worst", "Below 38 dB")
    for pattern in ("denoise/set12/*", "denoise/kodak/*", "segment/*/image.*", "networks/*/*/image.*"):
        images = [read_image(path, None) for path in select_cases(sorted(data_directory.glob(pattern)), name_filters)]
        distances = np.array([compute_psnr(mrfcli.denoise(image), image) for image in images])
        cells = f"{np.median(distances):.1f} dB", f"{distances.min():.1f} dB", (distances < 38).sum()
        print_row(pattern.split("/*")[0], len(images), *cells)


def benchmark_impulses(data_directory, name_filters):
    print_header("Salt and pepper on set12", "The best median filter", "mrfcli")
    for fraction, sigma in ((0.3, 0), (0.1, 20)):
        measurements = []
        for clean in (read_image(path, None) for path in list_held_out(data_directory / "denoise/set12", name_filters)):
            uniform = np.random.default_rng(1).random(clean.shape)
            image = np.where(
                uniform < fraction, np.uint8(255) * (uniform < fraction / 2), add_gaussian_noise(clean, sigma, 2)
            )
            median = max(compute_psnr(cv2.medianBlur(image, size), clean) for size in (3, 5, 7))
            measurements.append((median, compute_psnr(mrfcli.denoise(image), clean)))
        print_row(f"{fraction:.0%}, on sigma {sigma}", *[f"{value:.2f} dB" for value in np.mean(measurements, 0)])


def benchmark_steps(data_directory, name_filters):
    clean_images = [read_image(path, None) for path in list_held_out(data_directory / "denoise/set12", name_filters)]
    sets = {
        f"set12, sigma {sigma}": [(add_gaussian_noise(clean, sigma, 1), clean) for clean in clean_images]
        for sigma in (25, 50)
    }
    sets |= {
        data_set: list(map(read_pair, list_held_out(data_directory / "noise" / data_set, name_filters)))
        for data_set in ("cc", "polyu", "fmd")
    }
    print_header("Steps", *sets, "Time")
    times = {}
    for name, settings in STEPS.items():
        runs = [
            [(*measure_time(partial(mrfcli.denoise, image, **settings), max_runs=1), clean) for image, clean in pairs]
            for pairs in sets.values()
        ]
        times[name] = geometric_mean(seconds for results in runs for _, seconds, _ in results)
        scores = [np.mean([compute_psnr(result, clean) for result, _, clean in results]) for results in runs]
        print_row(name, *[f"{score:.2f} dB" for score in scores], f"{times[name]:.2f} s")


def add_correlated_noise(clean, blur, sigma, generator):
    noise = ndimage.gaussian_filter(generator.normal(size=clean.shape), blur, axes=(0, 1))
    return (clean + sigma * noise / noise.std()).astype(np.float32)


def add_speckle(clean, blur, look_count, exponent, generator):
    """Return the intensity (`exponent` 1) or the amplitude (0.5) of a radar image of `clean`."""
    fields = ndimage.gaussian_filter(generator.normal(size=(2 * look_count, *clean.shape)), blur, axes=(1, 2))
    return (((clean + 20.0) ** 2 * np.mean(fields**2, 0) / fields.var()) ** exponent).astype(np.float32)


def render_text(font_size):
    page = Image.new("L", (300, 200), 220)
    for top in range(0, 200, font_size + 3):
        ImageDraw.Draw(page).text((-top % 17 - 17, top), string.ascii_letters[::-1] * 2, 40, font_size=font_size)
    return np.asarray(page)


def make_ablation_sets(data_directory):
    """Return (noisy, clean) pairs by set, from crops of the held-out images, all on a scale of 255."""
    generator = np.random.default_rng(0)
    gray, color = (
        [read_image(path, None)[32:224, 32:224] for path in list_held_out(data_directory / "denoise" / name)]
        for name in ("set12", "kodak")
    )
    camera = [path for name in ("cc", "polyu") for path in list_held_out(data_directory / "noise" / name)]
    camera, micrographs = (
        [[image[128:384, 128:384] for image in read_pair(path)] for path in paths]
        for paths in (camera, sorted(data_directory.glob("noise/fmd/*/")))
    )
    text, (rows, columns) = render_text(10), np.indices(gray[0].shape)
    page = np.pad(np.where(text > 128, 255, 0), 60, constant_values=255).astype(np.uint8)
    page[10:50:12] = page[-50::12, ::5] = 0
    gray_page = page.copy()
    gray_page[60:-60, 60:-60] = (text - 40.0) * 255 / 180
    drawing = np.pad(np.kron(color[0][::6, ::6], np.ones((5, 5, 1), np.uint8)), ((9,), (9,), (0,)))
    halftones = [np.asarray(Image.fromarray(image).convert("1").convert("L")) for image in gray[:2]]
    mosaic = (color[0] * [0.5, 1, 0.6])[rows, columns, rows % 2 + columns % 2]
    series = np.stack(
        [ndimage.shift(micrographs[1][1][:96, :96] * 1.0, 0.3 * time, mode="nearest") for time in range(8)]
    )
    depth = np.where(gray[1] > 200, 0, ndimage.gaussian_filter(gray[0] * 0.5 + 100, 2))

    def add_impulses(clean, rate):
        extremes = 255 * generator.integers(2, size=clean.shape, dtype=np.uint8)
        return np.where(generator.random(clean.shape) < rate, extremes, clean)

    return {
        "Gaussian": [
            (add_gaussian_noise(clean, sigma, 1), clean) for clean, sigma in zip(gray + color, cycle((10, 25, 50)))
        ],
        "camera": camera,
        "photon": micrographs + [(generator.poisson(clean / 16) * 16.0, clean) for clean in gray[:2]],
        "weak noise": [
            (add_gaussian_noise(clean, 2, 1), clean) for clean in (*gray[:4], *color, data.grass()[:192, :192])
        ],
        "text": [(add_gaussian_noise(text, sigma, 1), text) for sigma in (1, 5, 15)],
        "clipped text": [(add_gaussian_noise(gray_page, sigma, 1), gray_page) for sigma in (10, 20)],
        "drawings": [(clean, clean) for clean in (drawing, text, page)],
        "margins": [[np.pad(image, ((40,), (40,), (0,))) for image in pair] for pair in camera[:3]],
        "impulses": [(add_impulses(clean, rate), clean) for clean in gray[:2] for rate in (0.02, 0.3)],
        "ruled pages": [(add_impulses(clean, rate), clean) for clean in (page, gray_page) for rate in (0.003, 0.05)],
        "speckle": [(add_speckle(clean, 0.6, 1, 0.5, generator), clean + 20.0) for clean in gray[:3]],
        "HDR": [(generator.normal(clean, 0.1 * clean), clean) for clean in (2 ** (image / 25) for image in gray[:3])],
        "varying noise": [(add_gaussian_noise(clean, 5 + columns / 6, 1), clean) for clean in gray[:3]],
        "halftones": [(image, image) for image in halftones],
        "mosaic": [(generator.normal(mosaic, 1), mosaic)],
        "time-lapse": [(generator.poisson(series.clip(0) / 4) * 4.0, series)],
        "depth": [(generator.normal(depth, 1) * (depth > 0), depth)],
    }


def score_set(name, pairs, options):
    """Return the PSNR of each pair, up to 60 dB. For HDR it is that of the logarithm."""
    convert = (lambda image: 25 * np.log2(image)) if name == "HDR" else np.asarray
    denoise = partial(mrfcli.denoise, threads=1, axes="TYX" if name == "time-lapse" else None, **options)
    return np.minimum([compute_psnr(convert(denoise(noisy)), convert(clean)) for noisy, clean in pairs], 60)


def benchmark_ablation(data_directory, name_filters):
    """`--only` selects steps."""
    sets = make_ablation_sets(data_directory)
    score_default = cache(lambda name: score_set(name, sets[name], {}))
    print_header("Step", "Adds, in dB of PSNR")
    for step in select_cases(ABLATIONS, name_filters):
        target, replacement, set_names = ABLATIONS[step]
        expected = {name: score_default(name) for name in set_names.split(", ")}
        options = {} if target else replacement
        with patch(f"mrfcli.tasks.denoise.{target}", replacement) if target else nullcontext():
            gains = {name: scores - score_set(name, sets[name], options) for name, scores in expected.items()}
        cells = [
            f"{name} {values.mean():+.2f} ({values.min():+.2f} to {values.max():+.2f})"
            for name, values in gains.items()
        ]
        print_row(step, "; ".join(cells))


def collect_noise_cues(images):
    """Return the cues of those `images` whose spectrum is not white, since only they are scored."""
    with patch.object(spectrum, "compute_noise_score", return_value=0) as score:
        for image in images:
            mrfcli.denoise(image, strength=0, levels=2)
    return np.array([spectrum.compute_noise_cues(*call.args) for call in score.call_args_list])


def benchmark_noise_score(data_directory, name_filters):
    """Fit `spectrum.CUE_WEIGHTS` on the tuning images, with equal weight for textures and for noise."""
    generator = np.random.default_rng(0)
    patterns = "denoise/set12/*", "denoise/kodak/*", "segment/*/image.*", "networks/msrc/*/image.*"
    paths = [path for pattern in patterns for path in sorted(data_directory.glob(pattern))[::2]]
    photos = [read_image(path, mode)[:384, :384] for path in select_cases(paths, name_filters) for mode in (None, "L")]
    pairs = [
        read_pair(path) for name in ("cc", "polyu") for path in sorted(data_directory.glob(f"noise/{name}/*/"))[::2]
    ]
    regions = [np.s_[:, :], *(np.s_[top:, left:] for top in (0, 128, 256) for left in (0, 256))]
    camera = [
        noisy[region][: 512 >> bool(index), : 512 >> bool(index)]
        for noisy, _ in pairs
        for index, region in enumerate(regions)
    ]
    simulated = [
        add_correlated_noise(photo, generator.uniform(0.5, 1.2), generator.uniform(8, 50), generator)
        for photo in photos[::3]
    ]
    simulated += [
        add_speckle(photo, generator.uniform(0.5, 1), generator.choice([1, 4]), generator.choice([0.5, 1]), generator)
        for photo in photos[1::4]
    ]
    photos += [getattr(data, name)()[start:, start:][:256, :256] for name in TEXTURES for start in (0, 85, 170, 255)]
    photos += [
        add_correlated_noise(render_text(size), 0.6, generator.uniform(1, 8), generator) for size in range(9, 25)
    ]
    classes = {"clean photos and text": photos, "camera noise": camera, "simulated noise": simulated}
    textures, *noises = cues = [collect_noise_cues(images) for images in classes.values()]

    def compute_loss(weights):
        noise_loss = np.mean([-special.log_expit(values @ weights).mean() for values in noises])
        return noise_loss - special.log_expit(-textures @ weights).mean() + RIDGE * weights[1:] @ weights[1:]

    weights = optimize.minimize(compute_loss, np.zeros(textures.shape[1])).x.round(1)
    print("CUE_WEIGHTS =", tuple(weights.tolist()))
    print_header("Images", "Count", "Mean score with these weights", "With the committed ones")
    for name, values in zip(classes, cues, strict=True):
        scores = [np.clip(values @ w / spectrum.SATURATION_LOGIT, 0, 1).mean() for w in (weights, spectrum.CUE_WEIGHTS)]
        print_row(name, len(values), *[f"{score:.2f}" for score in scores])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "no noise was found|.* is unchanged")
    run_tables(
        __doc__,
        benchmark_real,
        benchmark_gaussian,
        benchmark_clean,
        benchmark_impulses,
        benchmark_steps,
        benchmark_ablation,
        benchmark_noise_score,
    )
