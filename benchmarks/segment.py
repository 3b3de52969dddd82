"""`segment` from trimaps and scribbles against OpenCV's grabCut, and what each prior adds. Times include files."""

from functools import partial
from statistics import geometric_mean
from unittest import mock

import cv2
import numpy as np
from support import objects, peers, strokes
from support.common import measure_time, print_header, print_row, read_image, run_command, run_tables, select_cases

import mrfcli
from mrfcli.tasks.segment.modes import scribbles


def split_data_set(items):
    """Parameters were chosen on every other image, starting with the first."""
    return {"tuning": items[::2], "held out": items[1::2]}


def make_case(directory, annotation):
    """Return our options, OpenCV's seeds, and the function that scores a mask."""
    image = next(directory.glob("image.*"))
    truth = read_image(directory / "truth.png", "L")
    scored = truth != 128
    options = {"image": image, annotation: directory / f"{annotation}.png"}
    if annotation == "scribbles":
        seeds = np.array([cv2.GC_PR_BGD, cv2.GC_FGD, cv2.GC_BGD])[read_image(options[annotation], None)]
        return options, seeds, lambda mask: (mask & (truth == 255)).sum() / ((mask & scored) | (truth == 255)).sum()
    if annotation == "box":
        options[annotation] = left, top, right, bottom = tuple(map(int, (directory / "box.txt").read_text().split()))
        seeds = np.full(truth.shape, cv2.GC_BGD)
        seeds[top : bottom + 1, left : right + 1] = cv2.GC_PR_FGD
    else:
        trimap = read_image(options[annotation], "L")
        seeds = np.select([trimap == 255, trimap == 128], [cv2.GC_FGD, cv2.GC_PR_FGD], cv2.GC_BGD)
    scored &= seeds == cv2.GC_PR_FGD
    if (seeds == cv2.GC_PR_FGD).all():  # grabCut needs some background
        seeds[[0, -1]] = seeds[:, [0, -1]] = cv2.GC_BGD
    return options, seeds, lambda mask: 100 * (mask != (truth == 255))[scored].mean()


def run_mrfcli(options, **extra_options):
    report, labels = run_command("segment", **options, **extra_options)
    return np.isin(labels, (1, 255)), report["seconds"]


MEASURES = {"box": "% wrong in the box", "trimap": "% wrong in the band", "scribbles": "intersection over union"}


def benchmark_annotations(data_directory, name_filters):
    print_header("Hint", "Images", "grabCut", "mrfcli", "Time against grabCut's")
    for annotation in ("trimap", "scribbles"):
        for name, directories in split_data_set(
            select_cases(sorted((data_directory / "segment").iterdir()), name_filters)
        ).items():
            results = []
            for options, seeds, score in (make_case(directory, annotation) for directory in directories):
                peer = measure_time(partial(peers.run_grabcut, read_image(options["image"]), seeds), 1, 1)
                results.append([(score(mask), seconds) for mask, seconds in (peer, run_mrfcli(options))])
            scores, seconds = np.transpose(results)
            cells = [
                f"{each.mean():.2f} ({each.max() if annotation == 'trimap' else each.min():.2f})" for each in scores
            ]
            print_row(
                f"{annotation}: {MEASURES[annotation]}", name, *cells, f"{geometric_mean(seconds[1] / seconds[0]):.2f}x"
            )


def benchmark_priors(data_directory, name_filters):
    flags = ["superpixels", "connected", "tight"]
    print_header("Hint", "Plain", *[f"`--{flag}`" for flag in flags])
    for annotation, measure in MEASURES.items():
        variants = [{}, *({flag: True} for flag in flags if flag != "tight" or annotation == "box")]
        cases = [
            make_case(directory, annotation)
            for directory in select_cases(sorted((data_directory / "segment").iterdir()), name_filters)
        ]
        results = [
            [
                (score(mask), seconds)
                for mask, seconds in (run_mrfcli(options, **extra_options) for extra_options in variants)
            ]
            for options, _, score in cases
        ]
        scores, seconds = np.transpose(results)
        slowdowns = [geometric_mean(each / seconds[0]) for each in seconds]
        cells = (f"{mean:.3g}, {ratio:.1f}x the time" for mean, ratio in zip(scores.mean(1), slowdowns, strict=True))
        print_row(f"{annotation}: {measure}", *cells)


MODULE_PREFIX = "mrfcli.tasks.segment."
STEPS = {  # by input: each step's name, and the attribute and the value that switch it off
    "box": [("Thin structures", "data_terms.thin_structures.MIN_LENGTH_BLOCKS", 10**6)],
    "click": [("Star convexity", "modes.clicks.StarConstraint", lambda *_: None)],
    "scribbles": [
        ("Star convexity", "modes.scribbles.StarConstraint", lambda *_: None),
        ("Unseeded components train no colors", "modes.scribbles._remove_unseeded_components", lambda *args: args[-1]),
        ("Color costs along paths", "modes.scribbles.IMAGE_METRIC", scribbles.IMAGE_METRIC._replace(node_cost=0)),
        (
            "Color transitions along paths",
            "modes.scribbles.IMAGE_METRIC",
            scribbles.IMAGE_METRIC._replace(transition_cost=0),
        ),
        ("Extra weight of scribbled colors", "data_terms.unary_costs.SCRIBBLE_SAMPLE_WEIGHT", 0),
    ],
    "scan": [
        ("Each label's own evidence", "modes.scribbles.BARRIER_WEIGHT", 0),
        ("Intensity window", "features.MAX_WINDOW_GAIN", 1),
        ("Color costs along paths", "modes.scribbles.VOLUME_METRIC", scribbles.VOLUME_METRIC._replace(node_cost=0)),
    ],
}


def benchmark_steps(data_directory, name_filters):
    """What each heuristic step adds. Boxes use every fourth held-out object, and clicks every other Berkeley one."""
    data_sets = objects.read_data_sets(data_directory, True, name_filters)
    boxed = [sample for samples in data_sets.values() for sample in samples][::4]
    clicked = [
        (sample, sample.choose_click(np.zeros(sample.truth.shape, bool))[0][::-1])
        for sample in data_sets["Berkeley"][::2]
    ]
    cases = [make_case(directory, "scribbles") for directory in sorted((data_directory / "segment").iterdir())]
    scans = [scan for scan in strokes.list_scans(data_directory, True) if scan.name == "four organs"]
    measures = {
        "box": (
            "% wrong",
            lambda: [sample.compute_box_error(mrfcli.segment(sample.image, box=sample.box) > 0) for sample in boxed],
        ),
        "click": (
            "IoU",
            lambda: [sample.compute_iou(mrfcli.segment(sample.image, clicks=[point]) > 0) for sample, point in clicked],
        ),
        "scribbles": ("IoU", lambda: [score(run_mrfcli(options)[0]) for options, _, score in cases]),
        "scan": ("Dice", lambda: [scan.compute_dices(scan.segment(scribbles=scan.seeds)).mean() for scan in scans]),
    }
    print_header("Input", "Step", "Measure", "With", "Without")
    for name, (unit, measure) in measures.items():
        default = np.mean(measure())
        for step, attribute, value in STEPS[name]:
            with mock.patch(MODULE_PREFIX + attribute, value):
                print_row(name, step, unit, f"{default:.3g}", f"{np.mean(measure()):.3g}")


if __name__ == "__main__":
    run_tables(__doc__, benchmark_annotations, benchmark_priors, benchmark_steps)
