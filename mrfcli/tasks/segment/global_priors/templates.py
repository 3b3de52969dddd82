"""Shape templates in all poses (mirroring, scale and rotation), and their hierarchical clustering."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from mrfcli.arrays import Indices, Mask
from mrfcli.errors import InputError, Option
from mrfcli.imaging.filters import find_bounding_box
from mrfcli.imaging.resampling import resize_nearest
from mrfcli.runtime import clock
from mrfcli.tasks.segment.config import TemplateConfig

MAX_TEMPLATES = 5000  # masks times poses
THUMBNAIL_SHAPE = (32, 32)  # clustering compares masks at this resolution


class Template(NamedTuple):
    name: str
    mirrored: bool
    scale: float
    rotation: float
    mask: Mask  # cropped to its bounding box
    corner: tuple[int, int]  # the origin of that crop in the transformed image

    @property
    def center(self) -> tuple[int, int]:
        return self.mask.shape[0] // 2, self.mask.shape[1] // 2


def generate_templates(
    masks: Mapping[str, Mask], config: TemplateConfig, shape: Sequence[int]
) -> tuple[list[Template], int]:
    """Return each of `masks` in each pose that fits an image of `shape`, and the number that were skipped."""
    mirrorings = (False, True) if config.mirror else (False,)
    poses = list(product(mirrorings, dict.fromkeys(config.scales), dict.fromkeys(config.rotations)))
    if not 0 < len(masks) * len(poses) <= MAX_TEMPLATES:
        raise InputError(f"there are {len(masks)} templates in {len(poses)} poses; give 1 to {MAX_TEMPLATES} in all")
    templates = []
    for name, mask in masks.items():
        if mask.ndim != 2 or not mask.any():
            raise InputError(f"the template {name} is blank; a template is white on black")
        extent = max(np.ptp(np.flatnonzero(mask.any(axis))) for axis in (0, 1))
        posed = (_transform_mask(name, mask, *pose) for pose in poses if pose[1] * extent <= 1.5 * max(shape))
        templates += [template for template in posed if template and np.all(np.less_equal(template.mask.shape, shape))]
    if not templates:
        advice = Option("templates.scales", 0.5)
        raise InputError(t"no template fits the image, which is {shape[1]} x {shape[0]} pixels; try {advice}")
    return templates, len(masks) * len(poses) - len(templates)


def _transform_mask(name: str, mask: Mask, mirrored: bool, scale: float, rotation: float) -> Template | None:
    """Return `mask` in the given pose, or None if the result is empty or too large."""
    image = Image.fromarray((mask[:, ::-1] if mirrored else mask) * np.uint8(255))
    if math.prod(image.size) * scale**2 > 1e8:
        return None
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    image = image.resize(size, Image.Resampling.BILINEAR).rotate(rotation, Image.Resampling.BILINEAR, expand=True)
    transformed = np.asarray(image) > 127
    if (box := find_bounding_box(transformed)) is None:
        return None
    return Template(name, mirrored, scale, rotation, transformed[box], (box[0].start, box[1].start))


class TemplateCluster(NamedTuple):
    """The union and the intersection of a range of templates on the tree's canvas."""

    union: Mask
    intersection: Mask
    ambiguity: tuple[int, int, int]  # the pixels in only the union, and those added per row and per column of shift


class TemplateTree:
    """Complete-linkage clustering by Hamming distance of templates that are centered on a common canvas.

    `templates` is sorted in leaf order, so that each node is a contiguous range.
    """

    def __init__(self, templates: list[Template]) -> None:
        self.shape: Indices = np.max([template.mask.shape for template in templates], 0) | 1  # of the canvas
        self.templates = templates
        self._merge_steps = np.zeros(len(templates) - 1, np.int64)  # the step that joins leaves i and i + 1
        if len(templates) > 1:
            self._build_hierarchy()
        self.get_cluster = lru_cache(max(10**8 // int(self.shape.prod()), 16))(self._merge_templates)

    def _center_on_canvas(self, template: Template) -> Mask:
        before = self.shape // 2 - template.center
        return np.pad(template.mask, np.stack([before, self.shape - before - template.mask.shape], 1))

    def _build_hierarchy(self) -> None:
        with clock.exclude_time():
            from scipy.cluster import hierarchy
        masks = map(self._center_on_canvas, self.templates)
        bits = np.packbits([resize_nearest(mask, THUMBNAIL_SHAPE).ravel() for mask in masks], 1).view(np.uint64)
        distances = np.concatenate([np.bitwise_count(bits[index + 1 :] ^ row).sum(1) for index, row in enumerate(bits)])
        merges = hierarchy.linkage(distances.astype(np.float64), "complete")
        order = hierarchy.leaves_list(merges)
        self.templates = [self.templates[index] for index in order]
        last_leaves = np.argsort(order).tolist()  # by node
        for step, (left, right) in enumerate(merges[:, :2].astype(int).tolist()):
            self._merge_steps[last_leaves[left]] = step
            last_leaves.append(last_leaves[right])

    def find_split_index(self, first: int, last: int) -> int:
        """Return the first leaf of the right child of the lowest common ancestor of the leaves `first` and `last`."""
        return first + 1 + int(self._merge_steps[first:last].argmax())

    def _merge_templates(self, first: int, last: int) -> TemplateCluster:
        masks = np.stack([self._center_on_canvas(template) for template in self.templates[first : last + 1]])
        union, intersection = np.logical_or.reduce(masks), np.logical_and.reduce(masks)
        transitions = (np.diff(union, axis=axis, prepend=False, append=False) for axis in (0, 1))
        by_template, per_row, per_column = map(int, map(np.count_nonzero, (union ^ intersection, *transitions)))
        return TemplateCluster(union, intersection, (by_template, per_row, per_column))
