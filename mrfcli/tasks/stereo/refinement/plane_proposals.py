"""Proposals for plane fusion: one plane per tile, copied from a nearby pixel and optionally refitted to the matches."""

import numpy as np

from mrfcli.arrays import Floats, Indices
from mrfcli.jit import inline_function, kernel

DisparityPlane = tuple[float, float, float]  # the disparity, and its slopes along x and y

SCHEDULE = ((48, True), (24, True), (96, True), (32, False), (12, True), (64, False))  # (tile size, refit), cyclic
SAMPLES_PER_RADIUS = 8


def propose_planes(planes: Floats, matches: Floats, fusion_index: int, seed: int, proposal: Floats) -> None:
    """Fill `proposal`, which is (3, H, W) like `planes`. `matches` has the reliable disparities, and NaN elsewhere."""
    size, refit = SCHEDULE[fusion_index % len(SCHEDULE)]
    rng = np.random.default_rng(fusion_index + (seed << 16))
    top, left = -rng.integers(size, size=2)
    corners = np.mgrid[top : matches.shape[0] : size, left : matches.shape[1] : size].reshape(2, -1).T.copy()
    sources = corners + rng.integers(-size // 2, size + size // 2, corners.shape)
    fill_tiles(planes, matches, corners, sources.clip(0, np.array(matches.shape) - 1), size, refit, proposal)


@inline_function
def refit_plane(
    matches: Floats, row: int, column: int, radius: int, plane: DisparityPlane, tolerance: float
) -> DisparityPlane:
    """Update `plane` by ridge regression on the `matches` within `radius` whose residual is below `tolerance`."""
    count = sum_x = sum_y = sum_r = sum_xx = sum_xy = sum_yy = sum_xr = sum_yr = 0.0  # r is the residual
    step = max(radius // SAMPLES_PER_RADIUS, 1)
    for y in range(max(-radius, -row), min(radius + 1, matches.shape[0] - row), step):
        for x in range(max(-radius, -column), min(radius + 1, matches.shape[1] - column), step):
            residual = matches[row + y, column + x] - plane[0] - plane[1] * x - plane[2] * y
            if abs(residual) < tolerance:
                count += 1
                sum_x, sum_y, sum_r = sum_x + x, sum_y + y, sum_r + residual
                sum_xx, sum_xy, sum_yy = sum_xx + x * x, sum_xy + x * y, sum_yy + y * y
                sum_xr, sum_yr = sum_xr + x * residual, sum_yr + y * residual
    if count < 4:
        return plane
    # The centered normal equations, with `count` as the ridge term.
    xx, yy = sum_xx - sum_x * sum_x / count + count, sum_yy - sum_y * sum_y / count + count
    xy = sum_xy - sum_x * sum_y / count
    xr, yr = sum_xr - sum_x * sum_r / count, sum_yr - sum_y * sum_r / count
    slope_x = (xr * yy - yr * xy) / (xx * yy - xy * xy)
    slope_y = (yr * xx - xr * xy) / (xx * yy - xy * xy)
    return plane[0] + (sum_r - slope_x * sum_x - slope_y * sum_y) / count, plane[1] + slope_x, plane[2] + slope_y


@kernel
def fill_tiles(
    planes: Floats, matches: Floats, corners: Indices, sources: Indices, size: int, refit: bool, proposal: Floats
) -> None:
    for tile in range(len(corners)):
        row, column = sources[tile, 0], sources[tile, 1]
        slopes = np.float64(planes[1, row, column]), np.float64(planes[2, row, column])
        plane: DisparityPlane = (np.float64(planes[0, row, column]), slopes[0], slopes[1])
        for stage in range(3 if refit else 0):  # with a growing radius and a shrinking tolerance
            plane = refit_plane(matches, row, column, size >> (2 - stage), plane, 2 - stage / 2)
        for y in range(max(corners[tile, 0], 0), min(corners[tile, 0] + size, matches.shape[0])):
            for x in range(max(corners[tile, 1], 0), min(corners[tile, 1] + size, matches.shape[1])):
                proposal[0, y, x] = plane[0] + plane[1] * (x - column) + plane[2] * (y - row)
                proposal[1, y, x], proposal[2, y, x] = plane[1], plane[2]
