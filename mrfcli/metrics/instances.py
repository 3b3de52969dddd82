"""Score instances by matching predicted and true objects, whatever their ids. Id 0 is background."""

import numpy as np
lazy from skimage.measure import label as label_components

from mrfcli.arrays import Array, Mask
from mrfcli.metrics.scores import ERROR_COLORS, Scores, require_scored_pixels

IOU_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)  # above 0.5, an object has at most one match
MIN_INFERRED_INSTANCES = 4


def are_instance_maps(predicted: Array, expected: Array) -> bool:
    """Return whether each predicted id is one component, and the ids are not those of classes in `expected`."""
    is_shared = (predicted > 0) & (expected > 0)
    ids_agree = 2 * np.count_nonzero(is_shared & (predicted == expected)) >= np.count_nonzero(is_shared)
    if ids_agree and predicted.itemsize == 1:  # instances are written with at least 16 bits
        return False
    count = len(np.unique(predicted[predicted != 0]))
    if min(count, len(np.unique(expected[expected != 0]))) < MIN_INFERRED_INSTANCES:
        return False
    return bool(label_components(predicted).max() == count)  # type: ignore[no-untyped-call]


def score_instances(predicted: Array, expected: Array, scored: Mask) -> Scores:
    """`f1` is the mean over IOU_THRESHOLDS. `iou` and `error_rate` are those of the foreground."""
    require_scored_pixels(scored)
    rows, columns = (
        np.unique(np.append(0, ids[scored].clip(0)), return_inverse=True)[1][1:] for ids in (predicted, expected)
    )
    predicted_areas, expected_areas = np.bincount(rows), np.bincount(columns)
    is_shared = (rows > 0) & (columns > 0)
    pairs, overlaps = np.unique(rows[is_shared] * len(expected_areas) + columns[is_shared], return_counts=True)
    pair_rows, pair_columns = np.divmod(pairs, len(expected_areas))
    ious = overlaps / (predicted_areas[pair_rows] + expected_areas[pair_columns] - overlaps)
    counts = {"predicted_instances": len(predicted_areas) - 1, "true_instances": len(expected_areas) - 1}
    total, union, intersection = sum(counts.values()), int(np.count_nonzero(rows | columns)), int(overlaps.sum())
    f1s = {f"f1_{level}": 2 * int((ious > level).sum()) / total if total else 1.0 for level in IOU_THRESHOLDS}
    foreground = {"iou": intersection / union if union else 1.0, "error_rate": (union - intersection) / len(rows)}

    def render_error_map() -> Array:
        colors = np.full(scored.shape, -1)
        is_matched = np.isin(rows * len(expected_areas) + columns, [0, *pairs[ious > IOU_THRESHOLDS[0]]])
        colors[scored] = np.where(is_matched, 0, 3)
        return np.asarray(ERROR_COLORS[colors.reshape(-1, colors.shape[-1])])

    values = {"f1": sum(f1s.values()) / len(f1s), **f1s, **counts, **foreground}
    return Scores(values, render_error_map, {"pixels": len(rows)})
