import io
from pathlib import Path

import numpy as np
import pytest
import scenes
from PIL import ExifTags, Image, ImageOps

from mrfcli.formats.images.reader import read_raster

Tag, Directory = ExifTags.Base, ExifTags.IFD


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "mode"), [("in.jpg", "RGB"), ("in.png", "P"), ("in.tif", "RGB"), ("in.webp", "RGB")])
def test_exif_orientation_is_applied(shell, orientation, name, mode):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    scenes.save_image(name, Image.fromarray(scenes.make_texture((9, 12, 3))).convert(mode), exif=exif)
    with Image.open(io.BytesIO(Path(name).read_bytes())) as image:
        expected = ImageOps.exif_transpose(image).convert("RGB")
    assert np.array_equal(read_raster(Path(name)).values, expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_is_preserved_except_for_orientation(shell, suffix):
    exif = Image.Exif()
    exif.update({Tag.Orientation: 6, Tag.Copyright: "CC0"})
    exif.update({Directory.Exif: {Tag.ISOSpeedRatings: 6400}, Directory.GPSInfo: {1: "N"}})
    scenes.save_image("x.jpg", scenes.make_disc()[0], exif=exif, quality=95)
    shell(f"denoise x.jpg --sigma 8 -o o.{suffix}")
    with Image.open(f"o.{suffix}") as image:
        actual = image.getexif()
        assert (image.size, actual.get(Tag.Orientation, 1), actual[Tag.Copyright]) == ((60, 80), 1, "CC0")
        assert actual.get_ifd(Directory.Exif)[Tag.ISOSpeedRatings] == 6400
        assert actual.get_ifd(Directory.GPSInfo)[1] == "N"
