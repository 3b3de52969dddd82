"""SLIC superpixels (Achanta et al., 2012), computed on a downsampled image."""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Array
from mrfcli.imaging.filters import find_boundaries
from mrfcli.imaging.resampling import downsample, upsample
from mrfcli.runtime import clock
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.segment.pyramid import PyramidLevel

MAX_SUPERPIXEL_SIDE = 14  # in downsampled pixels


def compute_superpixel_maps(level: PyramidLevel, counts: Sequence[int]) -> list[Array]:
    """Return one map per count. -1 excludes the imprecise upsampled boundaries, and a checkerboard of the rest.

    The pairwise term ties the excluded pixels to their neighbors anyway, and the cut has half as many region arcs.
    """
    with clock.exclude_time():
        from skimage.segmentation import slic

    def compute_map(count: int) -> Array:
        factors = level.lattice.choose_block_shape(level.shape, count * MAX_SUPERPIXEL_SIDE ** len(level.shape))
        image = np.rint(downsample(level.image, factors)).astype(np.uint8)
        compactness = 10 if image.shape[-1] == 3 else 0.1
        spacing = level.lattice.downsample(factors).spacing
        regions = slic(image, count, compactness, max_num_iter=3, spacing=spacing, channel_axis=-1).astype(np.int32)
        if max(factors) > 1:
            regions[find_boundaries(regions)] = -1
        regions = upsample(regions, factors, level.shape)
        regions[..., ::2, 1::2] = regions[..., 1::2, ::2] = -1
        return np.asarray(regions)

    return map_parallel(compute_map, counts)
