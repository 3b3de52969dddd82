import json
from pathlib import Path

import numpy as np
import pytest
import scenes
from batches import save_stereo_pair

STEREO_BATCH = "batch in -o out --preset fast -j 1"


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("s/im0.png", "s/im1.png", "s.pfm"),
        ("image_2/0_10.png", "image_3/0_10.png", "0_10.png"),
        ("a_left.png", "a_right.png", "a.pfm"),
    ],
)
def test_stereo_layout_determines_output_name(shell, left, right, expected):
    save_stereo_pair(f"in/{left}", f"in/{right}")
    shell("batch in -o out --preset fast")
    assert {path.name for path in Path("out").iterdir()} == {expected, "results.jsonl"}


def test_stereo_layouts_with_one_output_name_are_rejected(shell):
    save_stereo_pair("in/a_left.png", "in/a_right.png")
    save_stereo_pair("in/a/im0.png", "in/a/im1.png")
    assert "two outputs" in shell.run_expecting_error("batch in -o out")


def test_stereo_layout_with_unpaired_view_is_rejected(shell):
    save_stereo_pair("in/a_left.png", "in/a_right.png")
    scenes.save_image("in/b_right.png", scenes.make_step_image())
    assert "b_right.png: has no matching other view" in shell.run_expecting_error("batch in -o out")


def test_image_directory_rejects_two_files_with_one_stem(shell):
    for path in ("in/a.png", "in/a.jpg"):
        scenes.save_image(path, scenes.make_step_image())
    assert "two outputs" in shell.run_expecting_error("batch in --command denoise -o out")


def test_image_directory_runs_every_image_and_lists_unused_files(shell):
    image = scenes.add_noise(scenes.make_step_image(), 20)
    for name in ("a.jfif", "b.pnm", "c{name}.png", "nested/d.png"):
        scenes.save_image(f"in/{name}", image)
    np.save("in/e.npy", image)
    Path("in/f.psd").write_text("an unsupported format")
    report = shell.run_json("batch in --command denoise -o in/out -j 1")
    assert [job["name"] for job in report["jobs"]] == ["a.png", "b.png", "c{name}.png", "e.npy"]
    assert report["left_out"] == ["f.psd", "nested/"]


@pytest.mark.parametrize(
    ("left_stems", "expected"),
    [
        (["training/image_2/0_10", "testing/image_2/0_10"], ["training/0_10.png", "testing/0_10.png"]),
        (["00/image_0/000", "01/image_0/000"], ["00-000.png", "01-000.png"]),
        (["image_02/data/007"], ["007.png"]),
    ],
)
def test_kitti_layouts_are_found_from_their_roots(shell, left_stems, expected):
    for left in left_stems:
        right = left.replace("2/", "3/").replace("_0/", "_1/")
        save_stereo_pair(f"in/{left}.png", f"in/{right}.png")
    assert [job["name"] for job in shell.run_json(STEREO_BATCH)["jobs"]] == expected


def test_kitti_scores_cover_all_and_non_occluded_pixels(shell):
    for index, (height, true_disparity) in enumerate([(60, 6), (20, 30)]):
        save_stereo_pair(f"in/image_2/{index}_10.png", f"in/image_3/{index}_10.png", (height, 160))
        truth = np.full((height, 160), 256 * true_disparity, np.uint16) + np.arange(160, dtype=np.uint16)
        scenes.save_image(f"in/disp_occ_0/{index}_10.png", truth)
        scenes.save_image(f"in/disp_noc_0/{index}_10.png", truth * (np.arange(160) > 79))
    scores = shell.run_json(STEREO_BATCH)["data_set"][0]["scores"]
    assert [scores["bad_3.0"], scores["visible_bad_3.0"]] == pytest.approx([25, 25], abs=1)


@pytest.fixture
def middlebury_report(shell):
    save_stereo_pair("in/s/im2.png", "in/s/im6.png", (40, 450))
    scenes.save_image("in/s/disp2.png", np.full((40, 450), 6 * 4, np.uint8))
    Path("in/s/calib.txt").write_text("ndisp=450")
    return shell.run_json(STEREO_BATCH)


def test_middlebury_ground_truth_is_found_and_scaled(middlebury_report):
    assert middlebury_report["data_set"][0]["scores"]["bad_1.0"] < 2


@pytest.mark.usefixtures("middlebury_report")
def test_middlebury_ndisp_is_only_an_upper_bound():
    assert json.loads(Path("out/results.jsonl").read_text())["disparities"][1] < 30
