"""Propose objects as regions, from a foreground's shape or from markers. Lengths are in the finest spacing."""

import numpy as np
from scipy import ndimage, sparse
from skimage.segmentation import watershed

from mrfcli.arrays import Array, Floats, Indices, Mask

Spacing = tuple[float, ...]

MAX_RADIUS = 96  # of the radial profile around markers
NECK_RATIO = 0.95  # two fragments merge if their neck's radius is this fraction of the smaller one's
VALLEY_WEIGHT = 0.6  # a dark boundary between them lowers that fraction by this times its relative depth
MISFIT_WEIGHT = 15.0  # and so does a union that is less elliptical than its parts
EDGE_LEVEL = 0.45  # an object ends at this fraction of the way from its background's level to its own
MAX_EXTENT = 1.5  # times its radius; beyond that, an object's logit falls
LOGIT_SCALE = 8.0


def blur(values: Array, sigma: float, spacing: Spacing) -> Floats:
    return np.asarray(ndimage.gaussian_filter(values, np.divide(sigma, spacing), output=np.float32))


def compute_means(regions: Indices, values: Array, count: int) -> Floats:
    sums = np.bincount(regions.ravel(), values.ravel(), count)
    return np.asarray(sums / np.bincount(regions.ravel(), minlength=count).clip(1), np.float32)


def find_nearest_regions(regions: Indices, spacing: Spacing) -> tuple[Indices, Floats]:
    """Return the nearest nonzero value of `regions` to each pixel, and its distance."""
    distances, indices = ndimage.distance_transform_edt(regions == 0, spacing, return_indices=True)
    return regions[tuple(indices)], distances.astype(np.float32)


def compute_radii(counts: Array, spacing: Spacing) -> Floats:
    """Return the radii of discs or balls of `counts` pixels."""
    return np.asarray((counts * np.prod(spacing) / (np.pi * (len(spacing) + 1) / 3)) ** (1 / len(spacing)), np.float32)


def split_foreground(mask: Mask, gray: Floats, markers: Indices | None, spacing: Spacing) -> Indices:
    """Divide `mask` by a watershed of its depth: among `markers`, or else at its necks and dark valleys."""
    depth = blur(ndimage.distance_transform_edt(mask, spacing), 1, spacing)
    if markers is not None:
        return np.asarray(watershed(-depth, markers, mask=mask | (markers > 0)), np.int32)  # type: ignore[no-untyped-call]
    depth *= mask
    peaks, count = ndimage.label(mask & (depth == ndimage.maximum_filter(depth, 3)), np.ones((3,) * mask.ndim))
    fragments = watershed(-depth, peaks, mask=mask)  # type: ignore[no-untyped-call]
    return np.asarray(_merge_fragments(fragments, count + 1, depth, gray, spacing)[fragments], np.int32)


def _merge_fragments(fragments: Indices, count: int, depth: Floats, gray: Floats, spacing: Spacing) -> Indices:
    """Return each fragment's object. A fragment joins at most one deeper neighbor, so it cannot bridge two objects."""
    heights = np.zeros(count, np.float32)
    np.maximum.at(heights, fragments.ravel(), depth.ravel())
    ranks = heights.argsort(kind="stable").argsort()
    samples = []
    for axis in range(fragments.ndim):
        ids, depths, grays = (array.swapaxes(0, axis) for array in (fragments, depth, gray))
        is_border = (ids[1:] != ids[:-1]) & (ids[1:] > 0) & (ids[:-1] > 0)
        samples.append([np.stack([array[1:][is_border], array[:-1][is_border]]) for array in (ids, depths, grays)])
    ends, depths, grays = (np.concatenate(parts, 1) for parts in zip(*samples, strict=True))
    ends = np.where(ranks[ends[0]] < ranks[ends[1]], ends, ends[::-1])
    keys, pairs = np.unique(ends[0].astype(np.int64) * count + ends[1], return_inverse=True)
    shallow, deep = np.divmod(keys, count)
    necks = np.zeros(len(keys), np.float32)
    np.maximum.at(necks, pairs, depths.mean(0))
    nearest, distances = find_nearest_regions(fragments, spacing)
    is_ring = (distances > 1) & (distances < 5)
    levels, backgrounds = compute_means(fragments, gray, count), compute_means(nearest[is_ring], gray[is_ring], count)
    backgrounds[np.bincount(nearest[is_ring], minlength=count) == 0] = gray[is_ring].mean() if is_ring.any() else 0
    contrasts = (levels[shallow] + levels[deep] - backgrounds[shallow] - backgrounds[deep]) / 2
    # Weighted by depth, so that an object's dim rim is not taken for a valley.
    interiors = compute_means(fragments, gray * depth**2, count) / compute_means(fragments, depth**2, count).clip(1e-6)
    borders = compute_means(pairs, (grays * depths**2).mean(0), len(keys))
    borders /= compute_means(pairs, (depths**2).mean(0), len(keys))
    valleys = np.minimum(interiors[shallow], interiors[deep]) - borders
    valleys = (valleys * contrasts / (contrasts**2 + 1e-6)).clip(-0.5, 0.5)  # the same for dark objects
    misfits = _compute_misfit_increase(fragments, count, shallow, deep)
    scores = necks / heights[shallow] - VALLEY_WEIGHT * valleys - MISFIT_WEIGHT * misfits
    order = np.lexsort((-scores, shallow))
    best = order[np.unique(shallow[order], return_index=True)[1]]
    best = best[scores[best] > NECK_RATIO]
    links = sparse.coo_array((np.ones(len(best)), (shallow[best], deep[best])), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])


def _compute_misfit_increase(fragments: Indices, count: int, first: Indices, second: Indices) -> Floats:
    """Return how much merging each pair raises log(volume of the fitted ellipsoid / volume), per pixel."""
    points = np.nonzero(fragments)
    ids = fragments[points]
    factors: list[Array] = [np.ones(len(ids)), *points]
    moments = np.array([[np.bincount(ids, row * column, count) for row in factors] for column in factors]).T

    def compute_misfit(sums: Floats) -> Floats:
        sizes = sums[:, 0, 0]
        means = sums[:, 0, 1:] / sizes[:, None]
        covariances = sums[:, 1:, 1:] / sizes[:, None, None] - means[:, None] * means[..., None]
        return np.asarray(sizes * np.log(np.linalg.det(covariances + np.eye(fragments.ndim) / 12) ** 0.5 / sizes))

    union = moments[first] + moments[second]
    increase = compute_misfit(union) - compute_misfit(moments[first]) - compute_misfit(moments[second])
    return np.asarray(increase / union[:, 0, 0])


def estimate_marker_logits(gray: Floats, markers: Indices, spacing: Spacing, radius: float | None) -> Floats:
    """Return foreground logits by a threshold for each object, between its level and that of its surroundings."""
    count = int(markers.max()) + 1
    nearest, distances = find_nearest_regions(markers, spacing)
    levels = compute_means(markers, blur(gray, 1, spacing), count)
    is_close = distances < MAX_RADIUS
    profile = compute_means(distances[is_close].astype(np.int32), (levels[nearest] - gray)[is_close], 1)
    if profile.sum() < 0:  # the objects are darker than their surroundings
        gray, levels, profile = -gray, -levels, -profile
    radius = radius or max(float(np.argmax(profile >= np.median(profile[len(profile) // 4 :]) / 2)), 2)
    window = (2 * np.ceil(np.divide(2 * radius, spacing)) + 1).astype(int)
    background = ndimage.uniform_filter(ndimage.grey_opening(blur(gray, 1, spacing), window), window)
    backgrounds, radii = compute_means(markers, background, count), np.full(count, radius, np.float32)
    for iteration in range(3):
        contrasts = np.maximum(levels - backgrounds, 1e-3)
        logits = ((gray - backgrounds[nearest]) / contrasts[nearest] - EDGE_LEVEL).clip(-0.5, 0.5)
        logits -= (distances / radii[nearest] - MAX_EXTENT).clip(0)
        if iteration == 2:
            break
        regions = split_foreground(logits > 0, gray, markers, spacing)
        nearest, gaps = find_nearest_regions(regions, spacing)
        is_ring = (gaps > 1) & (gaps < 2 + radius / 2)
        has_ring = np.bincount(nearest[is_ring], minlength=count) > 0
        backgrounds = np.where(has_ring, compute_means(nearest[is_ring], gray[is_ring], count), backgrounds)
        levels = compute_means(regions, gray, count)
        radii = compute_radii(np.bincount(regions.ravel(), minlength=count), spacing).clip(0.7 * radius, 2 * radius)
    return np.asarray(LOGIT_SCALE * logits, np.float32)
