"""Compute scores from pixel counts, for one image or a data set. `batch` imports this, so it avoids NumPy."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

MAX_LISTED_CLASSES = 256  # with more, the per-class scores are omitted

MetricValues = Mapping[str, Any]


def compute_overlap_scores(overlaps: Mapping[str, Sequence[int]], is_mask: bool) -> dict[str, Any]:
    """Return IoU and Dice from each class's (intersection, union): the object's if `is_mask`, else the class mean."""
    ious = {label: intersection / union for label, (intersection, union) in overlaps.items()}
    dices = {label: 2 * iou / (1 + iou) for label, iou in ious.items()}
    scores: dict[str, Any] = {}
    for metric, by_class in (("iou", ious), ("dice", dices)):
        scores[metric] = by_class.get("255", 1.0) if is_mask else fmean(by_class.values() or [0])
        if len(by_class) <= MAX_LISTED_CLASSES:
            scores[f"class_{metric}"] = by_class
    return scores


def aggregate_scores(images: Sequence[tuple[MetricValues, MetricValues]]) -> dict[str, Any]:
    """Combine the (scores, tallies) of `images` by the rule of their benchmark.

    Overlaps are summed before dividing, as in PASCAL VOC. `error_rate` and KITTI's rates are weighted by pixel count.
    Everything else is the mean over the images, as in Middlebury and ETH3D.
    """
    result: dict[str, Any] = {}
    for metric in dict.fromkeys(name for scores, _ in images for name in scores if not name.startswith("class_")):
        samples = [(scores[metric], tallies) for scores, tallies in images if metric in scores]
        count_key = "visible_pixels" if metric.startswith("visible_") else "pixels"
        is_weighted = metric == "error_rate" or all(tallies.get("is_kitti") for _, tallies in samples)
        weights = [tallies[count_key] for _, tallies in samples] if is_weighted else None
        result[metric] = fmean([value for value, _ in samples], weights)
    totals: dict[str, list[int]] = {}
    are_masks = all(tallies.get("is_mask") for _, tallies in images)
    for _, tallies in images:
        for label, (intersection, union) in tallies.get("overlaps", {}).items():
            if label == "255" and tallies["is_mask"] and not are_masks:  # classes 0 and 1 were scored as a mask
                label = "1"
            total = totals.get(label, [0, 0])
            totals[label] = [total[0] + intersection, total[1] + union]
    if totals:
        result |= compute_overlap_scores({label: totals[label] for label in sorted(totals, key=int)}, are_masks)
    return result
