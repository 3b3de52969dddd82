"""EXIF metadata: the orientation is applied to the pixels, and the descriptive tags are copied to the output."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

from mrfcli.imaging.raster import Raster

Tag, Directory = ExifTags.Base, ExifTags.IFD
# Only these are copied from IFD0, whose other tags describe a TIFF's storage. IFD1's thumbnail would show the input.
TEXT_TAGS = (Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Software, Tag.DateTime, Tag.Artist, Tag.Copyright)
_WINDOWS_TAGS = (Tag.Rating, Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords, Tag.XPSubject)
_STALE_TAGS = (Tag.ExifImageWidth, Tag.ExifImageHeight, Directory.Interop)
MAX_EXIF_BYTES = 65_000  # fits in one JPEG segment


def get_orientation(exif: Image.Exif) -> int:
    orientation = exif.get(Tag.Orientation, 1)
    return orientation if isinstance(orientation, int) else 1


def encode_preserved_exif(exif: Image.Exif, excluded_tags: tuple[int, ...] = ()) -> bytes | None:
    """Encode the tags that an output keeps. Skip malformed entries, and the largest ones if the rest would not fit."""
    main_entries = {tag: exif[tag] for tag in (*TEXT_TAGS, *_WINDOWS_TAGS) if tag in exif and tag not in excluded_tags}
    for dropped_tags in (_STALE_TAGS, (*_STALE_TAGS, Tag.MakerNote, Tag.UserComment)):
        preserved = Image.Exif()
        preserved.update({tag: value for tag, value in main_entries.items() if _is_writable({tag: value})})
        for directory in (Directory.Exif, Directory.GPSInfo):
            candidates = ((tag, value) for tag, value in exif.get_ifd(directory).items() if tag not in dropped_tags)
            if entries := {tag: value for tag, value in candidates if _is_writable({directory: {tag: value}})}:
                preserved[directory] = entries
        if len(data := preserved.tobytes()) <= MAX_EXIF_BYTES:
            return data if len(preserved) else None
    return None


def _is_writable(entries: dict[int, Any]) -> bool:
    exif = Image.Exif()
    exif.update(entries)
    try:
        return bool(exif.tobytes())
    except Exception:  # Pillow raises nearly any exception type for a value that does not match its tag
        return False


def parse_exif(data: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    if data:
        exif.load(data)
    return exif


def apply_orientation(raster: Raster, orientation: int) -> Raster:
    """Return `raster` upright. The EXIF orientations 5 to 8 are the transposes of 1 to 4."""
    if not 2 <= orientation <= 8:
        return raster
    row_axis, column_axis = len(raster.shape) - 2, len(raster.shape) - 1
    if orientation > 4:
        metadata = raster.metadata
        resolution = metadata.resolution and (*metadata.resolution[1::-1], metadata.resolution[2])
        metadata = metadata._replace(dpi=metadata.dpi and metadata.dpi[::-1], resolution=resolution)
        raster = raster.map_arrays(lambda array: array.swapaxes(row_axis, column_axis))._replace(metadata=metadata)
    flipped_axes = {2: (column_axis,), 3: (row_axis, column_axis), 0: (row_axis,)}.get(orientation % 4, ())
    return raster.map_arrays(lambda array: np.ascontiguousarray(np.flip(array, flipped_axes)))
