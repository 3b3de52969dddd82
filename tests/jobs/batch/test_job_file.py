import json
from pathlib import Path

import pytest
import scenes
from batches import JOB_FILE, save_stereo_pair, write_denoise_batch


def test_job_file_expands_defaults_patterns_and_sweeps(shell):
    for name in ("a", "b {x}"):
        save_stereo_pair(f"data/{name}_l.png", f"data/{name}_r.png")
    Path("data/jobs.yaml").write_text("""
defaults: {command: stereo, preset: fast, disparities: 0:9, set: [smoothness.weight=7]}
jobs:
  - {left: "*_l.png", right: "*_r.png", output: "out/{name}_{cap}.pfm", sweep: {smoothness.cap: [2, 3]}}
  - {command: denoise, image: a_l.png, output: out/clean.png, time-limit: 100}
""")
    names = [job["name"] for job in shell.run_json("batch data/jobs.yaml -j 1")["jobs"]]
    assert sorted(names) == ["out/a_2.pfm", "out/a_3.pfm", "out/b {x}_2.pfm", "out/b {x}_3.pfm", "out/clean.png"]
    records = map(json.loads, Path("data/jobs.results.jsonl").read_text().splitlines())
    (config,) = (record["config"] for record in records if record["name"] == "out/a_2.pfm")
    assert (config["disparities"], config["smoothness"]["weight"], config["smoothness"]["cap"]) == ([0, 9], 7, 2)


def test_job_file_precedence_is_command_line_then_job_then_defaults(shell):
    write_denoise_batch(1)
    Path("jobs.yaml").write_text("""
defaults: {command: denoise, image: in/00.png, levels: 8, time_limit: 50}
jobs: [{output: a.png, sigma: 20, solver: trws, set: [levels=9, solver.time_limit=60]}]
""")
    shell("batch jobs.yaml --set sigma=5 --set solver.name=fastpd")
    config = json.loads(Path("jobs.results.jsonl").read_text())["config"]
    assert (config["sigma"], config["levels"]) == (5, 9)
    assert (config["solver"]["name"], config["solver"]["time_limit"]) == ("fastpd", 60)


@pytest.mark.parametrize(
    ("invalid_entry", "expected"),
    [
        ("{command: denoise, image: none.png, output: x.png}", "none.png: no such file"),
        ("{command: denoise, image: in/00.png, output: out/01.png}", "two outputs"),
        ("{command: denoise, image: in/00.png, output: in/01.png}", "overwrite the input"),
        (
            "{command: denoise, image: in/00.png, output: x.png, sigmar: 2}",
            "jobs.yaml:3: unknown key sigmar; did you mean sigma",
        ),
        ("{command: denoise, image: in/*.tif, output: x.png}", "jobs.yaml:3: image: no file matches"),
        ("{command: denoise, image: in/*, output: '{nam}.png'}", "{nam} is not one of {name}"),
        ("{command: stereo, left: in/*.png, right: in/*0.png, output: '{name}.pfm'}", "has no match for in/00.png"),
        ("{command: clean}", "jobs.yaml:3: command must be one of"),
    ],
)
def test_job_file_is_validated_before_any_job_runs(shell, invalid_entry, expected):
    write_denoise_batch(2)
    Path("jobs.yaml").write_text(f"{JOB_FILE}  - {invalid_entry}\n")
    assert expected in shell.run_expecting_error("batch jobs.yaml").replace("\\", "/")
    assert not Path("out").exists()


def test_pattern_rejects_two_files_with_one_stem(shell):
    write_denoise_batch(1)
    scenes.save_image("in/00.jpg", scenes.make_step_image())
    assert "collide" in shell.run_expecting_error("batch jobs.yaml")


def test_sweep_above_job_limit_is_rejected_before_expansion(shell):
    write_denoise_batch(30)
    sweep = dict.fromkeys(("sigma", "levels"), [2] * 99)
    Path("jobs.yaml").write_text(JOB_FILE.replace("sigma: 20", f"sweep: {sweep}"))
    assert "more than 200,000 jobs" in shell.run_expecting_error("batch jobs.yaml")
