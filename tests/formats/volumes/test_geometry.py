"""Frames, units, time steps and segmentations of medical files, read and written without a solve."""

from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile

from mrfcli.errors import InputError
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, read_aligned_input
from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.images.writer import describe_output_losses, encode_raster
from mrfcli.formats.volumes.headers import list_data_files
from mrfcli.formats.volumes.itk import import_simpleitk

pytestmark = pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")

SCAN = np.arange(6 * 20 * 30, dtype=np.int16).reshape(6, 20, 30)


@pytest.fixture
def itk(shell):
    return import_simpleitk(Path())


def convert_file(source, target):
    Path(target).write_bytes(encode_raster(Path(target), read_raster(Path(source))))


def read_aligned_values(name, image_name):
    reference = ReferenceImage(Path(image_name), read_raster(Path(image_name)))
    return read_aligned_input(Path(name), reference).values[..., 0]


def make_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


def save_dicom(frames, sop_class, **attributes):
    dataset = make_item(SOPClassUID=sop_class, **attributes)
    dataset.set_pixel_data(frames, "MONOCHROME2", 16)
    dataset.save_as("x.dcm", enforce_file_format=True)


def save_enhanced_dicom(indices, tilt=0):
    """Save the slices `indices` of SCAN, 2 mm apart, each with the rescale slope index + 2."""
    shared = make_item(
        PlaneOrientationSequence=[make_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[make_item(PixelSpacing=[1, 1], SliceThickness=5)],
    )
    groups = [
        make_item(
            PlanePositionSequence=[make_item(ImagePositionPatient=[0, tilt * index, 2 * index])],
            PixelValueTransformationSequence=[make_item(RescaleSlope=index + 2, RescaleIntercept=-index)],
        )
        for index in indices
    ]
    sequences = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": groups}
    save_dicom(SCAN[indices], pydicom.uid.EnhancedCTImageStorage, **sequences)


@pytest.mark.parametrize("indices", [[3, 1, 5, 0, 2, 4], [5, 4, 3, 2, 1, 0], [*range(6)] * 2, sorted([*range(6)] * 2)])
def test_enhanced_dicom_uses_position_and_rescaling_of_each_frame(itk, indices):
    save_enhanced_dicom(indices)
    raster, index = read_raster(Path("x.dcm")), np.arange(6)[:, None, None]
    assert raster.axes == ("ZYX" if len(indices) == 6 else "TZYX")
    assert np.allclose(raster.values[..., 0], SCAN * (index + 2) - index)
    assert np.allclose(raster.get_affine(), np.diag([-1, -1, 2, 1]))


@pytest.mark.parametrize("indices", [[0, 1, 2, 4, 5], [0, 1, 2, 0, 1]])
def test_enhanced_dicom_rejects_missing_frames(itk, indices):
    save_enhanced_dicom(indices)
    with pytest.raises(InputError, match="missing"):
        read_raster(Path("x.dcm"))


def test_gantry_tilt_gives_determinant_as_volume_and_warns_for_nifti(itk):
    save_enhanced_dicom([*range(6)], tilt=1)
    raster = read_raster(Path("x.dcm"))
    assert raster.voxel_volume == pytest.approx(2)
    assert [text[:5] for text in describe_output_losses([Path("o.nii"), Path("o.nrrd")], raster)] == ["o.nii"]


def test_cine_dicom_frames_are_time_points(itk):
    save_dicom(SCAN, pydicom.uid.XRayAngiographicImageStorage, FrameTime=40, FrameIncrementPointer=0x00181063)
    convert_file("x.dcm", "o.nii")
    header = nibabel.load("o.nii").header
    assert (header.get_data_shape(), header.get_zooms()[3]) == ((30, 20, 1, 6), pytest.approx(0.04))


@pytest.mark.parametrize("name", ["o.mha", "o.nrrd", "o.nii", "o.tif"])
def test_time_step_survives_conversion(itk, name):
    image = nibabel.Nifti1Image(np.stack([SCAN, SCAN]).T, np.eye(4))
    image.header.set_zooms((1, 1, 1, 2500))
    image.header.set_xyzt_units("mm", "msec")
    nibabel.save(image, "x.nii")
    convert_file("x.nii", name)
    convert_file(name, "back.nii")
    assert [read_raster(Path(file)).spacing["T"] for file in (name, "back.nii")] == pytest.approx([2.5, 2.5])


@pytest.mark.parametrize("source", ["x.mha", "x.nrrd", "x.tif"])
@pytest.mark.parametrize("array", [SCAN, SCAN[0]], ids=["volume", "image"])
@pytest.mark.parametrize("target", ["o.mha", "o.nrrd"])
def test_output_overlays_input_in_itk(itk, source, array, target):
    if source == "x.tif":
        tifffile.imwrite(source, array)
    else:
        itk.WriteImage(itk.GetImageFromArray(array), source)
    convert_file(source, target)
    assert not itk.GetArrayFromImage(itk.ReadImage(source) - itk.ReadImage(target)).any()


def save_nrrd(name, array, origin=(0, 0, 0), fields=()):
    directions = np.r_[np.full((array.ndim - 3, 3), np.nan), np.diag([1, 1, 2])]
    header = {"space": "left-posterior-superior", "space directions": directions, "space origin": origin}
    nrrd.write(name, array, header | dict(fields), index_order="C")


def test_nrrd_units_are_converted_and_kept(itk):
    save_nrrd("x.nrrd", SCAN, fields={"space units": ["um"] * 3})
    convert_file("x.nrrd", "o.nrrd")
    assert read_raster(Path("o.nrrd")).voxel_size == pytest.approx((0.002, 0.001, 0.001))
    assert itk.ReadImage("o.nrrd").GetSpacing() == pytest.approx((1, 1, 2))


def test_nrrd_with_units_accepts_seeds_without_them(itk):
    save_nrrd("x.nrrd", SCAN, fields={"space units": ["um"] * 3})
    save_nrrd("s.nrrd", SCAN)
    assert np.array_equal(read_aligned_values("s.nrrd", "x.nrrd"), SCAN)


def test_imagej_calibration_is_applied_in_volume_formats(itk):
    tifffile.imwrite("x.tif", SCAN.astype("u2"), imagej=True, metadata={"axes": "ZYX", "cf": 0, "c0": -5, "c1": 0.5})
    convert_file("x.tif", "o.nii")
    assert np.array_equal(nibabel.load("o.nii").get_fdata().T, SCAN / 2 - 5)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_scaled_nifti_labels_are_integers(shell, dtype):
    nibabel.save(nibabel.Nifti1Image(SCAN.T % 8.0, np.eye(4), dtype=dtype), "s.nii")
    assert np.array_equal(read_raster(Path("s.nii")).values[..., 0], SCAN % 8)


def test_slicer_segmentation_is_merged_and_placed_by_origin(itk):
    expected = np.zeros(SCAN.shape, np.uint8)
    expected[2, 4:8, 5:9], expected[3, 6:9, 7:] = 1, 2
    layers = np.pad(np.stack([expected == 1, expected == 2], -1)[2:4, 4:9, 5:], [(0, 0), (0, 0), (0, 3), (0, 0)])
    fields = {"kinds": ["list", *["domain"] * 3], "Segment0_Layer": 0, "Segment1_Layer": 1}
    save_nrrd("x.nrrd", SCAN)
    save_nrrd("s.seg.nrrd", layers.astype("u1"), (5, 4, 4), fields)
    assert np.array_equal(read_aligned_values("s.seg.nrrd", "x.nrrd"), expected)


def test_slicer_segmentation_off_the_grid_is_rejected(itk):
    save_nrrd("x.nrrd", SCAN)
    save_nrrd("s.seg.nrrd", SCAN[:2], (0.5, 0, 0))
    with pytest.raises(InputError, match="origin"):
        read_aligned_values("s.seg.nrrd", "x.nrrd")


def test_eval_scores_union_of_cropped_segmentations(shell, itk):
    save_nrrd("result.seg.nrrd", np.ones((2, 4, 4), "u1"))
    save_nrrd("truth.seg.nrrd", np.ones((2, 4, 4), "u1"), (2, 0, 0))
    assert shell.run_json("eval segment result.seg.nrrd truth.seg.nrrd")["scores"]["dice"] == 0.5


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("x.mhd", "NDims = 3\nElementDataFile = a b.img\n", ["a b.img"]),
        ("x.mha", "ElementDataFile = LOCAL\n", []),
        ("x.mhd", "ElementDataFile = LIST 2D\r\na\r\nb\r\n", ["a", "b"]),
        ("x.nhdr", "NRRD0004\ndata file: s%02d.raw 3 1 -2\n", ["s03.raw", "s01.raw"]),
        ("x.nrrd", "NRRD0004\n\ndata file: samples", []),
    ],
)
def test_list_data_files_follows_header(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert list_data_files(tmp_path / name) == [tmp_path / file for file in expected]
