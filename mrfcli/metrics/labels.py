"""Score a label map against the ground truth, after matching their ids or colors."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError
from mrfcli.imaging.filters import find_boundaries
from mrfcli.metrics.aggregation import compute_overlap_scores
from mrfcli.metrics.boundaries import compute_boundary_scores
from mrfcli.metrics.instances import are_instance_maps, score_instances
from mrfcli.metrics.scores import ERROR_COLORS, Scores, require_scored_pixels

UNSCORED_LEVEL = 128  # in a ground-truth object mask
VOID_LABEL = 255  # in a class map
CHUNK_PIXELS = 1 << 20  # bounds the temporary arrays of a histogram


class LabelMap(NamedTuple):
    ids: Array
    void: Mask  # the nodata pixels
    palette: Array | None = None  # (256, 3)
    is_color_coded: bool = False  # the ids are packed RGB colors
    note: str = ""  # the PNG text chunk that an earlier run wrote
    is_mask: bool | None = None  # this and the next are known to the task, but not from a file
    has_seed_ids: bool | None = None  # the ids are those of scribbles, which cannot be 0
    background_id: int | None = None  # the id to score as 0, if the user gave one
    has_instances: bool | None = None  # each nonzero id is one object, and its value means nothing

    def find_used_ids(self) -> set[int]:
        return find_unique_ids(self.ids[~self.void])


def score_labels(result: LabelMap, truth: LabelMap, mask: Mask, spacing: Sequence[float] = (1, 1)) -> Scores:
    """Score the pixels in `mask`. `iou` and `dice` are the object's, or the means over the classes that occur."""
    has_instances = result.has_instances
    if has_instances is None and (has_instances := are_instance_maps(result.ids, truth.ids)):
        record_assumption("instances", True, "each id is one connected object")
    if has_instances:
        return score_instances(result.ids, truth.ids, mask & ~truth.void)
    predicted, expected, scored, is_mask = _match_label_ids(result, truth, is_volume=len(spacing) > 2)
    scored = scored & mask
    require_scored_pixels(scored)
    is_correct = predicted == expected
    true_positives = _count_ids(expected[scored & is_correct])
    false_negatives = _count_ids(expected[scored & ~is_correct])
    false_positives = _count_ids(predicted[scored & ~is_correct])
    overlaps, areas = {}, {}
    for label in sorted(true_positives + false_negatives + false_positives):
        key = str(255 * label if is_mask else label)
        hits = true_positives[label]
        overlaps[key] = [hits, hits + false_negatives[label] + false_positives[label]]  # intersection, union
        areas[key] = [hits + false_positives[label], hits + false_negatives[label]]  # predicted, expected
    pixel_count = int(np.count_nonzero(scored))
    predicted = np.where(scored, predicted, expected)
    values = {"error_rate": false_negatives.total() / pixel_count} | compute_overlap_scores(overlaps, is_mask)
    values |= compute_boundary_scores(predicted, expected, scored, spacing)

    def render_error_map() -> Array:
        colors = np.where(scored, np.where(predicted == expected, 0, 2 + 2 * predicted if is_mask else 3), -1)
        return np.asarray(ERROR_COLORS[colors.reshape(-1, colors.shape[-1])])

    tallies = {"pixels": pixel_count, "overlaps": overlaps, "areas": areas, "is_mask": is_mask}
    return Scores(values, render_error_map, tallies)


def _match_label_ids(result: LabelMap, truth: LabelMap, is_volume: bool) -> tuple[Array, Array, Mask, bool]:
    """Return the result and the truth in common ids, the scored pixels, and whether both are boolean object masks."""
    if result.background_id is not None:
        result = result._replace(ids=np.where(result.ids == result.background_id, 0, result.ids), has_seed_ids=False)
    if result.is_color_coded and truth.is_color_coded:
        if (colors := result.find_used_ids()) != {0} and truth.find_used_ids().isdisjoint(colors - {0}):
            raise InputError("the result and the ground truth use different colors; save both as ids")
        return result.ids, truth.ids, ~truth.void, False
    truth = _convert_colors_to_ids(truth, result, "ground truth") if truth.is_color_coded else truth
    result = _convert_colors_to_ids(result, truth, "result") if result.is_color_coded else result
    result_ids, truth_ids = result.find_used_ids(), truth.find_used_ids()
    scored = ~truth.void
    is_result_mask = {255} <= result_ids <= {0, 255} if result.is_mask is None else result.is_mask
    may_be_mask = result.is_mask is not False and (result.has_seed_ids is not False or 2 not in result_ids)
    object_id = 255 if is_result_mask else 1  # in scribbles, id 1 marks the object
    if truth.palette is None and may_be_mask and _is_binary(result_ids) and truth_ids <= {0, UNSCORED_LEVEL, 255}:
        return result.ids == object_id, truth.ids == 255, scored & (truth.ids != UNSCORED_LEVEL), True
    scored &= (truth.ids >= 0) & (truth.ids != (VOID_LABEL if max(truth_ids, default=0) <= VOID_LABEL else 65535))
    classes = truth_ids - {VOID_LABEL}
    if 0 in classes and may_be_mask and _is_single_object(result_ids, classes, is_volume):
        return result.ids == object_id, truth.ids != 0, scored & ~result.void, True
    if is_result_mask:
        if len(classes) == 2 and truth.palette is not None:  # a black class is the background, whatever its index
            is_object = truth.palette.any(-1)[truth.ids]
            if not is_object[scored].all():
                return result.ids == object_id, is_object, scored, True
        if len(classes - {0}) <= 1:
            return result.ids == object_id, truth.ids != 0, scored, True
        raise InputError(f"the result is a binary mask, but the ground truth has {len(classes)} classes")
    if max(result_ids, default=0) == VOID_LABEL and result.is_mask is None:  # the result marks nodata
        scored &= result.ids != VOID_LABEL
    # Scribbles cannot have id 0. So if the result lacks only class 0 and has one extra id, that id is its background.
    extra_ids = result_ids - {VOID_LABEL} - classes
    is_next_id = extra_ids == {len(classes)} == {max(classes, default=0) + 1}
    has_seed_ids = is_next_id if result.has_seed_ids is None else result.has_seed_ids
    if has_seed_ids and classes - result_ids == {0} and len(extra_ids) == 1 and len(classes) > 1:
        key = "strokes.background" if result.has_seed_ids else "background"
        record_assumption(key, min(extra_ids), "the result has this id in place of the ground truth's 0")
        return np.where(result.ids == min(extra_ids), 0, result.ids), truth.ids, scored, False
    return result.ids, truth.ids, scored, False


def _is_binary(ids: set[int]) -> bool:
    return ids <= {0, 255} or ids <= {0, 1} or ids <= {1, 2}


def _is_single_object(result_ids: set[int], classes: set[int], is_volume: bool) -> bool:
    """Return whether the result is one object, to be compared with the union of the nonzero `classes`."""
    if result_ids == {1, 2}:  # from object and background scribbles
        return is_volume or len(classes) == 2
    return is_volume and (result_ids <= {0, 255} or (result_ids <= {0, 1} and classes <= {0, 1}))


def _convert_colors_to_ids(labels: LabelMap, other: LabelMap, name: str) -> LabelMap:
    """Decode color-coded `labels` by the palette of `other`, by the PASCAL VOC colors, or as one object on black."""
    colors, other_ids = labels.find_used_ids(), other.find_used_ids()
    if other.palette is not None:
        palette = pack_colors(other.palette).tolist()
        palette_ids = {palette[index]: index for index in (*range(255, -1, -1), *other_ids)}  # used ids take precedence
        if colors <= palette_ids.keys() and {palette_ids[color] for color in colors} & other_ids:
            return _remap_ids(labels, palette_ids)
    is_object_mask = len(colors - {0}) == 1 and _is_binary(other_ids)
    if (voc_ids := find_voc_ids(colors)) and not (is_object_mask and other_ids <= {0, 255}):
        return _remap_ids(labels, voc_ids)
    if is_object_mask:
        return LabelMap((labels.ids != 0) * np.uint8(255), labels.void)
    remedy = "save it with the ids as its gray levels or as its palette indices"
    raise InputError(f"the {name} has {len(colors)} colors that cannot be matched with the labels; {remedy}")


def find_voc_ids(colors: set[int]) -> dict[int, int]:
    """Map packed `colors` to PASCAL VOC's ids, or return {} if it lacks one. An id's bits go to R, G and B in turn."""
    bits = np.arange(256)[:, None, None] >> np.arange(3)[:, None] + 3 * np.arange(3) & 1
    palette = pack_colors(bits @ [128, 64, 32]).tolist()
    ids = {palette[label]: label for label in (*range(21), VOID_LABEL)}
    return ids if colors <= ids.keys() else {}


def _remap_ids(labels: LabelMap, new_ids: dict[int, int]) -> LabelMap:
    old_ids, inverse = np.unique(labels.ids, return_inverse=True)
    table = np.array([new_ids.get(old_id, VOID_LABEL) for old_id in old_ids.tolist()], np.int64)
    return LabelMap(table[inverse].reshape(labels.ids.shape), labels.void)


def pack_colors(colors: Array) -> Array:
    return np.asarray(colors.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32))


def find_unique_ids(ids: Array) -> set[int]:
    ids = ids.ravel("K")
    return set(_count_ids(np.append(ids[:1], ids[1:][ids[1:] != ids[:-1]])))  # label maps have few runs


def measure_areas_and_perimeters(labels: Array) -> dict[int, tuple[int, int]]:
    perimeters = _count_ids(labels[find_boundaries(labels)])
    return {label: (area, perimeters[label]) for label, area in _count_ids(labels.ravel()).items()}


def _count_ids(ids: Array) -> Counter[int]:
    counts = Counter[int]()
    for chunk in np.array_split(ids, 1 + ids.size // CHUNK_PIXELS):
        if chunk.dtype in (np.uint8, np.bool_):
            counts.update({label: count for label, count in enumerate(np.bincount(chunk).tolist()) if count})
        else:
            labels, label_counts = np.unique(chunk, return_counts=True)
            counts.update(dict(zip(labels.tolist(), label_counts.tolist(), strict=True)))
    return counts
