"""Read scribbles, stored as ids or drawn in color on a uniform canvas, a transparent layer or the image itself."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, read_aligned_input
from mrfcli.formats.annotations.label_encoding import LabelEncoding, classify_label_image
from mrfcli.formats.annotations.scribble_colors import COLOR_TOLERANCE, compute_color_distance, extract_scribble_ids
from mrfcli.formats.streams import prefix_errors
from mrfcli.imaging.previews import make_label_palette


class ScribbleMap(NamedTuple):
    ids: Array  # (..., H, W), with 0 for unmarked pixels
    palette: Array  # (256, 3)
    is_color_coded: bool  # the ids were assigned by color: 1, 2, ... for white, yellow, red, green, blue, ..., black

    def format_colors(self) -> dict[int, str]:
        return {scribble_id: f"#{bytes(color).hex()}" for scribble_id, color in enumerate(self.palette)}

    def renumber_to_match(self, palette: Array, used_ids: set[int]) -> ScribbleMap:
        """Give each scribble color its id in an earlier result with `palette` and `used_ids`, or else an unused id."""
        if not self.is_color_coded:
            return self._replace(palette=np.where(np.isin(range(256), list(used_ids))[:, None], palette, self.palette))
        palette = palette.copy()
        previous_ids = sorted(used_ids - {0})
        unused_ids = iter(sorted(set(range(1, 256)) - used_ids))
        new_ids = np.zeros(256, np.uint8)
        for scribble_id in range(1, int(self.ids.max()) + 1):
            distances = compute_color_distance(palette[previous_ids], self.palette[scribble_id])
            is_match = distances.min(initial=255) <= 2 * COLOR_TOLERANCE
            new_ids[scribble_id] = previous_ids[distances.argmin()] if is_match else next(unused_ids, 255)
            if new_ids[scribble_id] not in used_ids:
                palette[new_ids[scribble_id]] = self.palette[scribble_id]
        return ScribbleMap(new_ids[self.ids], palette, False) if set(previous_ids) & set(new_ids.tolist()) else self


def read_scribbles(path: Path, reference: ReferenceImage, stated: LabelEncoding | None = None) -> ScribbleMap:
    raster = read_aligned_input(path, reference)
    if raster.metadata.nodata is not None or raster.masked is not None:  # nodata is unmarked
        is_nodata = raster._replace(alpha=None, sentinels=()).find_missing()
        indices = None if raster.indices is None else np.where(is_nodata[..., 0], 0, raster.indices)
        raster = raster._replace(
            values=np.where(is_nodata, raster.values.dtype.type(0), raster.values), indices=indices
        )
    if raster.metadata.geometry and raster.values.shape[-1] == 1:  # medical formats always hold ids
        return ScribbleMap(raster.values[..., 0], make_label_palette(), False)
    frame = reference.raster.get_frame(len(raster.shape))

    def concatenate_slices(array: Array) -> Array:  # into one tall image, so that all slices get the same ids
        return array.reshape(-1, *array.shape[len(frame.shape) - 1 :])

    raster = raster._replace(masked=None).map_arrays(concatenate_slices)
    image = concatenate_slices(frame.values)
    encoding = classify_label_image(raster, "scribbles", image, stated)
    if encoding == "colors":
        with prefix_errors(path):
            ids, palette = extract_scribble_ids(raster, image, raster.metadata.is_lossy)
        return ScribbleMap(ids.reshape(frame.shape), palette, True)
    ids = np.asarray(raster.indices) if encoding == "indices" else raster.values[..., 0]
    palette = raster.palette if raster.palette is not None and encoding == "indices" else make_label_palette()
    return ScribbleMap(ids.reshape(frame.shape), palette, False)
