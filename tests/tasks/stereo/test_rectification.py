"""Calibrated rigs: a textured wall, rendered through distorted, rotated cameras by the forward model."""

import re
from pathlib import Path

import numpy as np
import pytest
import scenes
import yaml
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

import mrfcli
from mrfcli.imaging.camera import Intrinsics, compute_rectifiers
from mrfcli.tasks.stereo import rectification

SHAPE = (150, 240)
DEPTH = 2.0
MATRICES = [np.array([[250.0, 0, 118], [0, 252, 77], [0, 0, 1]]), np.array([[255.0, 0, 123], [0, 254, 72], [0, 0, 1]])]
DISTORTIONS = [np.array([-0.25, 0.08, 0.002, -0.001, 0]), np.array([-0.2, 0.05, -0.001, 0.002, 0.01])]
ROTATION, TRANSLATION = Rotation.from_rotvec([0.03, -0.02, 0.025]).as_matrix(), np.array([-0.15, 0.004, 0.006])
CALIBRATION = {
    "M1": MATRICES[0],
    "D1": DISTORTIONS[0],
    "M2": MATRICES[1],
    "D2": DISTORTIONS[1],
    "R": ROTATION,
    "T": TRANSLATION,
}
COMMAND = "stereo l.png r.png -o d.pfm --depth z.npy --validity v.png"


def render_view(side):
    """Render the plane z = DEPTH of the left camera's frame, as camera `side` sees it."""
    (fx, _, cx), (_, fy, cy), _ = MATRICES[side]
    k1, k2, p1, p2, k3 = DISTORTIONS[side]
    rows, columns = np.indices(SHAPE)
    distorted = np.stack([(columns - cx) / fx, (rows - cy) / fy])

    def refine_ray(ray):
        x, y = ray
        r2 = (ray**2).sum(0)
        tangential = np.stack([2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y])
        return (distorted - tangential) / (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3)

    rays = np.stack([*optimize.fixed_point(refine_ray, distorted, method="iteration"), np.ones(SHAPE)], -1)
    rays, origin = (rays @ ROTATION, -ROTATION.T @ TRANSLATION) if side else (rays, np.zeros(3))
    points = origin + rays * (DEPTH - origin[2]) / rays[..., 2:]
    return ndimage.map_coordinates(scenes.make_texture((400, 400)), [200 + 125 * points[..., axis] for axis in (1, 0)])


def format_matrix(matrix, separator=" "):
    return separator.join(f"{value:.12e}" for value in np.ravel(matrix))


def write_opencv_yaml(name, entries):
    blocks = (
        f"{key}: !!opencv-matrix\n   rows: 1\n   cols: 1\n   dt: d\n   data: [ {format_matrix(value, ', ')} ]\n"
        for key, value in entries.items()
    )
    Path(name).write_text("%YAML:1.0\n---\n" + "".join(blocks))
    return f"--calib {name}"


def write_opencv_xml():
    blocks = (
        f'<{key} type_id="opencv-matrix"><dt>d</dt><data>\n{format_matrix(value)}</data></{key}>'
        for key, value in CALIBRATION.items()
    )
    Path("c.xml").write_text(f'<?xml version="1.0"?>\n<opencv_storage>{"".join(blocks)}</opencv_storage>')
    return "--calib c.xml"


def write_two_files():
    intrinsics = write_opencv_yaml("a.yml", dict(list(CALIBRATION.items())[:4]))
    extrinsics = write_opencv_yaml("b.yml", {"R": ROTATION, "T": TRANSLATION})
    return f"{intrinsics} {extrinsics}"


def write_ros():
    cameras = tuple(map(Intrinsics, MATRICES, DISTORTIONS, strict=True))
    for name, rectifier in zip("lr", compute_rectifiers(cameras, ROTATION, TRANSLATION, SHAPE), strict=True):
        entries = {
            "camera_matrix": rectifier.intrinsics.matrix,
            "distortion_coefficients": rectifier.intrinsics.distortion,
            "rectification_matrix": rectifier.rotation,
            "projection_matrix": rectifier.projection,
        }
        blocks = "".join(
            f"{key}:\n  rows: 1\n  data: [{format_matrix(value, ', ')}]\n" for key, value in entries.items()
        )
        Path(f"{name}.yaml").write_text(f"image_width: 240\nimage_height: 150\ndistortion_model: plumb_bob\n{blocks}")
    return "--calib r.yaml --calib l.yaml"


def write_kitti_raw():
    poses = [(np.eye(3), np.zeros(3)), (ROTATION, TRANSLATION)]
    lines = ["calib_time: 09-Jan-2012 13:57:47", f"P_rect_00: {format_matrix(np.eye(3, 4))}"]
    for index in (0, 1):
        lines += [
            f"S_0{index}: 240 150",
            f"K_0{index}: {format_matrix(MATRICES[index])}",
            f"D_0{index}: {format_matrix(DISTORTIONS[index])}",
        ]
        lines += [f"R_0{index}: {format_matrix(poses[index][0])}", f"T_0{index}: {format_matrix(poses[index][1])}"]
    Path("c.txt").write_text("\n".join(lines))
    return "--calib c.txt"


def write_kalibr(model="pinhole"):
    cameras = {
        f"cam{side}": {
            "camera_model": model,
            "intrinsics": MATRICES[side][(0, 1, 0, 1), (0, 1, 2, 2)].tolist(),
            "distortion_model": "radtan",
            "distortion_coeffs": DISTORTIONS[side][:4].tolist(),
            "resolution": [240, 150],
        }
        for side in (0, 1)
    }
    cameras["cam1"]["T_cn_cnm1"] = np.vstack([np.c_[ROTATION, TRANSLATION], [0, 0, 0, 1]]).tolist()
    Path("camchain.yaml").write_text(yaml.safe_dump(cameras))
    return "--calib camchain.yaml"


def write_commented_json():
    entries = (f'"{key}": {{"data": {value.ravel().tolist()}}}' for key, value in CALIBRATION.items())
    Path("c.json").write_text('{\n// a rig\n"source": "a//b", ' + ", // next\n".join(entries) + "}")
    return "--calib c.json"


@pytest.fixture
def rig(shell):
    scenes.save_image("l.png", render_view(0))
    scenes.save_image("r.png", render_view(1))
    return shell


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_opencv_yaml("c.yml", CALIBRATION),
        write_opencv_xml,
        write_two_files,
        write_ros,
        write_kitti_raw,
        write_kalibr,
        write_commented_json,
    ],
)
def test_rectification_recovers_depth_of_distorted_rotated_pair(rig, write):
    report = rig.run_json(f"{COMMAND} {write()} --rectified left.png --point-cloud c.ply")
    valid = scenes.load_image("v.png") > 0
    assert report["rectified"]
    assert not report["warnings"]
    assert valid.mean() > 0.7
    assert np.quantile(abs(np.load("z.npy")[valid] / DEPTH - 1), 0.95) < 0.05
    assert not valid[scenes.load_image("left.png") == 0].mean() > 0.02
    assert f"element vertex {valid.sum()}\n".encode() in Path("c.ply").read_bytes()[:200]


def test_depth_png_stores_millimeters(rig):
    rig(f"stereo l.png r.png -o d.pfm {write_opencv_yaml('c.yml', CALIBRATION)} --depth z.png")
    assert np.median(scenes.load_image("z.png")) == pytest.approx(2000, rel=0.03)


def test_point_cloud_omits_points_beyond_max_depth(rig):
    rig(f"stereo l.png r.png -o d.pfm {write_opencv_yaml('c.yml', CALIBRATION)} --point-cloud c.ply --max-depth 1")
    assert int(re.search(rb"vertex (\d+)", Path("c.ply").read_bytes())[1]) < 50


def test_depth_png_needs_unit_for_ambiguous_baseline(rig):
    calib = write_opencv_yaml("c.yml", CALIBRATION | {"T": 100 * TRANSLATION})
    assert "--unit" in rig.run_expecting_error(f"stereo l.png r.png -o d.pfm {calib} --depth z.png")
    rig(f"stereo l.png r.png -o d.pfm {calib} --depth z.png --unit 10")
    assert np.median(scenes.load_image("z.png")) == pytest.approx(2000, rel=0.03)


def test_calibration_reports_all_errors_in_one_message(rig):
    invalid = {
        "M1": 4 * MATRICES[0] - np.diag([0, 0, 3]),
        "D1": [1, 2, 3],
        "M2": MATRICES[1],
        "R": 2 * ROTATION,
        "T": -TRANSLATION,
    }
    message = rig.run_expecting_error(f"{COMMAND} {write_opencv_yaml('c.yml', invalid)}")
    for problem in (
        "not for images of 240 x 150",
        "D1 must be 4, 5",
        "has no D2",
        "R is not a rotation",
        "may be swapped",
    ):
        assert problem in message


def test_calibration_rejects_single_ros_file(rig):
    write_ros()
    assert "--calib twice" in rig.run_expecting_error(f"{COMMAND} --calib l.yaml")


def test_calibration_rejects_unknown_format(rig):
    Path("c.txt").write_text("hello: world")
    assert "is no calibration" in rig.run_expecting_error(f"{COMMAND} --calib c.txt")


@pytest.mark.parametrize("angle", [0, -0.06])
def test_rectification_rejects_wrong_calibration_with_measured_offset(rig, angle):
    calib = write_opencv_yaml("c.yml", CALIBRATION | {"R": [angle, -0.02, 0.025]})
    offset = re.search(r"lie ([\d.]+) rows apart", rig.run_expecting_error(f"{COMMAND} {calib}"))[1]
    assert float(offset) == pytest.approx(252 * (0.03 - angle), rel=0.2)


def test_rectification_only_warns_when_forced(rig):
    calib = write_opencv_yaml("c.yml", CALIBRATION | {"R": np.eye(3)})
    assert "not rectified" in rig.run_json(f"{COMMAND} {calib} --set rectify=yes")["warnings"][0]


def render_fisheye_view(side, coefficient):
    """Render the same plane through parallel cameras with MATRICES[0], and a radius of a + `coefficient` * a**3."""
    (fx, _, cx), (_, fy, cy), _ = MATRICES[0]
    rows, columns = np.indices(SHAPE)
    x, y = (columns - cx) / fx, (rows - cy) / fy
    radius = np.hypot(x, y) + 1e-9
    angle = optimize.fixed_point(lambda angle: radius - coefficient * angle**3, radius, method="iteration")
    scale = DEPTH * np.tan(angle) / radius
    return ndimage.map_coordinates(
        scenes.make_texture((400, 400)), [200 + 125 * y * scale, 200 + 125 * (x * scale + 0.3 * side)]
    )


def compute_depth_error(outputs):
    return np.quantile(abs(outputs.depth[outputs.valid] / DEPTH - 1), 0.9)


@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize("lens", ["pinhole", "fisheye"])
def test_rectification_infers_lens_model_of_four_coefficients(lens):
    if lens == "fisheye":
        views = [render_fisheye_view(side, -0.1) for side in (0, 1)]
        lenses = {"M2": MATRICES[0], "D1": [-0.1, 0, 0, 0], "D2": [-0.1, 0, 0, 0]}
        write_opencv_yaml("c.yml", CALIBRATION | lenses | {"R": np.eye(3), "T": [-0.3, 0, 0]})
    else:
        views = [render_view(side) for side in (0, 1)]
        write_opencv_yaml("c.yml", CALIBRATION | {"D1": DISTORTIONS[0][:4], "D2": DISTORTIONS[1][:4]})
    outputs = mrfcli.run_stereo(*views, calib="c.yml", preset="fast")
    assert [(entry["key"], entry["value"]) for entry in outputs.report["assumptions"]] == [("lens", lens)]
    assert compute_depth_error(outputs) < 0.03


@pytest.mark.usefixtures("shell")
def test_rectification_skips_views_that_are_rectified_already():
    write_ros()
    outputs = mrfcli.run_stereo(*scenes.make_stereo_pair(19, SHAPE), calib=["l.yaml", "r.yaml"], preset="fast")
    assert not outputs.report["rectified"]
    assert [(entry["key"], entry["value"]) for entry in outputs.report["assumptions"]] == [("rectify", False)]
    assert compute_depth_error(outputs) < 0.01


def test_rectification_rejects_lens_that_contradicts_calibration(rig):
    assert "contradicts" in rig.run_expecting_error(f"{COMMAND} {write_ros()} --set lens=fisheye")


def test_run_stereo_returns_depth_and_points_of_command(rig):
    rig(f"{COMMAND} {write_two_files()}")
    outputs = mrfcli.run_stereo(render_view(0), render_view(1), calib=mrfcli.read_calibration("a.yml", "b.yml"))
    assert np.array_equal(outputs.depth, np.load("z.npy"))
    assert np.array_equal(outputs.points[:, 2], outputs.depth[outputs.point_mask])
    assert outputs.rectified.shape == SHAPE


@pytest.mark.usefixtures("shell")
def test_rectification_maps_are_computed_once_per_sequence(monkeypatch):
    write_opencv_yaml("c.yml", CALIBRATION)
    views = render_view(0), render_view(1)
    expected = mrfcli.stereo(*views, calib="c.yml", preset="fast")
    monkeypatch.delattr(rectification, "make_warp_map")
    assert np.array_equal(mrfcli.stereo(*views, calib="c.yml", preset="fast"), expected)


def test_calibration_rejects_other_image_size(rig):
    calib = write_opencv_yaml("c.yml", CALIBRATION | {"imageSize": [256, 160]})
    assert "imageSize is 256 x 160" in rig.run_expecting_error(f"{COMMAND} {calib}")


def test_calibration_rejects_unsupported_kalibr_model(rig):
    assert "cam0.camera_model is omni" in rig.run_expecting_error(f"{COMMAND} {write_kalibr('omni')}")


@pytest.mark.parametrize(
    ("left", "right", "calib", "key", "baseline"),
    [
        ("training/image_0/000000_10.png", "training/image_1/000000_10.png", "training/calib/000000.txt", "P{}", 0.5),
        (
            "training/image_2/000000_10.png",
            "training/image_3/000000_10.png",
            "training/calib_cam_to_cam/000000.txt",
            "P_rect_0{}",
            0.4,
        ),
        ("sequences/00/image_0/000000.png", "sequences/00/image_1/000000.png", "sequences/00/calib.txt", "P{}", 0.5),
        (
            "day/drive/image_02/data/0.png",
            "day/drive/image_03/data/0.png",
            "day/calib_cam_to_cam.txt",
            "P_rect_0{}",
            0.4,
        ),
    ],
)
def test_batch_finds_kitti_calibration(shell, left, right, calib, key, baseline):
    for name, view in zip((left, right), scenes.make_stereo_pair(), strict=True):
        scenes.save_image(f"k/{name}", view)
    lines = (
        f"{key.format(index)}: 100 0 80 {-100 * x} 0 100 30 0 0 0 1 0" for index, x in enumerate([0, 0.5, -0.06, 0.34])
    )
    Path(f"k/{calib}").parent.mkdir(exist_ok=True)
    Path(f"k/{calib}").write_text("\n".join(lines))
    shell("batch k -o out --jobs 1")
    assert float(re.search(r'"baseline": ?([\d.]+)', Path("out/results.jsonl").read_text())[1]) == pytest.approx(
        baseline
    )


def test_depth_uses_baseline_of_mixed_kitti_cameras(shell):
    for name, view in zip(("image_0/a.png", "image_3/a.png"), scenes.make_stereo_pair(), strict=True):
        scenes.save_image(name, view)
    lines = (f"P{index}: 100 0 80 {-100 * x} 0 100 30 0 0 0 1 0" for index, x in enumerate([0, 0.5, -0.06, 0.34]))
    Path("calib.txt").write_text("\n".join(lines))
    shell("stereo image_0/a.png image_3/a.png --calib calib.txt -o d.npy --depth z.npy")
    assert np.nanmedian(np.load("z.npy") * np.load("d.npy")) == pytest.approx(100 * 0.34)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"M1": MATRICES[0] * [[0.5], [0.5], [1]]}, "not for images of"),
        ({"M2": MATRICES[1] * [[4 / 3], [4 / 3], [1]]}, "not for images of"),
        (
            {
                "R1": np.eye(3),
                "R2": np.eye(3),
                "P1": np.eye(3, 4),
                "P2": [[2, 0, 0, -0.15], [0, 2, 0, 0], [0, 0, 1, 0]],
            },
            "differ in focal",
        ),
        (
            {"R1": np.eye(3), "R2": np.eye(3), "P1": np.eye(3, 4), "P2": [[1, 0, 0, -0.3], [0, 1, 0, 0], [0, 0, 1, 0]]},
            "P2 has the baseline 0.3",
        ),
    ],
)
def test_calibration_rejects_inconsistent_matrices(rig, change, cause):
    assert cause in rig.run_expecting_error(f"{COMMAND} {write_opencv_yaml('c.yml', CALIBRATION | change)}")


def test_depth_and_point_cloud_warn_when_empty(rig):
    outputs = "-o d.pfm --depth z.png --unit 1e6 --point-cloud c.ply --max-depth 0.01"
    assert len(rig.run_json(f"stereo l.png r.png {outputs} {write_opencv_yaml('c.yml', CALIBRATION)}")["warnings"]) == 2
