"""Boxes against OpenCV's grabCut, clicks, correction strokes, and soft edges."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from support import peers
from support.common import measure_time, print_header, print_row, read_image, run_command, run_tables, select_cases
from support.objects import UNSCORED, read_data_sets
lazy import pymatting

import mrfcli

CORRECTION_RADIUS = 4  # in pixels
MAX_CLICKS, MIN_IOU = 20, 0.9


def compare_with_grabcut(sample):
    """Return grabCut's and our percentage of wrong pixels in the box, and the ratio of our time to grabCut's."""
    inside = sample.make_box_mask()
    seeds = np.where(inside, cv2.GC_PR_FGD, cv2.GC_BGD)
    if inside.all():  # grabCut needs some background
        seeds[[0, -1]] = seeds[:, [0, -1]] = cv2.GC_BGD
    peer_result, peer_seconds = measure_time(lambda: peers.run_grabcut(sample.image, seeds), max_runs=1)
    result, seconds = measure_time(lambda: mrfcli.segment(sample.image, box=sample.box) > 0, max_runs=1)
    scored = inside & (sample.truth != UNSCORED)
    return (
        100 * sample.find_errors(peer_result)[scored].mean(),
        100 * sample.find_errors(result)[scored].mean(),
        seconds / peer_seconds,
    )


def benchmark_boxes(data_directory, name_filters):
    print_header("Photos", "Objects", "grabCut, % wrong (worst)", "mrfcli", "Ratio", "Time")
    for name, samples in read_data_sets(data_directory, True, name_filters).items():
        compare_with_grabcut(samples[0])  # starts the libraries
        peer_result, result, times = np.transpose(list(map(compare_with_grabcut, samples)))
        cells = (f"{errors.mean():.1f} ({errors.max():.0f})" for errors in (peer_result, result))
        print_row(
            name, len(samples), *cells, f"{result.mean() / peer_result.mean():.2f}x", f"{geometric_mean(times):.2f}x"
        )


def measure_click_ious(sample):
    """Return the IoU after each click on the deepest error, up to MIN_IOU or MAX_CLICKS."""
    mask, points, ious = np.zeros(sample.truth.shape, bool), {True: [], False: []}, []
    while len(ious) < MAX_CLICKS and max(ious, default=0) < MIN_IOU:
        pixel, is_object = sample.choose_click(mask)
        points[is_object].append(pixel[::-1])
        mask = mrfcli.segment(sample.image, clicks=points[True], background_clicks=points[False]) > 0
        ious.append(sample.compute_iou(mask))
    return ious


def benchmark_clicks(data_directory, name_filters):
    print_header("Photos", "IoU from one click", "Clicks to an IoU of 0.9", "Median", "Not reached in 20")
    data_sets = read_data_sets(data_directory, True, name_filters)
    for name in sorted(data_sets.keys() & {"GrabCut", "Berkeley"}, reverse=True):
        first, last, counts = np.transpose(
            [(ious[0], ious[-1], len(ious)) for ious in map(measure_click_ious, data_sets[name])]
        )
        print_row(
            name,
            f"{first.mean():.2f}",
            f"{counts.mean():.1f}",
            f"{np.median(counts):g}",
            f"{sum(last < MIN_IOU)} of {len(last)}",
        )


def add_correction(sample, mask, scribbles):
    """Return `scribbles` with one more correction stroke, at the center of the largest error component of `mask`."""
    is_object = sample.truth == 255
    components = [ndimage.label(sample.find_errors(mask) & side)[0] for side in (is_object, ~is_object)]
    largest = max(
        (each == np.bincount(each.ravel(), each.ravel() > 0).argmax() for each in components if each.any()), key=np.sum
    )
    depth = ndimage.distance_transform_edt(np.pad(largest, 1))[1:-1, 1:-1]
    center = np.unravel_index(depth.argmax(), depth.shape)
    is_in_disc = np.hypot(*(np.indices(mask.shape) - np.reshape(center, (2, 1, 1)))) <= CORRECTION_RADIUS
    return np.where(largest & is_in_disc, 1 if is_object[center] else 2, scribbles)


def apply_five_corrections(sample):
    """Return the counts of wrong pixels before and after, and of those that the corrections made wrong."""
    mask = mrfcli.segment(sample.image, box=sample.box) > 0
    scribbles = np.zeros(sample.truth.shape, int)
    before = sample.find_errors(mask)
    for _ in range(5):
        if sample.find_errors(mask).any():
            scribbles = add_correction(sample, mask, scribbles)
            mask = mrfcli.segment(sample.image, box=sample.box, scribbles=scribbles, previous=mask) > 0
    return before.sum(), sample.find_errors(mask).sum(), (sample.find_errors(mask) & ~before).sum()


def benchmark_corrections(data_directory, name_filters):
    print_header("Photos", "Error left (worst photo)", "New errors (worst photo)")
    for name, samples in read_data_sets(data_directory, True, name_filters).items():
        before, *after = np.transpose([apply_five_corrections(sample) for sample in samples])
        print_row(name, *(f"{each.sum() / before.sum():.2f} ({(each / before).max():.2f})" for each in after))


def benchmark_edges(data_directory, name_filters):
    """Held-out objects on other photos, under a blurred mask. A trimap gives the hard mask."""
    samples = read_data_sets(data_directory, True, name_filters)["GrabCut"]
    print_header("Blur, in pixels", "Alpha error on the edge, hard", "Soft (worst photo)")
    with tempfile.TemporaryDirectory() as directory:
        files = {name: Path(directory) / f"{name}.png" for name in ("image", "trimap", "cutout")}
        for sigma in (1, 2, 4):
            errors = []
            for sample, background_index in zip(samples, np.roll(range(len(samples)), 1), strict=True):
                alpha = ndimage.gaussian_filter((sample.truth == 255) * 1.0, sigma)
                nearest = ndimage.distance_transform_edt(
                    ~ndimage.binary_erosion(sample.truth == 255, iterations=2), return_indices=True
                )[1]
                background = cv2.resize(samples[background_index].image, alpha.shape[::-1])
                blend = background + alpha[..., None] * (sample.image[*nearest] - background.astype(float))
                Image.fromarray(blend.round().astype(np.uint8)).save(files["image"])
                Image.fromarray(np.select([alpha > 0.9, alpha > 0.1], [255, 128]).astype(np.uint8)).save(
                    files["trimap"]
                )
                hard = run_command("segment", **files)[1] > 0
                on_edge = abs(alpha - 0.5) < 0.48
                errors.append(
                    [
                        abs(each - alpha)[on_edge].mean()
                        for each in (hard, read_image(files["cutout"], None)[..., 3] / 255)
                    ]
                )
            hard, soft = np.transpose(errors)
            print_row(sigma, f"{hard.mean():.3f}", f"{soft.mean():.3f} ({soft.max():.2f})")
        print_header("Megapixels", "Hard cut-out", "Soft")
        for width in (640, 4000):
            Image.fromarray(cv2.resize(samples[2].image, (width, width * 3 // 4))).save(files["image"])
            box = [
                f"{100 * coordinate / side:.0f}%"
                for coordinate, side in zip(samples[2].box, samples[2].truth.shape[::-1] * 2, strict=True)
            ]
            options = {"image": files["image"], "cutout": files["cutout"], "box": box}
            times = (
                measure_time(
                    lambda soft_options=options | {"soft_edge": soft}: run_command("segment", **soft_options), 6
                )[1]
                for soft in (False, True)
            )
            print_row(f"{0.75 * width**2 / 1e6:.1f}", *(f"{seconds:.2f} s" for seconds in times))


def benchmark_matting(data_directory, name_filters):
    """Alpha in the unknown region of a trimap, against pymatting's closed form. Our time includes the cut."""
    results = []
    for directory in select_cases(sorted((data_directory / "matting").iterdir()), name_filters):
        image = read_image(directory / "image.png")
        trimap, expected = (read_image(directory / f"{name}.png", "L") for name in ("trimap", "alpha"))
        methods = (
            partial(pymatting.estimate_alpha_cf, image / 255, trimap / 255),
            lambda image=image, trimap=trimap: mrfcli.run_segment(image, trimap=trimap).cutout[..., 3] / 255,
        )
        runs = [measure_time(method, max_runs=1 if results else 3) for method in methods]
        results.append([(abs(alpha - expected / 255)[trimap == 128].mean(), seconds) for alpha, seconds in runs])
    (peer_errors, errors), (peer_seconds, seconds) = np.transpose(results)
    print_header("Closed form's error", "mrfcli", "Ratio (worst)", "Speed-up (worst)")
    ratio = f"{errors.mean() / peer_errors.mean():.2f}x ({max(errors / peer_errors):.2f}x)"
    speedup = f"{geometric_mean(peer_seconds / seconds):.1f}x ({min(peer_seconds / seconds):.1f}x)"
    print_row(f"{peer_errors.mean():.4f}", f"{errors.mean():.4f}", ratio, speedup)


if __name__ == "__main__":
    run_tables(__doc__, benchmark_boxes, benchmark_clicks, benchmark_corrections, benchmark_edges, benchmark_matting)
