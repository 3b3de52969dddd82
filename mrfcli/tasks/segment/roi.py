"""The region of interest of a volume, in a canonical orientation, so that the stored axis order changes no result."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Labels, Mask, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.energy.model import Energy
from mrfcli.imaging.filters import find_bounding_box
from mrfcli.runtime.tiling import Region, make_tile
from mrfcli.tasks.segment.inputs import Click, SegmentProblem
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.pyramid import HARD_CONSTRAINT_COST

MARGIN_FRACTION = 0.15  # the initial margin, over the longest side of the bounding box
MIN_MARGIN = 4.0  # voxels
GROWTH_FRACTION = 0.75  # the growth at a face that an object touches, over the region's longest side
ORIENTATION_SAMPLE_COUNT = 16  # per half of an axis


class OrientedRoi(NamedTuple):
    volume_shape: Shape
    region: Region
    axis_order: Shape  # the volume's axis for each oriented axis
    flipped_axes: Shape  # the oriented axes that are reversed

    @classmethod
    def from_shape(cls, shape: Shape) -> OrientedRoi:
        return cls(shape, make_full_region(shape), tuple(range(len(shape))), ())

    @classmethod
    def from_region(cls, region: Region, values: Array, lattice: Lattice) -> OrientedRoi:
        """Order the axes by descending spacing, then by length. Each axis starts at the brighter half of `values`."""
        shape = values[region].shape[:-1]
        halves = [np.linspace(0, (length - 1) // 2, ORIENTATION_SAMPLE_COUNT).astype(int) for length in shape]
        indices = [np.concatenate([half, length - 1 - half]) for half, length in zip(halves, shape, strict=True)]
        sample = np.nan_to_num(values[region][np.ix_(*indices)].astype(np.float64), posinf=0, neginf=0)
        asymmetry = [np.subtract(*np.split(sample, 2, axis)).sum() for axis in range(len(shape))]
        order = sorted(range(len(shape)), key=lambda axis: (-lattice.spacing[axis], shape[axis], abs(asymmetry[axis])))
        flipped = tuple(index for index, axis in enumerate(order) if asymmetry[axis] < 0)
        return cls(values.shape[:-1], region, tuple(order), flipped)

    def extract_view(self, array: Array) -> Array:
        """Return an oriented view of the region of `array`, whose first axes are the volume's."""
        return self.orient_array(array[self.region])

    def orient_array(self, array: Array) -> Array:
        return np.flip(array.transpose(*self.axis_order, *range(len(self.axis_order), array.ndim)), self.flipped_axes)

    def orient_lattice(self, lattice: Lattice) -> Lattice:
        return Lattice(tuple(lattice.spacing[axis] for axis in self.axis_order))

    def crop_problem(self, problem: SegmentProblem) -> SegmentProblem:
        """Probabilities may have a lower resolution, so they are only oriented. Their mode uses the whole volume."""
        scores = problem.probabilities
        return problem._replace(
            region_labels=self.extract_view(problem.region_labels),
            scribble_labels=None if problem.scribble_labels is None else self.extract_view(problem.scribble_labels),
            previous=None if problem.previous is None else self.extract_view(problem.previous),
            probabilities=None if scores is None else scores.map_values(self.orient_array),
            clicks=[Click(pixel, label) for point, label in problem.clicks if (pixel := self._orient_pixel(point))],
        )

    def _orient_pixel(self, pixel: Shape) -> Shape | None:
        """Return the index of the volume's `pixel` in an oriented view, or None if it lies outside the region."""
        offsets = [
            (pixel[axis] - self.region[axis].start, self.region[axis].stop - 1 - pixel[axis])
            for axis in self.axis_order
        ]
        return (
            None if np.min(offsets) < 0 else tuple(pair[axis in self.flipped_axes] for axis, pair in enumerate(offsets))
        )

    def _get_interior_faces(self, labels: Labels) -> dict[tuple[int, int], Labels]:
        """Return, by (axis, side), the faces inside the volume of the oriented `labels`, at any resolution."""
        unoriented = np.flip(labels, self.flipped_axes).transpose(np.argsort(self.axis_order))
        return {
            (axis, side): unoriented.take(-side, axis).ravel()
            for axis, span in enumerate(self.region)
            for side, is_interior in enumerate((span.start > 0, span.stop < self.volume_shape[axis]))
            if is_interior
        }

    def grow_region(self, labels: Labels, exterior_label: int, lattice: Lattice) -> Region:
        """Return the region, expanded at each face that has another label than the exterior one."""
        growth = lattice.to_pixel_counts(GROWTH_FRACTION * _measure_extent(self.region, lattice))
        halo = [[0, 0] for _ in self.region]
        for (axis, side), face in self._get_interior_faces(labels).items():
            if (face != exterior_label).any():
                halo[axis][side] = growth[axis]
        return make_tile(self.region, halo, self.volume_shape).window

    def embed_energy(self, energy: Energy, exterior_label: int) -> Energy:
        """Return `energy` on the whole volume, with the voxels outside the region fixed to `exterior_label`."""
        unary = np.full((*self.volume_shape, energy.label_count), HARD_CONSTRAINT_COST, np.int32)
        unary[..., exterior_label] = 0
        self.extract_view(unary)[...] = energy.get_dense_unary()
        weights = np.zeros((len(energy.weights), *self.volume_shape), energy.weights.dtype)
        self.extract_view(np.moveaxis(weights, 0, -1))[...] = np.moveaxis(energy.weights, 0, -1)
        signs = [-1 if axis in self.flipped_axes else 1 for axis in range(len(self.region))]
        return Energy(unary, weights, offsets=(energy.to_arrays()["offsets"] * signs)[:, np.argsort(self.axis_order)])


def find_initial_region(mask: Mask, lattice: Lattice) -> Region:
    """Return the bounding box of `mask` with a margin."""
    region = find_bounding_box(mask) or make_full_region(mask.shape)
    halo = lattice.to_pixel_counts(max(MARGIN_FRACTION * _measure_extent(region, lattice), MIN_MARGIN))
    return make_tile(region, halo, mask.shape).window


def _measure_extent(region: Region, lattice: Lattice) -> float:
    return float(max((span.stop - span.start) * size for span, size in zip(region, lattice.spacing, strict=True)))
