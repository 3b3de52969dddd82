"""3D Slicer's .seg.nrrd, which is cropped to its segments and puts overlapping ones in separate layers."""

from collections.abc import Mapping
from itertools import count, takewhile

import numpy as np

from mrfcli.arrays import Array
from mrfcli.imaging.geometry import Geometry
from mrfcli.imaging.raster import Raster


def merge_layers(layers: Array, fields: Mapping[str, str]) -> Array:
    """Return the ids of the segments in (..., C) `layers`: their label values if distinct, and otherwise 1, 2, ...

    Where segments overlap, the later one is kept, as in Slicer's own export.
    """
    prefixes = (f"Segment{index}_" for index in count())
    names = takewhile(lambda prefix: any(prefix + key in fields for key in ("ID", "Layer")), prefixes)
    segments = [
        (int(fields.get(f"{name}Layer", index)), int(fields.get(f"{name}LabelValue", 1)))
        for index, name in enumerate(names)
    ]
    values = [value for _, value in segments]
    ids = values if len(set(values)) == len(values) else list(range(1, len(values) + 1))
    merged = np.zeros(layers.shape[:-1], np.min_scalar_type(max(ids)))
    for segment_id, (layer, value) in zip(ids, segments, strict=True):
        merged[layers[..., layer] == value] = segment_id
    return merged


def restore_extent(segmentation: Raster, image: Raster) -> Raster:
    """Pad or crop `segmentation` to the extent of `image`, or to the union of both if that is cropped too."""
    geometry, image_geometry = segmentation.metadata.geometry, image.metadata.geometry
    if not (geometry and geometry.is_cropped and image_geometry and len(segmentation.shape) == 3 <= len(image.shape)):
        return segmentation
    origins = (np.linalg.solve(geometry.affine, np.array(affine)[:, 3]) for affine in image_geometry.affines)
    start = np.rint(min(origins, key=lambda origin: abs(origin).max())[2::-1]).astype(int)  # in segmentation voxels
    stop = start + image.shape[-3:]
    if (stop <= 0).any() or (start >= segmentation.shape).any():
        return segmentation
    if image_geometry.is_cropped:
        start, stop = np.minimum(start, 0), np.maximum(stop, segmentation.shape)
    overlap = segmentation.values[tuple(map(slice, start.clip(0), stop, strict=True))]
    padding = np.c_[-start, stop - segmentation.shape].clip(0)
    affine = geometry.affine
    affine[:, 3] = affine @ (*start[::-1], 1)
    metadata = segmentation.metadata._replace(geometry=Geometry.from_affines(affine))
    return segmentation._replace(values=np.pad(overlap, [*padding, (0, 0)]), metadata=metadata)
