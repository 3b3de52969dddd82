"""Volume outputs keep their input's geometry. Each file is verified with a library other than its writer."""

import sys
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import scenes
import tifffile
from scipy.spatial.transform import Rotation

import mrfcli
from mrfcli.formats.volumes.itk import import_simpleitk

pytestmark = pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")

SCAN, BALL, SEEDS = scenes.make_ball()
OBLIQUE = np.eye(4)
OBLIQUE[:3] = np.c_[Rotation.from_euler("xz", (20, 35), degrees=True).as_matrix() * (0.8, 0.9, 2), (10, -20, 30)]
FLIPPED = np.array([[0, -0.8, 0, 5], [0, 0, -2, 7], [-0.9, 0, 0, 9], [0, 0, 0, 1]])
LPS = np.diag([-1, -1, 1, 1])


@pytest.fixture
def itk():
    return import_simpleitk(Path())


def save_nifti(name, volume, affine=OBLIQUE):
    nibabel.save(nibabel.Nifti1Image(volume.T, affine, dtype=volume.dtype), name)


def read_with_itk(itk, name):
    image, affine = itk.ReadImage(name), np.eye(4)
    affine[:3] = np.c_[np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()]
    return itk.GetArrayFromImage(image), LPS @ affine


def read_nrrd(name):
    volume, header = nrrd.read(name, index_order="C")
    return volume, LPS @ np.r_[np.c_[header["space directions"].T, header["space origin"]], [[0, 0, 0, 1]]]


@pytest.mark.parametrize("affine", [OBLIQUE, FLIPPED])
def test_segment_preserves_affine_in_every_format(shell, itk, affine):
    save_nifti("x.nii.gz", SCAN, affine)
    save_nifti("s.nii", SEEDS.astype(float), affine)
    for name in ("o.nii.gz", "o.nii", "o.nrrd", "o.mha"):
        report = shell.run_json(f"segment x.nii.gz --scribbles s.nii -o {name} --preview p.png")
        labels, actual_affine = read_nrrd(name) if "nrrd" in name else read_with_itk(itk, name)
        assert np.allclose(actual_affine, affine, atol=1e-4)
        assert ((labels == 1) == BALL).mean() > 0.99
        assert report["volumes"]["1"] == pytest.approx((labels == 1).sum() * 0.8 * 0.9 * 2)
    shell("segment o.nrrd --classes 2 -o back.nii.gz")
    assert np.allclose(nibabel.load("back.nii.gz").affine, affine, atol=1e-4)
    assert shell.run_json("eval segment o.mha o.nii")["scores"]["surface_distance"] == 0


def save_scaled_nifti():
    image = nibabel.Nifti1Image(SCAN.T.astype(np.int16), OBLIQUE)
    image.header.set_slope_inter(2.5, -1000)
    nibabel.save(image, "x.nii")


def test_nifti_applies_and_preserves_intensity_scaling(shell, itk):
    save_scaled_nifti()
    assert shell.run_json("denoise x.nii -o o.nii.gz --preview p.png")["sigma"] == pytest.approx(25, rel=0.15)
    assert nibabel.load("o.nii.gz").get_data_dtype() == np.int16
    assert abs(read_with_itk(itk, "o.nii.gz")[0] - (2.5 * (90 + 60 * BALL) - 1000)).mean() < 5


def test_nifti_labels_drop_intensity_scaling(shell, itk):
    save_scaled_nifti()
    shell("segment x.nii --classes 2 -o labels.nii")
    assert set(np.unique(read_with_itk(itk, "labels.nii")[0])) == {0, 1}


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (np.diag([1, 1, 1.5, 1]), "0.8 x 0.9 x 3 mm, not 0.8 x 0.9 x 2"),
        (np.diag([-1, 1, 1, 1]), "LAS, not RAS"),
        (np.eye(4) + np.eye(4, k=3), "origin"),
        (
            np.r_[np.c_[Rotation.from_euler("z", 2, degrees=True).as_matrix(), [0, 0, 0]], [[0, 0, 0, 1]]],
            "by 2.2 degrees",
        ),
    ],
)
def test_aligned_inputs_reject_different_geometry(shell, transform, expected):
    save_nifti("x.nii", SCAN)
    save_nifti("s.nii", SEEDS, OBLIQUE @ transform)
    assert expected in shell.run_expecting_error("segment x.nii --scribbles s.nii -o o.nii")
    assert expected in shell.run_expecting_error("segment x.nii --classes 2 --truth s.nii -o o.nii")


def test_npy_volume_requires_axes_and_matching_spacing(shell, itk):
    np.save("x.npy", SCAN.T)
    np.save("s.npy", SEEDS.T)
    assert "--axes" in shell.run_expecting_error("segment x.npy --scribbles s.npy -o o.npy")
    assert "--spacing" in shell.run_expecting_error("denoise x.npy --axes XYZ --spacing 1,1 -o o.npy")


def test_npy_volume_outputs_record_axes_and_spacing(shell, itk):
    np.save("x.npy", SCAN.T)
    np.save("s.npy", SEEDS.T)
    for name in ("o.npy", "o.nii", "o.tif"):
        shell(f"segment x.npy --scribbles s.npy --axes XYZ --spacing 3,2,1 -o {name}")
    labels, affine = read_with_itk(itk, "o.nii")
    assert np.array_equal(affine, np.diag([1, 2, 3, 1]))
    assert np.array_equal(labels, np.load("o.npy").T)
    assert np.array_equal(labels, tifffile.imread("o.tif"))
    assert shell.run_json("segment o.tif --classes 2 -o again.tif")["spacing"] == [3, 2, 1]


def test_nifti_fourth_axis_is_time_labels_or_channels(shell):
    save_nifti("x.nii", SCAN)
    save_nifti("series.nii", np.stack([SCAN, SCAN]))
    save_nifti("p.nii", np.stack([~BALL, BALL]).astype(np.float32))
    for options, shape in (
        ("series.nii --classes 2", (2,)),
        ("series.nii --classes 2 --axes XYZC", ()),
        ("x.nii --probabilities p.nii", ()),
    ):
        shell(f"segment {options} -o o.nii")
        labels = np.asarray(nibabel.load("o.nii").dataobj).T
        assert labels.shape == (*shape, *SCAN.shape)
        assert (labels == BALL).mean() > 0.98


def test_save_model_matches_axis_order_of_saved_labels(shell):
    save_nifti("x.nii", SCAN, FLIPPED)
    save_nifti("s.nii", SEEDS, FLIPPED)
    report = shell.run_json("segment x.nii --scribbles s.nii -o o.nii --labels l.npy --save-model m.npz")
    with np.load("m.npz") as model:
        energy = mrfcli.Energy(**model)
    assert energy.evaluate(np.load("l.npy")) == report["energy"] == mrfcli.minimize(energy).energy


def write_dicom(directory, slices, tilt=0):
    Path(directory).mkdir()
    for z in slices:
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(SCAN[z].astype(np.int16), "MONOCHROME2", 16)
        dataset.SOPClassUID, dataset.Modality, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "CT", "1.2.3"
        dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [5, 6 + tilt * z, 2 * z], [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing, dataset.RescaleSlope, dataset.RescaleIntercept = [0.9, 0.8], 1, -1024
        dataset.save_as(f"{directory}/{z * 7 % 31}", enforce_file_format=True)


def test_dicom_series_preserves_values_and_gantry_tilt(shell, itk):
    write_dicom("ct", range(len(SCAN)), tilt=0.5)
    shell("denoise ct --sigma 0 -o o.nii")
    image = nibabel.load("o.nii")
    assert np.array_equal(image.get_fdata().T, SCAN - 1024.0)
    assert np.allclose(image.affine, LPS @ [[0.8, 0, 0, 5], [0, 0.9, 0.5, 6], [0, 0, 2, 0], [0, 0, 0, 1]])


def test_dicom_series_rejects_missing_slices(shell, itk):
    write_dicom("gap", [0, 1, 2, 4, 5])
    assert "missing" in shell.run_expecting_error("denoise gap -o o.nii")


def test_batch_accepts_dicom_directories(shell, itk):
    write_dicom("ct", range(len(SCAN)), tilt=0.5)
    Path("jobs.yaml").write_text('jobs: [{command: segment, image: "c*/", classes: 2, output: "out/{name}.nii"}]')
    shell("batch jobs.yaml --jobs 1")
    assert Path("out/t.nii").exists()


def test_import_simpleitk_error_names_the_extra(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    save_nifti("x.nii", SCAN)
    assert "mrfcli[volumes]" in shell.run_expecting_error("denoise x.nii -o o.nrrd")


def test_read_raster_rejects_corrupt_and_huge_volumes(shell, itk):
    save_nifti("x.nii.gz", SCAN)
    Path("cut.nii.gz").write_bytes(Path("x.nii.gz").read_bytes()[:5000])
    Path("text.nrrd").write_text("hello")
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    Path("huge.nii").write_bytes(header.binaryblock + bytes(4))
    for name, expected in (("cut.nii.gz", "not a readable"), ("text.nrrd", "not a readable"), ("huge.nii", "2^30")):
        assert expected in shell.run_expecting_error(f"denoise {name} -o o.nii")


def test_batch_accepts_nifti_directory(shell):
    Path("in").mkdir()
    save_nifti("in/a.nii.gz", SCAN)
    shell("batch in --command segment --set classes=2 -o out --jobs 1")
    assert nibabel.load("out/a.nii.gz").shape == SCAN.T.shape


def test_check_detects_changed_volume(shell):
    Path("in").mkdir()
    save_nifti("in/a.nii.gz", SCAN)
    Path("jobs.yaml").write_text('jobs: [{command: segment, image: "in/*", classes: 2, output: "o/{name}.nii"}]')
    shell("check jobs.yaml --update --jobs 1")
    shell("check jobs.yaml --jobs 1")
    save_nifti("in/a.nii.gz", SCAN[::-1, ::-1])
    shell("check jobs.yaml --jobs 1", status=3)


def test_eval_reports_dice_and_surface_distances_in_millimeters(shell):
    slice_index = np.indices(SCAN.shape)[0]
    save_nifti("result.nii", np.where(slice_index < 10, 1, 2).astype(np.uint8))
    save_nifti("truth.nii", (slice_index < 13).astype(np.uint8))
    scores = shell.run_json("eval segment result.nii truth.nii")["scores"]
    assert scores["dice"] == pytest.approx(20 / 23)
    assert (scores["surface_distance"], scores["hausdorff_95"]) == pytest.approx((6, 6))
