"""A classifier's scores per pixel and label, and their conversion to logits at the image's resolution."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Mask, Shape
from mrfcli.errors import InputError
from mrfcli.imaging.resampling import interpolate_region, resize_nearest
from mrfcli.runtime.tiling import Region

MIN_PROBABILITY = np.float32(1e-6)
MAX_LOGIT = 1e4
SAMPLE_COUNT = 1 << 16


class ClassScores(NamedTuple):
    values: Array  # at the classifier's resolution, with the image's axes followed by the label axis
    kind: str  # probabilities, logits or classes
    ids: tuple[int, ...]
    scale: float  # for probabilities, the value that represents 1; for classes, the logit of a pixel's own class
    shape_description: str  # the stored shape, with "L=" before the number of labels
    biases: Floats | None = None  # per label, added to its logit
    conversions: tuple[Callable[[Array], Array], ...] = ()  # those that made `values` from the stored ones

    def describe_input(self) -> dict[str, Any]:
        return {"read_as": self.kind, "shape": self.shape_description, "labels": len(self.ids)}

    def map_values(self, transform: Callable[[Array], Array]) -> ClassScores:
        return self._replace(values=transform(self.values))

    def find_missing(self, shape: Shape) -> Mask:
        """Return a mask, broadcastable to the image's `shape`, of the pixels with a NaN score."""
        if self.values.dtype.kind != "f" or not np.isnan(self.values.max()):
            return np.zeros((1,) * len(shape), bool)
        return resize_nearest(np.asarray(np.isnan(self.values).any(-1)), shape)

    def compute_logits(self, shape: Shape, region: Region, labels: Any = ...) -> Floats:
        """Return the (L, ...) logits of `labels` in `region` of an image of `shape`, by linear interpolation."""
        factors = np.divide(shape, self.values.shape[:-1]).tolist()
        return interpolate_region(self.values, factors, region, lambda values: self._convert_to_logits(values)[labels])

    def expand_per_label(self, by_id: Sequence[float], default: float, key: str) -> Floats:
        """Return one number per label from the config list `by_id`. For a class map, it may omit trailing ids."""
        if by_id and len(by_id) != len(self.ids) and self.kind != "classes":
            raise InputError(f"{key} has {len(by_id)} numbers, but the probabilities have {len(self.ids)} labels")
        return np.array([by_id[label_id] if label_id < len(by_id) else default for label_id in self.ids], np.float32)

    def compute_cell_logits(self, cells: Region) -> Floats:
        """Return the (L, ...) logits of `cells`, the pixels at the classifier's resolution."""
        return self._convert_to_logits(self.values[cells])

    def _convert_to_logits(self, values: Array) -> Floats:
        logits = self._convert_without_biases(values)
        return logits if self.biases is None else logits + self.biases.reshape(-1, *[1] * (logits.ndim - 1))

    def _convert_without_biases(self, values: Array) -> Floats:
        """Convert (..., L) `values` to (L, ...) logits. A single channel is the foreground of two labels."""
        planes = np.moveaxis(values, -1, 0)
        if self.kind == "classes":
            return np.asarray(np.equal.outer(self.ids, planes[0]) * np.float32(self.scale))
        planes = np.nan_to_num(planes.astype(np.float32, order="C"), copy=False)
        if self.kind == "logits":
            planes.clip(-MAX_LOGIT, MAX_LOGIT, out=planes)
            return np.concatenate([0 * planes, planes]) if len(planes) == 1 else planes
        planes /= np.float32(self.scale)
        planes = np.concatenate([1 - planes, planes]) if len(planes) == 1 else planes
        return np.asarray(np.log(planes.clip(MIN_PROBABILITY, 1)))


def add_class_ids(scores: ClassScores, scribble_ids: Sequence[int]) -> ClassScores:
    """Add the `scribble_ids` that a non-binary class map lacks."""
    is_extensible = scores.kind == "classes" and scores.ids != (0, 1)
    return scores._replace(ids=tuple(sorted({*scores.ids, *scribble_ids}))) if is_extensible else scores
