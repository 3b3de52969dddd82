"""What follows from the disparities: their confidence and, for a calibrated pair, metric depth and a point cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.imaging.camera import Camera
from mrfcli.imaging.raster import Raster
from mrfcli.tasks.stereo.refinement.confidence import DisparityConfidence, estimate_confidence


@dataclass(frozen=True)
class Reconstruction:
    """Lengths are in the units of the camera's baseline. Each array is computed on first use."""

    left: Raster  # rectified
    descriptors: Sequence[Array]
    disparity: Floats
    is_consistent: Mask
    camera: Camera | None
    max_depth: float  # of the point cloud

    @cached_property
    def confidence(self) -> DisparityConfidence:
        left, right = self.descriptors
        return estimate_confidence(left, right, np.nan_to_num(self.disparity, posinf=0), self.is_consistent)

    @cached_property
    def depth(self) -> Floats:
        assert self.camera is not None
        depth = self.camera.compute_depth(self.disparity)
        return np.where(np.isfinite(self.disparity), depth, np.float32(np.inf))

    @cached_property
    def point_mask(self) -> Mask:
        return (self.depth < np.inf) & (self.depth <= self.max_depth) & self.confidence.valid

    @cached_property
    def points(self) -> Floats:
        """The (N, 3) camera coordinates of the pixels in `point_mask`, in row-major order."""
        rows, columns = (indices.astype(np.float32) for indices in np.nonzero(self.point_mask))
        assert self.camera is not None
        return self.camera.back_project(self.depth[self.point_mask], rows, columns)
