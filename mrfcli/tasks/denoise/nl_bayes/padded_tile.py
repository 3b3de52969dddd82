"""The flat memory layout of a tile, on which the kernels group and filter patches."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mrfcli.arrays import Array, Floats, Indices
from mrfcli.tasks.denoise.nl_bayes import wiener
from mrfcli.tasks.denoise.nl_bayes.block_matching import EXCLUDED, RUN_LENGTH, BlockSearch, PatchGroups, find_groups

Shape = Sequence[int]

MIN_GROUP_SIZE, MAX_GROUP_SIZE = 30, 48
STEPS_PER_SIGMA = 24  # the quantization of the guide image


def list_box_offsets(shape: Shape) -> Indices:
    """Return the (pixels, axes) coordinates of a box, in row-major order."""
    return np.indices(shape).reshape(len(shape), -1).T


class PaddedTile:
    """Stores planes of one shape as flat arrays, padded at both ends so that no search or shift is out of bounds."""

    def __init__(self, shape: Shape, search_radii: Shape) -> None:
        self.shape = tuple(shape)
        self.strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        self.padding = int((np.add(search_radii, wiener.MAX_PATCH_WIDTH) * self.strides).sum()) + RUN_LENGTH
        self.size = math.prod(shape) + 2 * self.padding
        *row_radii, column_radius = search_radii
        columns = np.arange(RUN_LENGTH * (2 * column_radius // RUN_LENGTH + 1)) - column_radius
        rows = (list_box_offsets([2 * radius + 1 for radius in row_radii]) - row_radii) @ self.strides[:-1]
        self._run_offsets = np.add.outer(rows, columns[::RUN_LENGTH]).ravel()
        self._window_penalty = np.tile(np.where(columns > column_radius, EXCLUDED, 0).astype(np.int16), len(rows))

    def flatten(self, planes: Array) -> Array:
        flat = np.zeros((*planes.shape[: planes.ndim - len(self.shape)], self.size), planes.dtype)
        self.unflatten(flat)[...] = planes
        return flat

    def unflatten(self, flat: Array) -> Array:
        """Return a view of `flat` with the tile's shape."""
        return flat[..., self.padding : -self.padding].reshape(*flat.shape[:-1], *self.shape)

    def sum_boxes(self, flat: Floats, box_shape: Shape, centered: bool = False) -> Floats:
        """Sum `flat` over the box that ends at each pixel, or is `centered` on it. Boxes wrap to the next row."""
        for length, stride in zip(box_shape, self.strides, strict=True):
            span = (length - 1) * stride
            sums = np.zeros_like(flat)
            interior = sums[..., span // 2 if centered else span :][..., : self.size - span]
            for shift in range(0, span + 1, stride):
                interior += flat[..., shift : shift + self.size - span]
            flat = sums
        return flat

    def select_references(self, patch_shape: Shape, steps: Shape, iteration: int) -> Indices:
        """Return the flat indices of a lattice of patches that covers the tile, shifted in each `iteration`."""
        starts = []
        for axis, (length, side, step) in enumerate(zip(self.shape, patch_shape, steps, strict=True)):
            lattice = np.arange(-(iteration * (3 - axis % 2) % step), length - side + step, step)
            starts.append(lattice.clip(0, length - side) * self.strides[axis])
        return np.asarray(reduce(np.add.outer, starts).ravel() + self.padding)

    def group_patches(self, guide: Floats, patch_shape: Shape, references: Indices, thresholds: Floats) -> PatchGroups:
        """Match blocks in `guide`. It and the references' `thresholds` on the mean difference are in units of sigma."""
        penalty = np.full(self.size, EXCLUDED, np.int16)
        self.unflatten(penalty)[*map(slice, np.subtract(self.shape, patch_shape) + 1)] = 0
        taps = list_box_offsets(patch_shape) @ self.strides
        quantized = (guide * np.float32(STEPS_PER_SIGMA)).clip(-(2**30), 2**30).astype(np.int32).astype(np.int16)
        buffers = np.empty_like(self._window_penalty), np.zeros(self.size, np.uint8)
        search = BlockSearch(quantized, penalty, taps, self._run_offsets, self._window_penalty, *buffers)
        thresholds = np.minimum(thresholds * np.float32(STEPS_PER_SIGMA * len(taps)), EXCLUDED).astype(np.int16)
        groups = PatchGroups(np.empty((len(references), MAX_GROUP_SIZE), np.int64), np.empty(len(references), np.int64))
        group_count = find_groups(search, references, thresholds, MIN_GROUP_SIZE, groups)
        return PatchGroups(groups.members[:group_count], groups.sizes[:group_count])

    def filter_plane(
        self, noisy: Floats, pilot: Floats, variance: Floats, correlation: Floats, shape: Shape, groups: PatchGroups
    ) -> Floats:
        """Return the weighted mean of the patch estimates that cover each pixel. `shape` is that of a patch."""
        pixel_count = math.prod(shape)
        matrix = np.eye(wiener.SIZE, dtype=np.float32)
        matrix[:pixel_count, :pixel_count] = correlation
        lane_mask = (np.arange(wiener.SIZE) < pixel_count).astype(np.float32)
        row_mask = (np.arange(wiener.MAX_PATCH_WIDTH) < shape[-1]).astype(np.float32)
        row_offsets = list_box_offsets(shape[:-1]) @ self.strides[:-1]
        layout = wiener.PatchLayout(row_offsets, shape[-1], lane_mask, row_mask, matrix.ravel())
        plane = wiener.PlaneBuffers(noisy, pilot, variance, np.zeros_like(noisy), np.zeros_like(noisy))
        wiener.filter_groups(plane, layout, groups, wiener.allocate_workspace(MAX_GROUP_SIZE))
        weight = self.sum_boxes(plane.weight, shape)
        return np.divide(plane.weighted_sum, weight, out=pilot.copy(), where=weight > 0)
