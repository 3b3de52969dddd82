import json
from pathlib import Path

import pytest
import scenes

from mrfcli import InputError
from mrfcli.jobs.batch.job_file import read_jobs
from mrfcli.jobs.job import make_job
from mrfcli.tasks.migration import RETIRED_KEYS

FILES = {"image": "in.png", "output": "out.png"}


def read_single_job(directory, **options):
    (directory / "jobs.yaml").write_text(json.dumps({"jobs": [{"command": "segment", **FILES, **options}]}))
    return read_jobs(directory / "jobs.yaml", {})[0].job


def test_job_accepts_dotted_key(tmp_path):
    smoothness = read_single_job(tmp_path, **{"smoothness.weight": 5, "smoothness": {"contrast": 2}}).config.smoothness
    assert (smoothness.weight, smoothness.contrast) == (5, 2)


def test_job_file_joins_escaped_surrogate_pair(tmp_path):
    assert read_single_job(tmp_path, output="\U00020bb7.png").get_output("output").name == "\U00020bb7.png"
    with pytest.raises(InputError, match="unpaired surrogate"):
        read_single_job(tmp_path, output="\ud842.png")


def test_job_rounds_fractional_box_to_pixels():
    box = make_job("segment", FILES | {"box": "-0.5,18.2,90%,101.9"}).config.box
    assert json.dumps(box) == '[-1, 18, "90%", 101]'
    with pytest.raises(InputError, match="percentages"):
        make_job("segment", FILES | {"box": "0.1,0.1,0.9,1"})


def test_job_hash_covers_detached_data_file(tmp_path):
    (tmp_path / "scan.mhd").write_text("NDims = 3\nElementDataFile = voxels.img\n")
    job = make_job("denoise", FILES | {"image": "scan.mhd"}, tmp_path)
    (tmp_path / "voxels.img").write_bytes(b"a")
    old_hashes = job.hash_inputs()
    (tmp_path / "voxels.img").write_bytes(b"b")
    assert job.hash_inputs() != old_hashes


def test_report_has_config_that_ran(shell):
    for name, view in zip(("left.png", "right.png"), scenes.make_stereo_pair(3, (30, 40)), strict=True):
        scenes.save_image(name, view)
    report = shell.run_json("stereo left.png right.png -o d.pfm --labels l.npy --set max_labels=8 --disparities 0:11")
    assert report["config"]["max_labels"] >= 12


@pytest.mark.filterwarnings("default::UserWarning")
def test_python_warning_is_one_line_unless_quiet(shell, monkeypatch):
    monkeypatch.setitem(RETIRED_KEYS["SegmentConfig"], "old", 1)
    scenes.save_image("in.png", scenes.make_disc()[0])
    Path("old.yaml").write_text("old: 2")
    command = "segment in.png --classes 2 -c old.yaml -o out.png"
    assert "Warning: old has no effect since 0.3.0; remove it from the config" in shell(command).stderr.splitlines()
    assert not shell(f"{command} --quiet").stderr
