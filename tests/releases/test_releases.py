"""Files written for or by an earlier release must still work. Each directory here has the files of one release."""

import shutil
from pathlib import Path

import examples
import numpy as np
import pytest
import scenes
import yaml
from batches import save_stereo_pair

import mrfcli


@pytest.fixture(autouse=True, params=["0.1.0"])
def release_files(request, shell, tmp_path):
    shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)
    shutil.copytree(scenes.SAMPLE_DATA, "sample_data")
    shutil.copytree("models", "sample_data", dirs_exist_ok=True)


def flatten_config(config, prefix=()):
    values = {}
    for name, value in config.items():
        key = (*prefix, name)
        values |= flatten_config(value, key) if isinstance(value, dict) and value else {key: value}
    return values


def test_release_doc_examples_run(shell):
    for line in examples.read_example_commands(Path("examples.md")):
        assert shell(line).stdout
    exec(examples.read_code_blocks(Path("examples.md"), "python"), {})


def test_release_configs_and_job_file_run(shell):
    for path in Path("configs").iterdir():
        (line,) = examples.read_example_commands(path)
        assert shell(line).stdout


@pytest.mark.parametrize(
    "line", ["stereo l.png r.png", "segment l.png --box 9,9,40,40", "denoise l.png", "solve models/levels.npz"]
)
def test_release_printed_config_keeps_every_value(shell, line):
    save_stereo_pair("l.png", "r.png")
    path = Path("printed", f"{line.split()[0]}.yaml")
    actual = flatten_config(shell.run_json(f"{line} -o out.npy -c {path}")["config"])
    printed = flatten_config(yaml.safe_load(path.read_text()))
    expected = {key: value for key, value in printed.items() if value is not None}
    assert {key: actual[key] for key in expected} == expected


def test_release_baseline_can_be_checked_and_updated(shell):
    """Exact solvers reproduce their results. Others have improved, which `check` reports until it is updated."""
    job_file = "tests/regression/jobs.yaml"
    statuses = {job["name"]: job["status"] for job in shell.run_json(f"check {job_file} -j 1", 3)["jobs"]}
    assert set(statuses.values()) == {"passed", "regressed"}
    assert {statuses[name] for name in ("pipes", "threshold-mincut", "sprinkler-ilp", "levels-fastpd")} == {"passed"}
    assert shell.run_json(f"check {job_file} -j 1 --update")["counts"] == {"recorded": len(statuses)}


def test_release_model_keeps_its_optimum():
    assert mrfcli.minimize(mrfcli.Energy(**np.load("models/threshold.npz"))).energy == 75_508
