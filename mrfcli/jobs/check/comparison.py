"""Describe and render the differences between a baseline's snapshot (`old`) and the current one (`new`)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.imaging.previews import render_heat_map
from mrfcli.jobs.batch.job_file import MetricRange, Tolerance
from mrfcli.jobs.check.baseline import ArrayDigest, Provenance, ResultSnapshot

HIGHER_IS_BETTER = ("iou", "dice", "boundary_f", "psnr", "ssim", "lower_bound")
PANEL_SIZE = 400  # pixels


def _find_changed_samples(old: ArrayDigest, new: ArrayDigest, max_difference: float = 0) -> Mask:
    return ~np.isclose(old.decode_samples(), new.decode_samples(), rtol=0, atol=max_difference, equal_nan=True)


def _describe_array_change(name: str, old: ArrayDigest, new: ArrayDigest, tolerance: Tolerance) -> Iterator[str]:
    if (old.shape, old.step) != (new.shape, new.step):
        yield f"the shape of the {name} changed from {old.shape} to {new.shape}"
    elif old.sha256 != new.sha256:
        is_changed = _find_changed_samples(old, new, tolerance.values)
        if is_changed.size and is_changed.mean() > tolerance.labels:
            max_change = np.nan_to_num(abs(old.decode_samples()[is_changed] - new.decode_samples()[is_changed])).max()
            percentage = f"{'about ' if old.step > 1 else ''}{100 * is_changed.mean():.3g}%"
            yield f"{percentage} of the {name} changed, by up to {max_change:.4g}"
        elif not (tolerance.labels or tolerance.values):
            yield f"less than {100 / is_changed.size:.2g}% of the {name} changed"


def describe_changes(old: ResultSnapshot, new: ResultSnapshot, tolerance: Tolerance) -> Iterator[str]:
    """Yield a message for each difference that exceeds `tolerance`."""
    yield from _describe_array_change("labels", old.labels, new.labels, Tolerance(labels=tolerance.labels))
    if old.result or new.result:
        changes = list(_describe_array_change("result", old.result or old.labels, new.result or new.labels, tolerance))
        yield from changes
        if not (changes or tolerance.labels) and old.cells and new.cells:
            is_changed = _find_changed_samples(old.cells, new.cells, tolerance.values).any(1)
            if count := is_changed.sum():
                yield f"the result changed by more than {tolerance.values:g} in {count} of its {is_changed.size} cells"
    for name, digest in (new.outputs or {}).items():
        if name == "metadata":
            if old.outputs is not None and old.outputs.get(name) != digest:
                yield "the metadata changed"
        elif old.outputs and name in old.outputs:
            yield from _describe_array_change(name.replace("_", " "), old.outputs[name], digest, tolerance)
    if abs(new.energy - old.energy) > tolerance.energy * abs(old.energy):
        percentage = f" ({100 * (new.energy - old.energy) / abs(old.energy):+.3g}%)" if old.energy else ""
        yield f"energy changed from {old.energy:.10g} to {new.energy:.10g}{percentage}"
    for name, value in old.scores.items():
        if name not in new.scores:
            yield f"{name} is no longer scored"
        elif abs(new.scores[name] - value) > tolerance.scores:
            yield f"{name} changed from {value:.6g} to {new.scores[name]:.6g}"


def describe_provenance_change(old: Provenance | None, new: Provenance) -> str:
    if old is None:
        return "the baseline is too old to record its inputs and config"
    input_names = sorted(old.inputs.keys() | new.inputs.keys())
    causes = [f"the input {name} changed" for name in input_names if old.inputs.get(name) != new.inputs.get(name)]
    for key in sorted(old.config.keys() | new.config.keys()):
        old_value, new_value = (provenance.config.get(key, "its default") for provenance in (old, new))
        if old_value != new_value:
            causes.append(f"the config's {key} changed from {old_value} to {new_value}")
    if old.version != new.version:
        causes.append(f"the version changed from {old.version} to {new.version}")
    return ", and ".join(causes) or "the inputs, the config and the version are the same"


def describe_limit_violations(report: Mapping[str, Any], limits: Mapping[str, float | MetricRange]) -> Iterator[str]:
    """Yield a message for each metric of `report` outside its limit. A plain number is the worst value allowed."""
    metrics = {**report, **report.get("scores", {})}
    for name, limit in limits.items():
        if not isinstance(limit, MetricRange):
            limit = MetricRange(min=limit) if name in HIGHER_IS_BETTER else MetricRange(max=limit)
        if not isinstance(value := metrics.get(name), int | float):
            yield f"{name} has a limit, but the report has no such number; scores need `truth`"
        elif limit.max is not None and not value <= limit.max:
            yield f"{name} is {value:.6g}, above its limit of {limit.max:g}"
        elif limit.min is not None and not value >= limit.min:
            yield f"{name} is {value:.6g}, below its limit of {limit.min:g}"


def render_difference_image(old: ResultSnapshot, new: ResultSnapshot) -> Array | None:
    """Render the first changed array as three panels: old, new, and the changes in red. None if its shape changed."""
    pairs = [(old.labels, new.labels), (old.result or old.labels, new.result or new.labels)]
    for name, digest in (old.outputs or {}).items():
        if len(digest.shape) > 1 and min(digest.shape[:2]) > 3:  # an image, not a list of points or sums
            pairs.append((digest, (new.outputs or {}).get(name, digest)))
    before, after = next((pair for pair in pairs if pair[0].sha256 != pair[1].sha256), pairs[0])
    if (before.shape, before.step) != (after.shape, after.step):
        return None
    planes = [np.atleast_3d(digest.decode_samples()).astype(np.float32).mean(2) for digest in (before, after)]
    finite = np.nan_to_num(planes, posinf=0, neginf=0)
    panels = [render_heat_map(plane, float(finite.min()), float(finite.max())) for plane in planes]
    is_changed = np.atleast_3d(_find_changed_samples(before, after)).any(2, keepdims=True)
    panels.append(np.where(is_changed, (220, 30, 30), 240).astype(np.uint8))
    zoom = max(PANEL_SIZE // max(planes[0].shape), 1)
    return np.hstack(panels).repeat(zoom, 0).repeat(zoom, 1)
