"""Compare the areas on the ground that two GeoTIFFs cover."""

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.imaging.raster import Raster

PIXEL_SCALE_TAG, TIEPOINT_TAG, TRANSFORMATION_TAG, KEY_DIRECTORY_TAG = 33550, 33922, 34264, 34735
RASTER_TYPE_KEY, GEOGRAPHIC_CRS_KEY, PROJECTED_CRS_KEY = 1025, 2048, 3072
PIXEL_IS_POINT, USER_DEFINED_CRS = 2, 32767


def _read_footprint(raster: Raster) -> tuple[Floats, int] | None:
    """Return the (x, y) of the top left, top right and bottom left corners, and the EPSG code or 0."""
    tags = {code: values for code, _, _, values, _ in raster.metadata.geo_tags}
    directory = tags.get(KEY_DIRECTORY_TAG, [])
    keys: dict[int, int] = dict(zip(directory[4::4], directory[7::4], strict=False))
    height, width = raster.shape[-2:]
    corners = np.array([[0, 0], [width, 0], [0, height]]) - 0.5 * (keys.get(RASTER_TYPE_KEY) == PIXEL_IS_POINT)
    crs = keys.get(PROJECTED_CRS_KEY, keys.get(GEOGRAPHIC_CRS_KEY, 0)) % USER_DEFINED_CRS
    if len(matrix := tags.get(TRANSFORMATION_TAG, ())) == 16:
        return corners @ np.array([matrix[:2], matrix[4:6]]).T + (matrix[3], matrix[7]), crs
    if len(tiepoint := tags.get(TIEPOINT_TAG, ())) == 6 and len(scale := tags.get(PIXEL_SCALE_TAG, ())) > 1:
        return (corners - tiepoint[:2]) * (scale[0], -scale[1]) + tiepoint[3:5], crs
    return None


def describe_footprint_mismatch(raster: Raster, image: Raster) -> str | None:
    """Describe the difference, or return None if there is none or if either file is not georeferenced."""
    if not (actual := _read_footprint(raster)) or not (expected := _read_footprint(image)):
        return None
    if actual[1] and expected[1] and actual[1] != expected[1]:
        return f"its coordinate system is EPSG:{actual[1]}, not EPSG:{expected[1]}"
    pixel_size = (np.linalg.norm(expected[0][1:] - expected[0][0], axis=1) / raster.shape[:-3:-1]).max()
    errors = abs(actual[0] - expected[0]).max(1)
    # Programs differ by half a pixel in what a coordinate names, and a coarser grid's size is rounded.
    if errors.max() <= pixel_size * (0.51 if raster.shape[-2:] == image.shape[-2:] else 1):
        return None
    corner = int(np.argmax(errors > 0.99 * errors.max()))
    name = ("top left", "top right", "bottom left")[corner]
    return "its {} corner is at ({:.10g}, {:.10g}), not ({:.10g}, {:.10g})".format(
        name, *actual[0][corner], *expected[0][corner]
    )
