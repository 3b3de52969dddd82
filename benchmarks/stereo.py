"""`stereo` against OpenCV's SGBM. Times run from arrays to arrays."""

import json
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
from scipy import ndimage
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
from mrfcli.formats.images.disparity import read_disparity

# Parameters were chosen on these scenes.
TUNING_SCENES = (
    *("tsukuba", "teddy", "art", "baby1", "lampshade1", "adirondack", "motorcycle", "piano", "pipes"),
    *("eth3d-delivery_area", "eth3d-forest"),
    *(f"kitti2012-000{number}" for number in ("000", "020", "060", "100", "140", "180")),
)
DATA_SETS = {"Middlebury": 1.0, "ETH3D": 1.0, "KITTI": 3.0}  # and the error from which a pixel is bad
# Steps with no config key, and a replacement that disables each.
INTERNAL_STEPS = [
    ("the coarse prior", "coarse_level.PRIOR_NOISE_THRESHOLD", np.inf),
    ("sparse matches as candidates", "coarse_level.insert_sparse_matches", lambda *_: None),
    ("speckle removal", "level.remove_speckles", lambda disparity, valid, size: valid),
]


def get_data_set(directory):
    return next((name for name in DATA_SETS if directory.name.startswith(name.lower())), "Middlebury")


def list_scenes(data_directory, name_filters):
    return [
        directory
        for directory in select_cases(sorted((data_directory / "stereo").iterdir()), name_filters)
        if directory.name != "aloe-full"
    ]


def find_bad_pixels(directory, disparity):
    """Return whether each pixel with ground truth is bad, and the mask of those pixels."""
    truth = read_disparity(
        next(directory.glob("disp.*")), json.loads((directory / "meta.json").read_text())["gt_scale"]
    )
    known = np.isfinite(truth)
    return ~(abs(disparity[known] - truth[known]) <= DATA_SETS[get_data_set(directory)]), known


def read_views(directory, mode=None):
    return [read_image(directory / f"{side}.png", mode) for side in ("left", "right")]


def score_mrfcli(directory, **options):
    views = read_views(directory)
    outputs, seconds = measure_time(lambda: mrfcli.run_stereo(*views, **options), max_runs=1)
    return 100 * find_bad_pixels(directory, outputs.array)[0].mean(), seconds


def score_sgbm(directory):
    left, right = read_views(directory, "RGB")
    max_disparity = json.loads((directory / "meta.json").read_text())["max_disparity"]
    disparity, seconds = measure_time(lambda: peers.run_sgbm(left, right, max_disparity), 0.2, 3)
    return 100 * find_bad_pixels(directory, disparity)[0].mean(), seconds


def benchmark_presets(data_directory, name_filters):
    presets = ["fast", "default", "best"]
    directories = list_scenes(data_directory, name_filters)
    for preset in presets[:2]:  # loads the kernels
        score_mrfcli(directories[0], preset=preset)
    results = {
        directory: [score_sgbm(directory), *(score_mrfcli(directory, preset=preset) for preset in presets)]
        for directory in directories
    }
    print_header(
        "Data set",
        "Scenes",
        "Pairs",
        "SGBM's bad pixels",
        *[f"`{preset}`: errors (worst pair), time" for preset in presets],
    )
    groups = [
        ((name,), (label, (tuned,))) for name in DATA_SETS for label, tuned in (("tuning", True), ("held out", False))
    ]
    for names, (label, tuned) in [*groups, (DATA_SETS, ("held out", (False,))), (DATA_SETS, ("all", (True, False)))]:
        scenes = [
            directory
            for directory in directories
            if get_data_set(directory) in names and directory.name.startswith(TUNING_SCENES) in tuned
        ]
        if scenes:
            bad, seconds = np.array([results[directory] for directory in scenes]).T
            cells = [
                f"{errors.mean() / bad[0].mean():.2f}x ({max(errors / bad[0]):.2f}x), "
                f"{geometric_mean(times / seconds[0]):.2g}x"
                for errors, times in zip(bad[1:], seconds[1:], strict=True)
            ]
            print_row(names[0] if len(names) == 1 else "**All**", label, len(scenes), f"{bad[0].mean():.1f}%", *cells)


def benchmark_real_time(data_directory, name_filters):
    """`fast` on gray KITTI pairs with 128 disparities: its time against mode 3WAY, and its errors against mode HH."""
    print_header("Scenes", "Pairs", "3WAY", "`fast`", "Time (worst pair)", "Errors (worst pair)")

    def measure_pair(directory):
        views = read_views(directory, "L")
        peer_seconds = measure_time(lambda: peers.run_sgbm_3way(*views))[1]
        outputs, seconds = measure_time(lambda: mrfcli.run_stereo(*views, preset="fast", disparities=(0, 127)))
        return (
            peer_seconds,
            seconds,
            100 * find_bad_pixels(directory, outputs.array)[0].mean(),
            score_sgbm(directory)[0],
        )

    directories = [scene for scene in list_scenes(data_directory, name_filters) if get_data_set(scene) == "KITTI"]
    measure_pair(directories[0])  # loads the kernels
    for label, tuned in (("tuning", True), ("held out", False)):
        if scenes := [scene for scene in directories if scene.name.startswith(TUNING_SCENES) == tuned]:
            peer_times, times, errors, peer_errors = np.array(list(map(measure_pair, scenes))).T
            print_row(
                label,
                len(scenes),
                *(f"{1000 * geometric_mean(values):.0f} ms" for values in (peer_times, times)),
                f"{geometric_mean(times / peer_times):.2f}x ({max(times / peer_times):.2f}x)",
                f"{errors.mean() / peer_errors.mean():.2f}x ({max(errors / peer_errors):.2f}x)",
            )


def benchmark_planes(*_):
    """The mean error on a textured plane with noise of sigma 1, over ten fractional disparities."""
    presets = ["fast", "default", "best"]
    print_header("Texture", *(f"`{preset}` (worst disparity)" for preset in presets))

    def measure_error(texture, disparity, preset):
        views = np.stack([texture, ndimage.shift(texture, (0, -disparity))])[:, :120, 50:300]
        actual = mrfcli.stereo(*add_gaussian_noise(views, 1, 0), preset=preset)
        return abs(actual[10:-10, 30:-10] - disparity).mean()

    for name in ("gravel", "grass", "brick"):
        texture = ndimage.gaussian_filter(getattr(data, name)()[:130] * 1.0, 0.7)
        errors = [[measure_error(texture, 5 + step / 10, preset) for step in range(10)] for preset in presets]
        print_row(name, *(f"{np.mean(values):.3f} ({max(values):.3f})" for values in errors))


def benchmark_steps(data_directory, name_filters):
    """The bad pixels of the default without each step, and how well the confidence sorts them."""
    directories = list_scenes(data_directory, name_filters)
    print_header("Bad pixels", *DATA_SETS)

    def print_means(name, compute_score):
        scenes = ([scene for scene in directories if get_data_set(scene) == data_set] for data_set in DATA_SETS)
        print_row(name, *(f"{np.mean(list(map(compute_score, group))):.2f}%" for group in scenes))

    def print_ablation(name, **options):
        print_means(f"Without {name}", lambda directory: score_mrfcli(directory, **options)[0])

    def score_confident_half(directory):
        outputs = mrfcli.run_stereo(*read_views(directory))
        bad, known = find_bad_pixels(directory, outputs.array)
        return 100 * bad[np.argsort(-outputs.confidence[known], kind="stable")[: len(bad) // 2]].mean()

    print_means("The default", lambda directory: score_mrfcli(directory)[0])
    for key in ("left_right", "plane_fusions", "median", "subpixel"):
        print_ablation(f"`refine.{key}`", refine={key: 0})
    for key in ("gathering", "align"):
        print_ablation(f"`{key}`", **{key: 0})
    for name, target, value in INTERNAL_STEPS:
        with patch(f"mrfcli.tasks.stereo.{target}", value):
            print_ablation(name)
    print_means("The default's more confident half", score_confident_half)


if __name__ == "__main__":
    run_tables(__doc__, benchmark_presets, benchmark_real_time, benchmark_planes, benchmark_steps)
