"""`--pretrained`: a network turns the box, the clicks and the scribbles into logits, which are refined as usual.

The network does not always obey its prompts. `labeling` then corrects the result locally.
"""

from dataclasses import replace

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.errors import InputError, Option
from mrfcli.imaging.filters import find_bounding_box
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import FREE, Click, FrameInputs, SegmentProblem, has_global_prior
from mrfcli.tasks.segment.modes import predictions
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels
from mrfcli.tasks.segment.networks.scores import ClassScores
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT
lazy from mrfcli.tasks.segment.networks.pretrained import load_network

FULL_BOX_FRACTION = 0.95  # of the image; such a box fits the background too, which the network often returns
MAX_OBJECT_FRACTION = 0.5  # of the image; a larger mask may be the background as well
POINTS_PER_LABEL = 3  # sampled from the scribbles


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    """A previous result is corrected without the network."""
    inputs = frame.inputs
    if not config.pretrained or inputs.previous is not None:
        return None
    if frame.nodata.ndim > 2:
        raise InputError(t"{Option('pretrained')} has no 3-D form; omit it for a volume")
    if config.classes or inputs.probabilities is not None or has_global_prior(inputs, config):
        raise InputError(
            t"{Option('pretrained')} cannot be combined with {Option('probabilities')}, {Option('classes')}, "
            t"{Option('shapes')} or {Option('color_prior')}"
        )
    labels = define_mask_labels(frame, config)
    has_object_scribbles = any(labels.by_scribble_id[used_id] == OBJECT for used_id in frame.scribbles.used_ids)
    if not (config.box or config.clicks or has_object_scribbles or inputs.trimap is not None):
        raise InputError(t"{Option('pretrained')} needs {Option('box')}, or a click or a scribble on the object")
    return labels


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    assert config.pretrained
    try:
        network = load_network(config.pretrained)
    except ImportError as error:
        raise InputError(
            t"{Option('pretrained')} needs PyTorch and transformers: pip install 'mrfcli[pretrained]'"
        ) from error
    regions = level.region_labels
    has_box = config.box or (regions > FREE).any()  # a trimap is a box of any shape
    box = find_bounding_box((regions == FREE) | (regions == OBJECT)) if has_box else None
    points = []
    if (seeds := level.scribble_labels) is not None:
        points = _sample_clicks(seeds == OBJECT, OBJECT) + _sample_clicks(seeds == BACKGROUND, BACKGROUND)
    logits = network.predict_logits(level.image.take(range(3), -1, mode="clip"), box, problem.clicks, points)
    if box is not None and not (problem.clicks or points):
        is_full_box = regions[box].size > FULL_BOX_FRACTION * regions.size
        if is_full_box or np.mean(logits > 0) > MAX_OBJECT_FRACTION:
            logits = _select_central_side(logits)
    scores = ClassScores(logits[..., None], "logits", (BACKGROUND, OBJECT), 1, "")
    level = replace(level, scribble_labels=None, fixed_labels=regions)
    model = predictions.build_model(level, problem._replace(probabilities=scores), config)
    return model._replace(stages=("pretrained", *model.stages))


def _select_central_side(logits: Floats) -> Floats:
    """Return `logits` or their negation, so that the object is nearer to the center than its background."""
    rows, columns = (np.linspace(-1, 1, length) ** 2 for length in logits.shape)
    squared_radii = np.add.outer(rows, columns)
    return -logits if np.sum((squared_radii - squared_radii.mean())[logits > 0]) > 0 else logits


def _sample_clicks(mask: Mask, label: int) -> list[Click]:
    """Spread clicks over `mask`: the first is nearest to its centroid, and each next one farthest from the others."""
    pixels = np.argwhere(mask)
    clicks: list[Click] = []
    distances = np.full(len(pixels), np.inf)
    for _ in range(min(POINTS_PER_LABEL, len(pixels))):
        index = distances.argmax() if clicks else np.linalg.norm(pixels - pixels.mean(0), axis=1).argmin()
        clicks.append(Click(tuple(pixels[index].tolist()), label))
        distances = np.minimum(distances, np.linalg.norm(pixels - pixels[index], axis=1))
    return clicks


MODE = Mode(define_labels, build_model)
