import numpy as np
import pytest

from mrfcli.errors import InputError, format_error
from mrfcli.imaging.raster import Metadata, as_raster, from_array, infer_axes


@pytest.mark.parametrize(
    ("shape", "expected"), [((60, 80), "YX"), ((60, 80, 3), "YXC"), ((10, 60, 80), "ZYX"), ((10, 60, 80, 3), "ZYXC")]
)
def test_infer_axes_of_unambiguous_shape(shape, expected):
    assert infer_axes(shape) == expected


def test_infer_axes_error_names_option_of_each_interface():
    with pytest.raises(InputError, match="give axes=") as caught:
        as_raster("image", np.zeros((50, 60, 80)))
    assert "give --axes" in format_error(caught.value)


@pytest.mark.parametrize("axes", ["ZYXC", "CZYX", "XYZT", "TCYX"])
def test_to_stored_array_inverts_from_array(axes):
    expected = np.arange(2 * 5 * 6 * 7).reshape(2, 5, 6, 7)
    assert np.array_equal(from_array(expected, axes).to_stored_array(), expected)


def test_as_raster_converts_mask_to_nodata():
    values = np.ma.masked_equal(np.arange(12).reshape(3, 4), 5)
    assert np.array_equal(as_raster("image", values).find_nodata()[..., 0], values.mask)


def test_get_spatial_metadata_drops_value_interpretation():
    metadata = Metadata(icc_profile=b"icc", nodata=0, png_text="text", dpi=(72, 72), exif=b"exif")
    assert metadata.get_spatial_metadata() == Metadata(keeps_display_settings=False, dpi=(72, 72), exif=b"exif")


def test_get_affine_converts_spacing_to_millimeters():
    raster = from_array(np.zeros((4, 5, 6)), "ZYX").with_spacing([3, 2, 1])._replace(unit="cm")
    assert np.array_equal(raster.get_affine(), np.diag([-10, -20, 30, 1]))
