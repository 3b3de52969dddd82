"""The interface of a mode, and the steps that several modes share."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Labels, Mask
from mrfcli.errors import Message
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.records import DataTerm
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.networks.scores import ClassScores
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT, assign_roles


class LabelSet(NamedTuple):
    """The fields of `SegmentProblem` that a mode decides."""

    ids: list[int]
    by_scribble_id: Mapping[int, int]  # the label that each scribble id fixes
    is_mask: bool = False
    probabilities: ClassScores | None = None
    previous: Indices | None = None
    is_clustering: bool = False
    background: int = BACKGROUND


class SegmentModel(NamedTuple):
    level: PyramidLevel  # the boundary term: the level that the mode was given, with the mode's weights
    term: DataTerm
    stages: tuple[str, ...] = ()  # reported before the solver's stages


class Mode(NamedTuple):
    """The functions through which `pipeline` and `labeling` use a mode. Only the first two are required."""

    # Returns None if the mode does not apply to these inputs.
    define_labels: Callable[[FrameInputs, SegmentConfig], LabelSet | None]
    # The level and the problem are cropped to the region of interest.
    build_model: Callable[[PyramidLevel, SegmentProblem, SegmentConfig], SegmentModel]
    # In a volume: the voxels that the initial region of interest must contain. The default is all.
    find_roi_mask: Callable[[SegmentProblem], Mask] | None = None
    # In a volume: the voxels whose values set the intensity window. The default is no window.
    find_window_samples: Callable[[SegmentProblem], Mask] | None = None
    # Returns the (L, ...) refined probabilities, given the final labels.
    compute_probabilities: Callable[[SegmentModel, Labels], Floats] | None = None
    # Returns a warning about an implausible result, given the pixel count of each label.
    check_result: Callable[[SegmentProblem, Array], Message | None] | None = None
    # Returns the region outside which the result is `problem.previous`.
    find_changed_region: Callable[[SegmentProblem, Lattice], Region] | None = None


def define_mask_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet:
    """Return the labels BACKGROUND and OBJECT, with each scribble id assigned to one of them."""
    return LabelSet([0, 255], assign_roles(frame.scribbles, frame.region_labels, config), is_mask=True)


def find_object_candidates(problem: SegmentProblem) -> Mask:
    """Return the pixels that the box or the trimap does not exclude from the object, and the scribbled ones."""
    candidates = (problem.region_labels == FREE) | (problem.region_labels == OBJECT)
    return np.asarray(candidates if problem.scribble_labels is None else candidates | (problem.scribble_labels != FREE))
