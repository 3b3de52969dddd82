import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import scenes
from batches import save_stereo_pair

JOB = "  - {name: 'a <&> b', command: denoise, image: noisy.png, truth: clean.png, output: out.png, sigma: 20}\n"
BASELINE = Path("jobs.baseline.json")
CALIBRATION = "cam0=[500 0 80; 0 500 30; 0 0 1]\ndoffs=5\nndisp=16\nbaseline={}"


def write_job_file(options="sigma: 20", other_jobs=""):
    Path("jobs.yaml").write_text("jobs:\n" + JOB.replace("sigma: 20", options) + other_jobs)


@pytest.fixture(autouse=True)
def denoise_job(shell):
    scenes.save_image("clean.png", scenes.make_step_image())
    scenes.save_image("noisy.png", scenes.add_noise(scenes.make_step_image(), 20))
    write_job_file()


@pytest.fixture
def baseline_text(shell):
    shell("check jobs.yaml --update")
    return BASELINE.read_text()


@pytest.fixture
def regression_message(shell, baseline_text):
    write_job_file("sigma: 19")
    return shell.run_expecting_error("check jobs.yaml --junit report.xml", 3)


@pytest.fixture
def stereo_baseline(shell):
    save_stereo_pair("l.png", "r.png")
    job = "{command: stereo, left: l.png, right: r.png, calib: c.txt, depth: z.pfm, point_cloud: p.ply, preset: fast}"
    Path("jobs.yaml").write_text(f"jobs: [{job}]")
    Path("c.txt").write_text(CALIBRATION.format(100))
    shell("check jobs.yaml --update")
    Path("c.txt").write_text(CALIBRATION.format(1000))
    return json.loads(BASELINE.read_text())


def test_check_without_baseline_suggests_update(shell):
    assert "--update" in shell.run_expecting_error("check jobs.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"format": 1, "jobs": {}}', "no baseline for a <&> b"), ('{"format": 2}', "newer"), ("<<<<", "not a readable")],
)
def test_check_rejects_invalid_baseline(shell, text, expected):
    BASELINE.write_text(text)
    assert expected in shell.run_expecting_error("check jobs.yaml")


def test_check_baseline_has_no_paths_or_timings(baseline_text, tmp_path):
    assert tmp_path.name not in baseline_text
    assert "seconds" not in baseline_text


def test_check_passes_with_other_thread_count(shell, baseline_text):
    assert "1 passed" in shell("check jobs.yaml --threads 3").stdout


def test_check_regression_names_changes_and_links_difference_image(regression_message):
    for expected in ("% of the labels changed", "energy changed from", "psnr changed from"):
        assert expected in regression_message
    assert scenes.load_image(regression_message.rpartition("see ")[2]).ndim == 3


def test_check_regression_is_junit_failure(regression_message):
    case = ElementTree.parse("report.xml").find("testsuite/testcase")
    assert case.get("name") == "a <&> b"
    assert case.find("failure").get("message") in regression_message


def test_check_within_tolerance_leaves_no_new_files(shell, baseline_text, regression_message):
    write_job_file("sigma: 19, tolerance: {labels: 0.9, energy: 0.9, scores: 2}")
    shell("check jobs.yaml")
    assert BASELINE.read_text() == baseline_text
    assert not Path("out.png").exists()
    assert not list(Path("jobs.differences").iterdir())


def test_check_regression_names_changed_inputs_and_config(shell, baseline_text):
    write_job_file("sigma: 9")
    scenes.save_image("noisy.png", scenes.add_noise(scenes.make_step_image(), 20, 1))
    expected = "the input image changed, and the config's sigma changed from 20.0 to 9.0"
    assert expected in shell.run_expecting_error("check jobs.yaml", 3)


def test_check_reports_removed_job_until_update(shell):
    write_job_file(other_jobs=JOB.replace("a <&> b", "other").replace("out.png", "2.png"))
    shell("check jobs.yaml --update")
    write_job_file()
    assert "other: it is in the baseline, but no longer a job" in shell.run_expecting_error("check jobs.yaml", 3)
    shell("check jobs.yaml --update")
    assert list(json.loads(BASELINE.read_text())["jobs"]) == ["a <&> b"]


def test_check_compares_secondary_outputs(shell, stereo_baseline):
    message = shell.run_expecting_error("check jobs.yaml", 3)
    for expected in ("of the depth changed", "point cloud changed", "the input calib changed"):
        assert expected in message


def test_check_warns_if_baseline_lacks_secondary_outputs(shell, stereo_baseline):
    del stereo_baseline["jobs"]["l.png"]["outputs"], stereo_baseline["jobs"]["l.png"]["origin"]
    BASELINE.write_text(json.dumps(stereo_baseline))
    assert "has no depth, point_cloud" in shell("check jobs.yaml").stderr


def test_check_update_enforces_limits(shell):
    write_job_file("limits: {psnr: 90, ssim: {min: 0.1}}")
    assert shell.run_expecting_error("check jobs.yaml --update", 3).endswith("below its limit of 90")
    assert not BASELINE.exists()


def test_check_update_keeps_baseline_if_job_fails(shell):
    BASELINE.write_text("{}")
    Path("noisy.png").write_text("corrupt")
    assert "noisy.png" in shell.run_expecting_error("check jobs.yaml --update", 1)
    assert json.loads(BASELINE.read_text()) == {}
