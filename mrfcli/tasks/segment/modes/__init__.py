"""The modes of `segment`: one module per kind of input, each of which exports a `Mode`."""

from collections.abc import Mapping, Sequence

import numpy as np

from mrfcli.arrays import Indices
from mrfcli.errors import InputError, Option, join_text
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import CONSTRAINT_OPTIONS, FREE, Click, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes import (
    box,
    classes,
    clicks,
    correction,
    predictions,
    pretrained,
    prior_only,
    rough_mask,
    scribbles,
    trimap,
)
from mrfcli.tasks.segment.scribble_roles import record_roles

# In order of precedence. The first mode that applies builds the data term; the other inputs only fix labels.
MODES = {
    "pretrained": pretrained.MODE,
    "classes": classes.MODE,
    "correction": correction.MODE,
    "rough_mask": rough_mask.MODE,
    "probabilities": predictions.MODE,
    "trimap": trimap.MODE,
    "box": box.MODE,
    "scribbles": scribbles.MODE,
    "clicks": clicks.MODE,
    "prior_only": prior_only.MODE,
}


def define_problem(frame: FrameInputs, config: SegmentConfig) -> SegmentProblem:
    """Return the problem of the first mode that applies to `frame`."""
    for name, mode in MODES.items():
        if (labels := mode.define_labels(frame, config)) is not None:
            records_roles = labels.is_mask and frame.scribbles.has_color_ids
            return SegmentProblem(
                name,
                labels.ids,
                labels.is_mask,
                frame.region_labels,
                _make_scribble_labels(frame, labels.by_scribble_id, frame.clicks if config.is_constrained else ()),
                labels.probabilities,
                _constrain_previous(labels.previous, frame) if name == "correction" else labels.previous,
                record_roles(frame.scribbles, labels.by_scribble_id) if records_roles else (),
                labels.is_clustering,
                frame.clicks,
                labels.background,
                frame.nodata.shape,
            )
    if frame.scribbles.used_ids:
        raise InputError(t"the scribbles have only one color; mark the background in another, or add {Option('box')}")
    if config.color_prior:
        raise InputError(t"{Option('color_prior', 'mixtures')} needs {CONSTRAINT_OPTIONS}")
    keys = ("box", "clicks", "scribbles", "trimap", "probabilities", "previous", "classes", "shapes", "color_prior")
    raise InputError(t"specify what to segment with one of {join_text(', ', [t'{Option(key)}' for key in keys])}")


def _constrain_previous(previous: Indices | None, frame: FrameInputs) -> Indices | None:
    if previous is not None and frame.region_labels.max() >= 0:
        np.copyto(previous, frame.region_labels, where=frame.region_labels >= 0)
    return previous


def _make_scribble_labels(
    frame: FrameInputs, by_scribble_id: Mapping[int, int], clicks: Sequence[Click]
) -> Indices | None:
    """`clicks` fix labels too. A global constraint needs that, since no local correction could satisfy it."""
    if frame.scribbles.ids is None and not clicks:
        return None
    labels = np.full(frame.nodata.shape, FREE, np.int16)
    if frame.scribbles.ids is not None:
        lookup = np.full(max(by_scribble_id) + 1, FREE, np.int16)
        lookup[list(by_scribble_id)] = list(by_scribble_id.values())
        labels[frame.scribble_pixels] = lookup.take(frame.scribbles.ids[frame.scribble_pixels].astype(np.intp))
    for pixel, label in clicks:
        labels[pixel] = label
    return labels
