"""Boundary metrics: the boundary F-score, the mean surface distance, and the 95th-percentile Hausdorff distance."""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.imaging.filters import dilate_mask, find_boundaries
from mrfcli.runtime import clock

BOUNDARY_TOLERANCE = 2  # pixels
MAX_SURFACE_POINTS = 200_000  # a larger surface is subsampled for the queries


def compute_boundary_scores(result: Array, truth: Array, scored: Mask, spacing: Sequence[float]) -> dict[str, float]:
    """Return the means over the time points. Only volumes get distances, which are in the unit of `spacing`."""
    indices = np.ndindex(result.shape[: -len(spacing)])
    frames = [_score_frame(result[index], truth[index], scored[index], spacing) for index in indices]
    metrics = dict.fromkeys(metric for frame in frames for metric in frame)
    return {metric: float(np.mean([frame[metric] for frame in frames if metric in frame])) for metric in metrics}


def _score_frame(result: Array, truth: Array, scored: Mask, spacing: Sequence[float]) -> dict[str, float]:
    predicted, expected = find_boundaries(result) & scored, find_boundaries(truth) & scored
    scores = {"boundary_f": float(predicted.any() == expected.any())}
    if predicted.any() and expected.any():
        radii = (BOUNDARY_TOLERANCE,) * result.ndim
        precision = dilate_mask(expected, radii)[predicted].mean()
        recall = dilate_mask(predicted, radii)[expected].mean()
        scores["boundary_f"] = float(2 * precision * recall / (precision + recall or 1))
    if result.ndim == 2:
        return scores
    predicted_ids, expected_ids = result[predicted], truth[expected]
    predicted_points, expected_points = np.argwhere(predicted) * spacing, np.argwhere(expected) * spacing
    diagonal = np.linalg.norm(np.multiply(result.shape, spacing), keepdims=True)  # for a label that only one has
    distances = [
        _compute_surface_distances(predicted_points[predicted_ids == label], expected_points[expected_ids == label])
        if label in predicted_ids and label in expected_ids
        else diagonal
        for label in np.setdiff1d(np.union1d(predicted_ids, expected_ids), [0])
    ]
    if distances:
        scores["surface_distance"] = float(np.mean([values.mean() for values in distances]))
        scores["hausdorff_95"] = float(np.mean([np.quantile(values, 0.95) for values in distances]))
    return scores


def _compute_surface_distances(predicted: Array, expected: Array) -> Array:
    """Return the distance from each point of either (N, 3) set to the nearest point of the other."""
    with clock.exclude_time():
        from scipy.spatial import KDTree

    step = 1 + max(len(predicted), len(expected)) // MAX_SURFACE_POINTS
    return np.concatenate([KDTree(expected).query(predicted[::step])[0], KDTree(predicted).query(expected[::step])[0]])
