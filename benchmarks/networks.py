"""Refining a network's output: against its argmax, pydensecrf2 and SAM 2. `--cache` keeps the slow steps' results."""

import hashlib
import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import cv2
import numpy as np
import yaml
from scipy import ndimage
from scipy.special import softmax
from support import peers
from support.common import measure_time, parse_arguments, print_header, print_row, read_image, select_cases
from support.objects import UNSCORED, read_data_sets
lazy import torch
lazy from transformers import Sam2Model, Sam2Processor

import mrfcli
from mrfcli import InputError
from mrfcli.assumptions import collect_assumptions
from mrfcli.imaging.raster import as_raster
from mrfcli.interfaces.pydensecrf import densecrf
from mrfcli.tasks.segment.config import PredictionFormatConfig
from mrfcli.tasks.segment.networks.parsing import parse_scores
lazy from mrfcli.tasks.segment.networks.pretrained import PromptableNetwork

DENSE_CRF_SETTING = (4, 67, 3)  # the bilateral weight, spatial sigma and color sigma
VOID = 255
MODEL_NAME = "facebook/sam2.1-hiera-tiny"
BOUNDARY_WIDTH = 3
MAX_CLICKS, TARGET_IOU = 20, 0.9
SEGMENT = "mrfcli.tasks.segment"
ABLATIONS = {  # the options, and the constant to replace
    "Nothing": ({}, None),
    "Freezing of confident pixels": ({"dense": {"confident_margin": 1000}}, None),
    "`appearance`": ({"dense": {"appearance": 0}}, None),
    "`agreement`": ({"dense": {"agreement": 0}}, None),
    "`doubt`": ({"dense": {"doubt": 0}}, None),
    "`local`": ({"dense": {"local": 0}}, None),
    "Gamma on the colors": ({}, (f"{SEGMENT}.networks.dense_crf.GAMMA", 1)),
    "Gain on the chroma": ({}, (f"{SEGMENT}.networks.dense_crf.CHROMA_GAIN", 1)),
    "Fading of the dense CRF": ({}, (f"{SEGMENT}.modes.predictions.DENSE_CRF_UNCERTAINTIES", (-1, 0))),
}


def list_examples(args, parent="networks-test"):
    return {
        path.name: sorted(path.iterdir()) for path in select_cases(sorted((args.data / parent).iterdir()), args.only)
    }


def read_example(directory):
    """Return the image, the logits, and the probabilities at the image's size."""
    image, logits = read_image(directory / "image.jpg"), np.load(directory / "logits.npy")
    return image, logits, softmax([cv2.resize(plane.astype(np.float32), image.shape[1::-1]) for plane in logits], 0)


def refine_example(directory, **options):
    return mrfcli.segment(
        read_image(directory / "image.jpg"), probabilities=np.load(directory / "logits.npy"), **options
    )


def format_mean_iou(results, directories):
    """Average over the classes in the ground truth."""
    truths = [read_image(directory / "truth.png", None) for directory in directories]
    predicted, expected = (np.concatenate(maps, None) for maps in (results, truths))
    predicted, expected = predicted[expected != VOID], expected[expected != VOID]
    ious = [
        ((predicted == each) & (expected == each)).sum() / ((predicted == each) | (expected == each)).sum()
        for each in np.unique(expected)
    ]
    return f"{100 * np.mean(ious):.1f}"


def format_ratios(ratios):
    return f"{geometric_mean(ratios):.2f}x ({max(ratios):.2f}x)"


def load_tuned_config(args, name):
    config_path = args.cache / f"{name}.yaml"
    if not config_path.exists():
        files = {"image": "image.jpg", "probabilities": "logits.npy", "truth": "truth.png"}
        jobs = [
            {"command": "segment"} | {key: str(directory.resolve() / file) for key, file in files.items()}
            for directory in list_examples(args, "networks")[name]
        ]
        (args.cache / "jobs.yaml").write_text(json.dumps({"jobs": jobs}))
        line = f"-m mrfcli tune jobs.yaml -o {config_path.name} --quiet {args.tune_options}"
        subprocess.run([sys.executable, *line.split()], cwd=args.cache, check=True)
    return yaml.safe_load(config_path.read_text())


def benchmark_classes(args):
    print_header("Data set", "Images", "argmax", "pydensecrf2", "mrfcli", "After `tune`", "Time (worst)")
    for name, directories in list_examples(args).items():
        config = load_tuned_config(args, name)
        rows, ratios = [], []
        for directory in directories:
            image, logits, probabilities = read_example(directory)
            run_peer = partial(peers.run_dense_crf, image, probabilities, *DENSE_CRF_SETTING)
            peer_labels, peer_seconds = measure_time(run_peer, max_runs=1)
            tuned_labels = mrfcli.segment(image, probabilities=logits, **config)
            labels, seconds = measure_time(partial(mrfcli.segment, image, probabilities=logits), max_runs=1)
            rows.append((probabilities.argmax(0), peer_labels, labels, tuned_labels))
            ratios.append(seconds / peer_seconds)
        scores = (format_mean_iou(results, directories) for results in zip(*rows, strict=True))
        print_row(name, len(directories), *scores, format_ratios(ratios))


def benchmark_interface(args):
    print_header("Data set", "Equal labels, worst image", "Time (worst)")
    for name, directories in list_examples(args, "networks").items():
        agreements, ratios = [], []
        for image, _, probabilities in map(read_example, directories):
            run = partial(peers.run_dense_crf, image, probabilities, *DENSE_CRF_SETTING)
            expected, peer_seconds = measure_time(run, max_runs=1)
            with patch.object(peers, "densecrf", densecrf):
                actual, seconds = measure_time(run, time_budget=60, max_runs=1 if ratios else 3)
            agreements.append(np.mean(actual == expected))
            ratios.append(seconds / peer_seconds)
        print_row(name, f"{min(agreements):.3%}", format_ratios(ratios))


@cache
def load_sam():
    return Sam2Model.from_pretrained(MODEL_NAME), Sam2Processor.from_pretrained(MODEL_NAME)


def load_embedding(args, image):
    path = args.cache / f"{hashlib.sha256(image.tobytes()).hexdigest()}.pt"
    if not path.exists():
        model, processor = load_sam()
        with torch.no_grad():
            torch.save(model.get_image_embeddings(processor(images=image, return_tensors="pt")["pixel_values"]), path)
    return torch.load(path)


def run_sam(args, image, box=None, clicks=(), background_clicks=()):
    """Return SAM's 256 x 256 logits. For one click, they are the best scored of its three proposals."""
    model, processor = load_sam()
    points, labels = [*clicks, *background_clicks], [1] * len(clicks) + [0] * len(background_clicks)
    prompts = {"input_boxes": [[list(box)]]} if box else {"input_points": [[points]], "input_labels": [[labels]]}
    inputs = processor(original_sizes=[list(image.shape[:2])], return_tensors="pt", **prompts)
    with torch.no_grad():
        output = model(
            image_embeddings=load_embedding(args, image),
            multimask_output=len(points) == 1,
            **{key: inputs[key] for key in prompts},
        )
    return output.pred_masks[0, 0, output.iou_scores.argmax()].numpy()


def run_pretrained(args, image, **prompts):
    with patch.object(PromptableNetwork, "compute_embedding", lambda _, image: load_embedding(args, image)):
        return mrfcli.segment(image, pretrained=MODEL_NAME, **prompts) > 0


def threshold_logits(logits, sample):
    return cv2.resize(logits, sample.truth.shape[::-1]) > 0


def refine_logits(logits, sample, **options):
    return mrfcli.segment(sample.image, probabilities=logits, network={"padding": "none"}, **options) > 0


def read_objects(args, step=1):
    data_sets = read_data_sets(args.data, is_held_out=True, name_filters=args.only)
    return {name: samples[::step] for name, samples in data_sets.items() if name != "Horses"}


def score_masks(masks, samples):
    """Return the box error and the boundary IoU (Cheng et al., 2021) of each mask."""
    offsets = np.arange(-BOUNDARY_WIDTH, BOUNDARY_WIDTH + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= BOUNDARY_WIDTH
    scores = []
    for mask, sample in zip(masks, samples, strict=True):
        pair = mask & (sample.truth != UNSCORED), sample.truth == 255
        actual, expected = (each & ~ndimage.binary_erosion(each, disc) for each in pair)
        scores.append((sample.compute_box_error(mask), (actual & expected).sum() / (actual | expected).sum()))
    return np.transpose(scores)


def benchmark_boxes(args):
    print_header("Data set", "Objects", "Method", "Box error", "Against SAM", "Largest rise", "Boundary IoU")
    for name, samples in read_objects(args).items():
        logits = [run_sam(args, sample.image, sample.box) for sample in samples]
        methods = {
            "SAM": map(threshold_logits, logits, samples, strict=True),
            "`--probabilities`": map(refine_logits, logits, samples, strict=True),
            "`--pretrained`": (run_pretrained(args, sample.image, box=sample.box) for sample in samples),
        }
        scores = {method: score_masks(masks, samples) for method, masks in methods.items()}
        for method, (errors, ious) in scores.items():
            ratio, rise = errors.mean() / scores["SAM"][0].mean(), max(errors - scores["SAM"][0])
            cells = f"{errors.mean():.2f}%", f"{ratio:.2f}x", f"{rise:.1f}", f"{ious.mean():.3f}"
            print_row(name, len(samples), method, *cells)


def count_clicks(segment, sample):
    prompts = {"clicks": [], "background_clicks": []}
    mask = np.zeros(sample.truth.shape, bool)
    for count in range(MAX_CLICKS):
        if sample.compute_iou(mask) >= TARGET_IOU:
            return count
        pixel, is_object = sample.choose_click(mask)
        prompts["clicks" if is_object else "background_clicks"].append(list(pixel[::-1]))
        mask = segment(sample, **prompts)
    return MAX_CLICKS


def benchmark_clicks(args):
    def segment_by_sam(sample, **prompts):
        return threshold_logits(run_sam(args, sample.image, **prompts), sample)

    def segment_by_mrfcli(sample, **prompts):
        return run_pretrained(args, sample.image, **prompts)

    print_header("Data set", "Objects", "SAM (worst)", "`--pretrained` (worst)")
    for name, samples in read_objects(args, step=2).items():
        counts = [
            [count_clicks(method, sample) for sample in samples] for method in (segment_by_sam, segment_by_mrfcli)
        ]
        print_row(name, len(samples), *(f"{np.mean(each):.2f} ({max(each)})" for each in counts))


def benchmark_ablation(args):
    examples = list_examples(args)
    samples = [sample for group in read_objects(args, step=4).values() for sample in group]
    logits = [run_sam(args, sample.image, sample.box) for sample in samples]
    print_header("Without", *examples, "SAM's logits: boundary IoU")
    for step, (options, constant) in ABLATIONS.items():
        with patch(*constant) if constant else nullcontext():
            ious = [
                format_mean_iou([refine_example(each, **options) for each in group], group)
                for group in examples.values()
            ]
            masks = map(partial(refine_logits, **options), logits, samples, strict=True)
            print_row(step, *ious, f"{score_masks(masks, samples)[1].mean():.3f}")


OUTCOMES = ("right", "rejected", "wrong")


def make_square_logits(logits, image_shape, side, padding):
    """Resize (L, H, W) `logits` to a square. Label 0 fills the padding."""
    height, width = (side if padding == "none" else round(side * length / max(image_shape)) for length in image_shape)
    top, left = ((side - length) // 2 if padding == "center" else 0 for length in (height, width))
    square = np.full((len(logits), side, side), -6, np.float32)
    square[0] = 6
    square[:, top : top + height, left : left + width] = [cv2.resize(plane, (width, height)) for plane in logits]
    return square


def infer_padding(logits, image):
    """Return the inferred padding, "rejected", or None if `image` is so nearly square that there is no choice."""
    try:
        with collect_assumptions() as assumptions:
            parse_scores(logits, as_raster("image", image), PredictionFormatConfig(labels_axis="first"))
    except InputError:
        return "rejected"
    return next((each.value for each in assumptions if each.key == "network.padding"), None)


def benchmark_padding(args):
    """Infer the padding of square score maps that are squeezed, padded at the end, or padded on both sides."""
    print_header("Data", "Map", *OUTCOMES)
    for name, side in (("objects", 128), ("networks-test", 40)):
        counts = Counter()
        for directory in select_cases(sorted((args.data / name).glob("*/*/")), args.only):
            image = read_image(directory / "image.jpg")
            if name == "objects":
                mask = np.atleast_3d(read_image(directory / "truth.png"))[..., 0] == 255
                logits = 12 * np.float32([~mask, mask]) - 6
            else:
                logits = np.load(directory / "logits.npy").astype(np.float32)
            for padding in ("none", "end", "center"):
                if actual := infer_padding(make_square_logits(logits, image.shape[:2], side, padding), image):
                    outcome = "right" if actual == padding else "rejected" if actual == "rejected" else "wrong"
                    counts["squeezed" if padding == "none" else "padded", outcome] += 1
        for kind in ("squeezed", "padded"):
            print_row(name, kind, *(counts[kind, outcome] for outcome in OUTCOMES))


if __name__ == "__main__":
    functions = (
        benchmark_classes,
        benchmark_interface,
        benchmark_boxes,
        benchmark_clicks,
        benchmark_ablation,
        benchmark_padding,
    )
    tables = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    arguments = parse_arguments(
        __doc__,
        tables={"nargs": "+", "choices": tables, "default": list(tables)},
        cache={"type": Path, "required": True, "help": "a directory for SAM's embeddings and the tuned configs"},
        **{"tune-options": {"default": "", "help": "passed to mrfcli tune"}},
    )
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for table in arguments.tables:
        tables[table](arguments)
