"""Give each object its own id, from a foreground probability, from one marker per object, or from both.

The objects are proposed as regions, and an energy with a few candidate ids per pixel refines them.
"""

from dataclasses import replace

import numpy as np
from skimage.measure import label as label_components

from mrfcli.arrays import Array, Floats, Indices, Mask
from mrfcli.errors import InputError, Option
from mrfcli.imaging.raster import Raster
from mrfcli.solvers.memory import NO_MODEL
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import SegmentInputs
from mrfcli.tasks.segment.instances import proposals
from mrfcli.tasks.segment.instances.refinement import MAX_LOGIT, refine_regions
from mrfcli.tasks.segment.lattice import Lattice

ENERGY_PER_TILE = "instances are solved in tiles, each with its own energy"
IMAGE_SIGMA = 0.7


def label_instances(raster: Raster, inputs: SegmentInputs, nodata: Mask, config: SegmentConfig) -> TaskResult:
    """Return the ids, with 0 for the background and `nodata`: those of the markers, or else 1, 2, ..."""
    _check_inputs(inputs, config)
    lattice = Lattice.from_voxel_size(raster.voxel_size)
    gray = proposals.blur(_compute_gray(raster, nodata), IMAGE_SIGMA, lattice.spacing)
    ids, markers = (None, None) if inputs.scribbles is None else _number_markers(np.where(nodata, 0, inputs.scribbles))
    if (scores := inputs.probabilities) is not None:
        planes = scores.compute_logits(gray.shape, tuple(slice(0, length) for length in gray.shape))
        logits = np.where(scores.find_missing(gray.shape), -MAX_LOGIT, planes[1] - planes[0]).clip(
            -MAX_LOGIT, MAX_LOGIT
        )
    else:
        assert markers is not None
        logits = proposals.estimate_marker_logits(gray, markers, lattice.spacing, config.instance_radius)
    mask = (logits > 0) & ~nodata
    regions = proposals.split_foreground(mask, gray, markers, lattice.spacing)
    solution = refine_regions(
        regions, logits, gray, nodata if markers is None else nodata | (markers > 0), lattice, config
    )
    labels = _keep_main_components(solution.labels, markers)
    is_used = np.bincount(labels.ravel(), minlength=1) > 0
    is_used[0] = False
    ids = is_used.cumsum() if ids is None else ids
    array = ids.astype(np.promote_types(np.min_scalar_type(ids[-1]), np.uint16))[labels]
    warnings = () if is_used.any() else ("no object was found",)
    return TaskResult(
        array, replace(solution, labels=labels), ENERGY_PER_TILE, {"instances": int(is_used.sum())}, warnings
    )


def _check_inputs(inputs: SegmentInputs, config: SegmentConfig) -> None:
    keys = "box clicks background_clicks classes color_prior pretrained "
    keys += "superpixels tight points label_subsets cooccurrence"
    given = [key for key in keys.split() if getattr(config, key, None)]
    given += [key for key in ("trimap", "shapes", "previous") if getattr(inputs, key) is not None]
    given += ["regions"] * bool(inputs.regions) + ["refined"] * inputs.returns_probabilities
    if given:
        raise InputError(t"{Option('instances')} cannot be combined with {Option(given[0])}")
    if inputs.keep_energy:
        raise InputError(t"{NO_MODEL} {ENERGY_PER_TILE}")
    if inputs.probabilities is None and inputs.scribbles is None:
        raise InputError(t"{Option('instances')} needs {Option('probabilities')}, or markers in {Option('scribbles')}")
    if inputs.probabilities is not None and (count := len(inputs.probabilities.ids)) != 2:
        raise InputError(t"{Option('instances')} needs the probability of one foreground class, not of {count} labels")


def _compute_gray(raster: Raster, nodata: Mask) -> Floats:
    """Return the mean of the channels with zero mean and unit variance, and its median where it is unknown."""
    gray = raster.values.mean(-1, dtype=np.float64)
    is_known = ~nodata & np.isfinite(gray)
    if not is_known.any():
        raise InputError("every pixel is nodata or transparent, so there is nothing to segment")
    known = gray[is_known]
    gray[~is_known] = np.median(known[:: len(known) // 100_000 | 1])
    return np.asarray((gray - known.mean()) / (known.std() or 1), np.float32)


def _number_markers(scribbles: Array) -> tuple[Array, Indices]:
    """Return 0 and the sorted marker ids, and each pixel's index into them. With one id, each component is a marker."""
    is_marked = scribbles != 0
    ids, indices = np.unique(scribbles[is_marked], return_inverse=True)
    if not ids.size or not 0 < ids[0] <= ids[-1] < 2**32 or (ids % 1).any():
        raise InputError("the scribbles must hold at least one marker id, an integer from 1 to 2**32 - 1")
    if len(ids) == 1 and (components := _label_components(is_marked, is_marked.ndim)).max() > 1:
        return np.arange(components.max() + 1), components
    markers = np.zeros(scribbles.shape, np.int32)
    markers[is_marked] = indices + 1
    return np.append(0, ids.astype(np.int64)), markers


def _label_components(labels: Array, connectivity: int) -> Indices:
    return np.asarray(label_components(labels, connectivity=connectivity), np.int32)  # type: ignore[no-untyped-call]


def _keep_main_components(labels: Indices, markers: Indices | None) -> Indices:
    """Clear all but the largest component of each label, among those that hold its marker if it has one."""
    components = _label_components(labels, 1)
    sizes = np.bincount(components.ravel())
    if markers is not None:
        sizes[components[markers > 0]] += labels.size
    owners = np.zeros(len(sizes), np.int32)
    owners[components] = labels
    order = np.lexsort((-sizes, owners))
    owners[order[1:][np.diff(owners[order]) == 0]] = 0
    return owners[components]
