"""Read a stereo rig from the calibration files of Middlebury and ETH3D, KITTI, ROS, Kalibr or OpenCV."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Shape
from mrfcli.errors import InputError, Option, Text, join_text
from mrfcli.formats.calibration.entries import SIZE_NAMES, CalibrationEntries, CalibrationFile
from mrfcli.formats.streams import read_text
from mrfcli.imaging.camera import Camera, Intrinsics, Rectifier, compute_rectifiers

MILLIMETER, METER = 1.0, 1000.0
MAX_BYTES = 1 << 22
MAX_REPORTED_ERRORS = 12
KITTI_CAMERAS = {f"image_{zero}{n}": n for n in range(4) for zero in ("", "0")} | {"colored_0": 2, "colored_1": 3}
OPENCV_MATRIX_STEMS = ("M", "K", "cameraMatrix", "mtx")
OPENCV_DISTORTION_STEMS = ("D", "distCoeffs", "dist", "distortion", "distortion_coefficients")
OPENCV_TRANSLATION_NAMES = ("T", "translation", "trans")


class StereoRig(NamedTuple):
    camera: Camera | None
    rectifiers: tuple[Rectifier, ...] = ()  # empty if the views are already rectified
    disparity_range: tuple[int, int] | None = None
    millimeters_per_unit: float | None = None  # the unit of the baseline, if that is known


class ViewProperties(NamedTuple):
    """What the interpretation of a calibration needs to know about the pair."""

    shape: Shape
    is_color: bool
    kitti_cameras: tuple[int, ...] = ()  # from `find_kitti_cameras`


@dataclass(frozen=True, repr=False)
class Calibration:
    """The contents of a stereo rig's calibration files, for `calib=`. `read_calibration` makes one."""

    files: tuple[CalibrationFile, ...]

    def __repr__(self) -> str:
        return f"Calibration({', '.join(str(file.path) for file in self.files)})"


type FilePath = str | PathLike[str]


def read_calibration(paths: FilePath | Sequence[FilePath], *more_paths: FilePath) -> Calibration:
    """Read the calibration of a stereo rig, for `calib=` of `stereo` and `run_stereo`.

    Parameters
    ----------
    paths, *more_paths : a path, or several
        The files of OpenCV, ROS, Kalibr, KITTI, Middlebury or ETH3D.

    Returns
    -------
    Calibration
        Its values are checked when it is used, against the views.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "calib.txt")
    ...     _ = path.write_text("cam0=[50 0 30; 0 50 20; 0 0 1]\\ndoffs=0\\nbaseline=6")
    ...     calibration = mrfcli.read_calibration(path)
    >>> left = np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)
    >>> depth = mrfcli.run_stereo(left, np.roll(left, -3, axis=1), calib=calibration, disparities=(0, 7)).depth
    >>> round(float(np.median(depth)))
    100
    """
    given = [*(paths if isinstance(paths, list | tuple) else [paths]), *more_paths]
    if not given or not all(isinstance(path, str | PathLike) for path in given):
        raise InputError(t"{Option('calib')} must be a path, a list of paths, or the result of read_calibration")
    files = (CalibrationFile(path, read_text(path, "calibration file", MAX_BYTES)) for path in map(Path, given))
    return Calibration(tuple(files))


def find_kitti_cameras(view_paths: Sequence[Path]) -> tuple[int, ...]:
    directories = [directory.name for path in view_paths for directory in path.absolute().parents[:2]]
    return tuple(KITTI_CAMERAS[directory] for directory in directories if directory in KITTI_CAMERAS)


@lru_cache(maxsize=8)  # so that the frames of a sequence share their rectifiers, and those their maps
def parse_rigs(calibration: Calibration, views: ViewProperties) -> Mapping[str | None, StereoRig]:
    """Return a rig for each lens model that `calibration` allows, or one under None if it describes no lens.

    The format is detected from the keys. One InputError lists all errors.
    """
    errors: list[Text] = []
    files = [CalibrationEntries([file], errors) for file in calibration.files]
    if any(file.find_entry("projection_matrix") for file in files):
        rigs = [_parse_ros(files, views.shape)._replace(millimeters_per_unit=METER)]
    else:
        entries = files[0] if len(files) == 1 else CalibrationEntries(calibration.files, errors)
        if entries.find_entry("cam0.intrinsics", "cam0.camera_model"):
            rigs = [_parse_kalibr(entries, views.shape)._replace(millimeters_per_unit=METER)]
        elif entries.find_entry("cam0", "ndisp", "baseline", "doffs") and not entries.find_entry("T", "P1"):
            rigs = [_parse_middlebury(entries, views.shape)]
        elif entries.find_entry("P0", "P3", "P_rect_00", "P_rect_02"):
            rigs = [_parse_kitti(entries, views)._replace(millimeters_per_unit=METER)]
        else:
            rigs = [_parse_opencv(entries, views.shape, is_fisheye) for is_fisheye in _list_opencv_lenses(entries)]
    if (camera := rigs[0].camera) and camera.baseline <= 0:
        reason = f"the baseline is {camera.baseline:g}, so the right camera is not on the right"
        errors.append(f"{files[-1].source}: {reason}")
    if errors := list(dict.fromkeys(errors)):
        if len(errors) > MAX_REPORTED_ERRORS:
            errors[MAX_REPORTED_ERRORS:] = [f"and {len(errors) - MAX_REPORTED_ERRORS} more"]
        raise InputError(join_text("; ", errors))
    return {
        _get_lens_model(rig): rig._replace(rectifiers=()) if all(view.is_identity for view in rig.rectifiers) else rig
        for rig in rigs
    }


def _get_lens_model(rig: StereoRig) -> str | None:
    return ("fisheye" if rig.rectifiers[0].intrinsics.is_fisheye else "pinhole") if rig.rectifiers else None


def _check_image_size(entries: CalibrationEntries, shape: Shape, size_names: Sequence[str] = SIZE_NAMES) -> None:
    for names, actual in ((("width", "image_width"), shape[1]), (("height", "image_height"), shape[0])):
        if entries.find_entry(*names) and abs((stated := entries.parse_number(*names)) - actual) > 0:  # false for NaN
            entries.add_error(names, f"is {stated:g}, but the images have {actual}")
    if entries.find_entry(*size_names):
        size = entries.parse_numbers(size_names, [2, 3], "a width and a height")[:2]
        if abs(np.sort(size) - sorted(shape)).max() > 0:  # Python programs often store the height first
            entries.add_error(size_names, f"is {size[0]:g} x {size[1]:g}, but the images are {shape[1]} x {shape[0]}")


def _make_rig_from_pose(
    entries: CalibrationEntries, intrinsics: Sequence[Intrinsics], rotation: Floats, translation: Floats, shape: Shape
) -> StereoRig:
    if abs(translation[1:]).max() >= -translation[0]:
        vector = ", ".join(f"{value:.3g}" for value in translation)
        reason = f"the translation is ({vector}), so the second camera is not to the right of the first"
        entries.errors.append(f"{entries.source}: {reason}; they may be swapped, or stacked vertically")
    if entries.errors:
        return StereoRig(None)
    left, right = compute_rectifiers((intrinsics[0], intrinsics[1]), rotation, translation, shape)
    return StereoRig(_make_camera(entries, left.projection, right.projection), (left, right))


def _make_camera(entries: CalibrationEntries, left: Floats, right: Floats) -> Camera | None:
    """Return the camera of the rectified projection matrices `left` and `right`."""
    if not (left[0, 0] > 0 and right[0, 0] > 0):
        return None
    shared_indices = (0, 1, 1), (0, 1, 2)  # fx, fy and cy
    if abs(left[shared_indices] - right[shared_indices]).max() > 0.002 * left[0, 0]:
        entries.errors.append(f"{entries.source}: the projections differ in focal length or cy, so are not rectified")
    return Camera.from_projections(left, right)


def _parse_middlebury(entries: CalibrationEntries, shape: Shape) -> StereoRig:
    _check_image_size(entries, shape)
    disparity_count = entries.parse_number("ndisp") if entries.find_entry("ndisp") else math.nan
    if disparity_count < 1 or disparity_count % 1 > 0:
        entries.add_error(["ndisp"], "must be a positive integer")
    camera = None
    if entries.find_entry("cam0", "baseline", "doffs"):
        (fx, _, cx), (_, fy, cy), _ = entries.parse_camera_matrix(["cam0"], 3).tolist()
        camera = Camera(fx, fy, cx, cy, entries.parse_number("baseline"), entries.parse_number("doffs"))
    return StereoRig(camera, (), (0, int(disparity_count) - 1) if disparity_count >= 1 else None, MILLIMETER)


def _select_kitti_cameras(entries: CalibrationEntries, views: ViewProperties) -> tuple[int, int]:
    """Select the cameras that the views' directories name, or else the gray pair (0, 1) or the color pair (2, 3)."""
    cameras = views.kitti_cameras
    if len(set(cameras)) == 2:
        return cameras[0], cameras[-1]
    is_color = cameras[0] >= 2 if cameras else views.is_color
    has_gray, has_color = entries.find_entry("P0", "P_rect_00"), entries.find_entry("P2", "P_rect_02")
    return (2, 3) if has_color and (is_color or not has_gray) else (0, 1)


def _parse_kitti(entries: CalibrationEntries, views: ViewProperties) -> StereoRig:
    cameras = _select_kitti_cameras(entries, views)
    size = list(views.shape[::-1])

    def matches_size(name: str) -> bool:
        return bool(entries.find_entry(name)) and entries.parse_numbers([name], [2], "two numbers").tolist() == size

    if matches_size(f"S_0{cameras[0]}") and not matches_size(f"S_rect_0{cameras[0]}"):  # unrectified raw data
        intrinsics = [entries.parse_intrinsics([f"K_0{n}"], [f"D_0{n}"], views.shape) for n in cameras]
        rotations = [entries.parse_rotation(f"R_0{n}") for n in cameras]
        offsets = [entries.parse_numbers([f"T_0{n}"], [3], "three numbers") for n in cameras]
        rotation = rotations[1] @ rotations[0].T
        return _make_rig_from_pose(entries, intrinsics, rotation, offsets[1] - rotation @ offsets[0], views.shape)
    if not matches_size(f"S_rect_0{cameras[0]}"):
        entries.add_error([f"S_rect_0{cameras[0]}"], f"is not the image size, {size[0]} x {size[1]}")
    projections = [entries.parse_camera_matrix([f"P{n}", f"P_rect_0{n}"], 4, views.shape) for n in cameras]
    return StereoRig(_make_camera(entries, *projections))


def _parse_ros(files: Sequence[CalibrationEntries], shape: Shape) -> StereoRig:
    """Parse one file per camera, in either order: the right camera's projection holds the baseline."""
    rectifiers = []
    for file in files:
        _check_image_size(file, shape)
        model = file.parse_choice("distortion_model", ["plumb_bob", "rational_polynomial", "equidistant"])
        matrix, distortion, _ = file.parse_intrinsics(["camera_matrix"], ["distortion_coefficients"], shape)
        rotation = file.parse_rotation("rectification_matrix")
        projection = file.parse_camera_matrix(["projection_matrix"], 4)
        rectifiers.append(Rectifier(Intrinsics(matrix, distortion, model == "equidistant"), rotation, projection))
    if len(rectifiers) != 2:
        files[0].errors.append(t"{files[0].source}: ROS has one file per camera, so give {Option('calib')} twice")
        return StereoRig(None)
    left, right = sorted(rectifiers, key=lambda rectifier: abs(rectifier.projection[0, 3]))
    return StereoRig(_make_camera(files[1], left.projection, right.projection), (left, right))


def _parse_kalibr(entries: CalibrationEntries, shape: Shape) -> StereoRig:
    """Parse the first two cameras of a camchain."""
    intrinsics = []
    for camera in ("cam0", "cam1"):
        _check_image_size(entries, shape, [f"{camera}.resolution"])
        if entries.parse_choice(f"{camera}.camera_model", ["pinhole"]) != "pinhole":
            return StereoRig(None)
        model = entries.parse_choice(f"{camera}.distortion_model", ["radtan", "equidistant", "none"])
        fx, fy, cx, cy = entries.parse_numbers([f"{camera}.intrinsics"], [4], "fu, fv, pu and pv")
        if min(fx, fy) <= 0:
            entries.add_error([f"{camera}.intrinsics"], "must have focal lengths above 0")
        names = [f"{camera}.distortion_coeffs"]
        distortion = np.zeros(4) if model == "none" else entries.parse_numbers(names, [4], "four numbers")
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        intrinsics.append(Intrinsics(matrix, distortion, model == "equidistant"))
    pose = entries.parse_numbers(["cam1.T_cn_cnm1"], [16], "a 4 x 4 matrix").reshape(4, 4)
    entries.check_rotation(["cam1.T_cn_cnm1"], pose[:3, :3])
    return _make_rig_from_pose(entries, intrinsics, pose[:3, :3], pose[:3, 3], shape)


def _list_opencv_lenses(entries: CalibrationEntries) -> list[bool]:
    """Return the possible values of `is_fisheye`. OpenCV's fisheye model has 4 coefficients, as its pinhole may."""
    names = [_list_key_spellings(side, OPENCV_DISTORTION_STEMS) for side in (0, 1)]
    if not all(entries.find_entry(*side) and len(entries.parse_distortion(side)) == 4 for side in names):
        return [False]
    if marker := entries.find_entry("fisheye_model", "fisheye", "distortion_model"):
        return [marker.text.strip(' \n"').lower() in ("1", "true", "yes", "fisheye", "equidistant")]
    return [False, True]


def _list_key_spellings(side: int, stems: Sequence[str]) -> list[str]:
    """Return M1, Ml, Mleft and leftM for the stem M and `side` 0, and likewise for the right camera, `side` 1."""
    word = ("left", "right")[side]
    return [name for stem in stems for name in (f"{stem}{side + 1}", stem + word[0], stem + word, word + stem)]


def _parse_opencv(entries: CalibrationEntries, shape: Shape, is_fisheye: bool) -> StereoRig:
    """Parse the outputs of stereoCalibrate (M, D, R, T), of stereoRectify (R1, R2, P1, P2), or of both."""
    _check_image_size(entries, shape)
    matrix_names = [_list_key_spellings(side, OPENCV_MATRIX_STEMS) for side in (0, 1)]
    distortion_names = [_list_key_spellings(side, OPENCV_DISTORTION_STEMS) for side in (0, 1)]
    has_calibration = entries.find_entry(*matrix_names[0], *matrix_names[1], *OPENCV_TRANSLATION_NAMES)
    if not (has_calibration or entries.find_entry("P1", "P2")):
        formats = "OpenCV (M1, D1, M2, D2, R, T), ROS, Kalibr, KITTI or Middlebury"
        entries.errors.append(f"{entries.source}: is no calibration of {formats}")
        return StereoRig(None)
    has_projections = entries.find_entry("P1") and entries.find_entry("P2")
    if has_projections and not (has_calibration or entries.find_entry("R1")):  # the views are already rectified
        rig = StereoRig(_make_camera(entries, *(entries.parse_camera_matrix([name], 4) for name in ("P1", "P2"))))
    else:
        intrinsics = [
            entries.parse_intrinsics(matrix_names[side], distortion_names[side], shape)._replace(is_fisheye=is_fisheye)
            for side in (0, 1)
        ]
        if has_projections and entries.find_entry("R1") and entries.find_entry("R2"):
            left, right = (
                Rectifier(intrinsics[n - 1], entries.parse_rotation(f"R{n}"), entries.parse_camera_matrix([f"P{n}"], 4))
                for n in (1, 2)
            )
            rig = StereoRig(_make_camera(entries, left.projection, right.projection), (left, right))
        else:
            translation = entries.parse_numbers(OPENCV_TRANSLATION_NAMES, [3], "three numbers")
            rotation = entries.parse_rotation("R", "rotation", "rot")
            rig = _make_rig_from_pose(entries, intrinsics, rotation, translation, shape)
    if not rig.camera:
        return rig
    baseline = rig.camera.baseline
    if entries.find_entry(*OPENCV_TRANSLATION_NAMES):
        length = float(np.linalg.norm(entries.parse_numbers(OPENCV_TRANSLATION_NAMES, [3], "three numbers")))
        if abs(length - baseline) > 0.02 * length:
            entries.add_error(OPENCV_TRANSLATION_NAMES, f"has length {length:g}, but P2 has the baseline {baseline:g}")
    # OpenCV's unit is the user's choice. Between these bounds it may be centimeters, inches or checkerboard squares.
    return rig._replace(millimeters_per_unit=METER if baseline < 1.5 else MILLIMETER if baseline >= 30 else None)
