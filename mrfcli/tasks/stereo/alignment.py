"""Match points across rows, and estimate the vertical misalignment of the right view.

A slightly displaced rig leaves the row offset a + b x + c y + d x y: a shift, a rotation, a zoom and a keystone.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.arrays import Array, Floats, Indices, Mask, Shape
from mrfcli.imaging.resampling import downsample
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.matching.descriptors import CHECKERBOARD_WINDOW, compute_census
from mrfcli.tasks.stereo.matching.patch_search import PatchMatcher

MAX_COARSE_WIDTH = 400  # of the downsampled views in which the wide search runs
PATCH = np.array(list(product((-4, 0, 4), repeat=2)))
GRID_SIZE = 12  # patches along each axis
MIN_INLIERS = 12
MIN_ALIGNED_FRACTION = 0.3  # of the patches; if so many match in the nearest rows, no farther ones are searched
RANSAC_TRIALS = 64


class PointMatches(NamedTuple):
    left: Indices  # (P, 2): rows and columns
    right: Floats  # with subpixel rows
    tolerance: float  # the expected error of those rows


class Misalignment(NamedTuple):
    coefficients: Floats  # a to d, for x and y in pixels from the center of the right view
    shape: Shape

    def _compute_corner_offsets(self, fraction: float) -> Floats:
        corners = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * fraction / 2 * self.shape
        return np.asarray(abs(_build_design_matrix(corners) @ self.coefficients))

    @property
    def max_offset(self) -> float:
        """The largest row offset within the central 80% of each axis."""
        return float(self._compute_corner_offsets(0.8).max())

    @property
    def mean_offset(self) -> float:
        return float(self._compute_corner_offsets(0.5).mean())

    def map_coordinates(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Map pixels of the aligned right view to the input view. The rotation and the zoom also move the columns."""
        shift, rotation, zoom, keystone = self.coefficients.astype(np.float32)
        y, x = rows - np.float32(self.shape[0] / 2), columns - np.float32(self.shape[1] / 2)
        return rows + (shift + rotation * x + zoom * y + keystone * x * y), columns + (zoom * x - rotation * y)

    def to_report(self) -> dict[str, float]:
        shift, angle = self.coefficients[:2]
        return {"rows": round(shift, 2), "degrees": round(np.degrees(angle), 3), "largest": round(self.max_offset, 2)}


def _build_design_matrix(coordinates: Floats) -> Floats:
    y, x = coordinates.T
    return np.stack([np.ones(len(x)), x, y, x * y], 1)


def find_point_matches(gray_images: Sequence[Floats], descriptors: Sequence[Array]) -> PointMatches | None:
    """Match a grid of patches from coarse to fine, in ever more rows, or return None if too few match."""
    factor = -(-gray_images[0].shape[1] // MAX_COARSE_WIDTH)
    left, right = map_parallel(lambda gray: compute_census(downsample(gray, factor), CHECKERBOARD_WINDOW), gray_images)
    height, width = left.shape
    matcher = PatchMatcher(left, right, PATCH)
    grid = matcher.make_grid(max(height // GRID_SIZE, 2), max(width // GRID_SIZE, 2))
    centers = grid.reshape(-1, 2)
    for radius, min_fraction in (
        (2, MIN_ALIGNED_FRACTION),
        (max(width // 28, 8), MIN_ALIGNED_FRACTION),
        (height // 4, 0),
    ):
        matches = matcher.find_matches(centers, centers, (radius, int(0.4 * width)))
        shifts = matches.coordinates - centers
        is_found = _find_coherent_matches(shifts.reshape(grid.shape), matches.is_distinctive(30, 0.9), width)
        count = is_found.sum()
        if count > min_fraction * len(centers) and (abs(shifts[is_found, 0]) == radius).mean() < 0.05:
            break
    if count < MIN_INLIERS:
        return None
    matcher = PatchMatcher(descriptors[0], descriptors[1], PATCH * ((factor + 2) // 3))
    centers, origins = (points[is_found] * factor + factor // 2 for points in (centers, matches.coordinates))
    points = _refine_matches(matcher, centers, origins, factor)
    return PointMatches(*points, 0.3 + 0.1 * factor) if len(points[0]) >= MIN_INLIERS else None


def _find_coherent_matches(shifts: Indices, is_distinctive: Mask, width: int) -> Mask:
    """Return the distinctive matches in the (rows, columns, 2) grid `shifts` that resemble two of their 8 neighbors."""
    if not shifts.size:
        return is_distinctive
    known = np.where(is_distinctive.reshape(*shifts.shape[:2], 1), shifts, np.nan)
    windows = sliding_window_view(np.pad(known, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan), (3, 3), (0, 1))
    differences = abs(windows - known[..., None, None])
    return np.asarray(((differences[:, :, 0] <= 2) & (differences[:, :, 1] <= width / 20)).sum((2, 3)).ravel() > 2)


def estimate_misalignment(matches: PointMatches, shape: Shape) -> Misalignment | None:
    design = _build_design_matrix(matches.right.round() - np.array(shape) / 2)
    coefficients = _fit_ransac(design, matches.right[:, 0] - matches.left[:, 0], matches.tolerance)
    return None if coefficients is None else Misalignment(coefficients, shape)


def _refine_matches(matcher: PatchMatcher, centers: Indices, origins: Indices, radius: int) -> tuple[Indices, Floats]:
    """Return the `centers` whose match is a clear minimum across rows, and those matches, by an equiangular fit."""
    best = matcher.find_matches(centers, origins, (radius, radius))
    neighbors = (matcher.find_matches(centers, best.coordinates + (row, 0), (0, 1)) for row in (-1, 1))
    above, below = (matches.cost - best.cost for matches in neighbors)
    slope = np.maximum(above, below)
    is_usable = (slope > 2) & (np.minimum(above, below) >= 0) & (abs(best.coordinates - origins) < 2 * radius).all(1)
    points = best.coordinates + np.outer((above - below) / (2 * np.maximum(slope, 1)), (1, 0))
    return centers[is_usable], points[is_usable]


def _fit_ransac(design: Floats, offsets: Floats, tolerance: float) -> Floats | None:
    """Select the best affine fit to three random matches, and refine it by least squares over its inliers."""
    samples = np.random.default_rng(0).integers(len(offsets), size=(RANSAC_TRIALS, 3))
    hypotheses = np.linalg.pinv(design[samples, :3]) @ offsets[samples, None]
    errors = abs((design[:, :3] @ hypotheses)[..., 0] - offsets)
    is_inlier = errors[np.minimum(errors, 2 * tolerance).sum(1).argmin()] < 2 * tolerance
    column_scales = np.sqrt(np.square(design).mean(0)) + 1e-9
    for _ in range(3):
        if is_inlier.sum() < max(MIN_INLIERS, len(offsets) / 3):
            return None
        # Ridge terms keep the coefficients near 0 if the matches cluster in a corner.
        system = np.vstack([design[is_inlier] / column_scales, np.diag([0, 0.3, 0.3, 1])])
        coefficients = np.linalg.lstsq(system, np.append(offsets[is_inlier], np.zeros(4)))[0] / column_scales
        is_inlier = abs(design @ coefficients - offsets) < 1.5 * tolerance
    return np.asarray(coefficients.round(9))  # so that every processor computes the same warp
