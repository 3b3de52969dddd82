"""The behavior that all commands share: reports, configs, errors, atomic writes and help."""

import errno
import os
import re
import shutil
from pathlib import Path

import examples
import numpy as np
import pytest
import scenes
import yaml
from batches import save_stereo_pair

import mrfcli
from mrfcli.cli.main import cli

COMMANDS = ["stereo l.png r.png", "segment disc.png --box 14,6,66,54", "denoise disc.png"]


@pytest.fixture(autouse=True)
def images(shell):
    save_stereo_pair("l.png", "r.png")
    scenes.save_image("disc.png", scenes.make_disc()[0])


@pytest.mark.parametrize("command", COMMANDS)
def test_report_matches_saved_model_labels_and_trace(shell, command):
    command += " --certify" if command.startswith("stereo") else ""  # semi-global matching has no bound
    report = shell.run_json(
        f"{command} -o o.tif --labels x.npy --save-model m.npz --preview p.png --trace t.csv --trace t.png"
    )
    assert {"solver", "energy", "lower_bound", "converged", "seconds", "config"} <= report.keys()
    assert shell.run_json("solve m.npz -o y.npy")["energy"] == report["energy"] >= report["lower_bound"]
    assert np.array_equal(np.load("x.npy"), np.load("y.npy"))
    assert Path("t.csv").read_text().splitlines()[-1].split(",")[2] == str(report["energy"])


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_independent_of_thread_count(shell, command):
    assert not shell(f"{command} -o one.npy --threads 1 --quiet").output
    shell(f"{command} -o three.npy --threads 3")
    assert Path("one.npy").read_bytes() == Path("three.npy").read_bytes()


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_complete_with_zero_time_limit(shell, command):
    shell(f"{command} -o expected.npy")
    shell(f"{command} -o actual.npy --time-limit 0")
    assert np.load("actual.npy").shape == np.load("expected.npy").shape


def test_config_precedence_is_options_then_file_then_preset(shell):
    Path("c.yaml").write_text(
        "preset: fast\ndisparities: 2:48\nsmoothness: {cap: 3, weight: 9}\nrefine: {subpixel: no}"
    )
    line = "stereo l.png r.png -o d.pfm -c c.yaml --set smoothness.cap=4 --cost absolute-difference"
    config = shell.run_json(line)["config"]
    assert (config["disparities"], config["smoothness"]["cap"], config["smoothness"]["weight"]) == ([2, 48], 4, 9)
    assert [config["refine"][key] for key in ("median", "subpixel", "plane_fusions")] == [True, False, 0]


def test_config_file_accepts_non_breaking_spaces(shell):
    Path("c.yaml").write_text("preset:\xa0fast\nsmoothness:\t\n\xa0 cap:\xa03\xa0", "utf-8")
    assert shell.run_json("stereo l.png r.png -o d.pfm -c c.yaml")["config"]["smoothness"]["cap"] == 3


@pytest.mark.parametrize("command", COMMANDS)
def test_config_command_prints_effective_defaults(shell, command):
    Path("c.yaml").write_text(shell(f"config {command.split()[0]}").stdout)
    assert yaml.safe_load(Path("c.yaml").read_text())["preset"] == "default"
    assert shell.run_json(f"{command} -o o.npy -c c.yaml")["config"] == shell.run_json(f"{command} -o o.npy")["config"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cost: census\nsmoothnes: {}", "c.yaml:2: unknown key smoothnes; did you mean smoothness"),
        ("smoothness:\n  weight: heavy", "c.yaml:2: smoothness.weight"),
        ("smoothness:\n  weight: .nan", "c.yaml:2: smoothness.weight"),
        ("cost: census\ncost: census", "c.yaml:2: the key cost appears twice"),
        ("refine:\n\tsubpixel: no", "c.yaml:2: a tab"),
        ("a: " + "[" * 10_000, "nested more than 20"),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "expands to over",
        ),
        ("#" * (5 << 20), "larger than the limit"),
    ],
    ids=range(8),
)
def test_config_file_error_names_line_and_key(shell, text, expected):
    Path("c.yaml").write_text(text)
    assert expected in shell.run_expecting_error("stereo l.png r.png -o d.pfm -c c.yaml")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("stereo l.png none.png -o d.pfm", "none.png: no such file"),
        ("stereo l.png disc.png -o d.pfm", "80 x 60 pixels, but l.png is 160 x 60"),
        ("stereo l.png r.png -o d.pgn", "must end in"),
        ("stereo l.png r.png -o d.png --disparities 0:300", ".pfm"),
        ("stereo l.png r.png -o d.png --disparities -3:9", ".pfm"),
        ("stereo l.png r.png -o d.pfm --disparities 9:3", "MIN:MAX"),
        ("stereo l.png r.png -o d.pfm --solver pd2 --set smoothness.distance=quadratic", "--solver fastpd"),
        ("stereo l.png r.png -o new/../l.png", "overwrite the input"),
        ("stereo l.png r.png -o d.png --preview d.png", "two outputs"),
        ("segment disc.png --classes 2 -o labels.jpg", "must end in"),
        ("segment disc.png --classes 2 -o o.png --label-cost 5 --save-model m.npz", "higher-order"),
        ("denoise disc.png -o o.png --sigma -1", "sigma"),
        ("denoise disc.png -o o.png --sigmar 1", "--sigma"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(shell, tmp_path, line, expected):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*")}
    assert expected in shell.run_expecting_error(line)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_output_linked_to_input_is_rejected(shell):
    Path("link.png").hardlink_to("disc.png")
    assert "overwrite the input" in shell.run_expecting_error("denoise disc.png -o link.png")


def test_outputs_are_unchanged_if_disk_is_full(shell, tmp_path, monkeypatch):
    Path("o.png").write_text("old")
    real_open = os.open

    def open_or_fail_on_second_output(path, *arguments, **options):
        if Path(path).parent == tmp_path and list(tmp_path.glob(".mrfcli-*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_or_fail_on_second_output)
    assert "No space left" in shell.run_expecting_error("denoise disc.png -o o.png --preview p.png", 1)
    assert Path("o.png").read_text() == "old"
    assert not list(tmp_path.glob(".mrfcli-*"))


@pytest.mark.parametrize("name", cli.commands)
def test_help_has_example(shell, name):
    assert f"mrfcli {name}" in shell(f"{name} --help").stdout.split("Example")[1]


@pytest.mark.parametrize("name", cli.commands)
def test_help_lists_every_option_once(shell, name):
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", shell(f"{name} --help").stdout, re.MULTILINE)
    options = [max(param.opts, key=len) for param in cli.commands[name].params if param.opts[0].startswith("-")]
    assert sorted(listed) == sorted([*options, "--help"])


def test_help_lists_common_options_first(shell):
    common, rest = shell("segment --help").stdout.split("More inputs:")
    assert "--box" in common
    assert "--solver" in rest


def collect_documented_commands():
    pages = [scenes.ROOT / "README.md", *(scenes.ROOT / "docs").glob("*.md"), *(scenes.ROOT / "configs").iterdir()]
    return [
        pytest.param(lines, id=path.name) for path in sorted(pages) if (lines := examples.read_example_commands(path))
    ]


@pytest.mark.parametrize("lines", collect_documented_commands())
def test_documented_commands_run(shell, tmp_path, lines):
    for directory in ("configs", "sample_data"):
        shutil.copytree(scenes.ROOT / directory, tmp_path / directory)
    for line in lines:
        assert shell(line).stdout
    assert list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("page", ["python.md", "peers.md"])
def test_documented_python_examples_run(shell, tmp_path, page):
    shutil.copytree(scenes.SAMPLE_DATA, tmp_path / "sample_data")
    namespace = {}
    exec(examples.read_code_blocks(scenes.ROOT / "docs" / page, "python"), namespace)
    assert namespace["solution"].converged


def test_memory_error_precedes_decoding_and_states_sufficient_limit(shell):
    scenes.save_image("large.png", np.zeros((3000, 3000, 3), np.uint8))
    Path("large.png").write_bytes(Path("large.png").read_bytes()[:200])
    for command in ("denoise --preview p.png", "segment --classes 4 --preview p.png", "stereo large.png"):
        message = shell.run_expecting_error(f"{command} large.png -o o.tif --max-memory 500MB")
        limit = message.partition("needs about ")[2].split()[0]
        assert "not a readable" in shell.run_expecting_error(f"{command} large.png -o o.tif --max-memory {limit}")


@pytest.mark.parametrize("options", ["--save-model m.npz --label-cost 9", "--certify --label-cost 9 --max-memory 20MB"])
def test_solve_rejects_unsupported_options_before_solving(shell, monkeypatch, options):
    np.savez("m2.npz", unary=np.random.default_rng(0).integers(9, size=(100, 100, 8)))
    monkeypatch.setattr("mrfcli.solvers.driver.SolverDriver.run_solver", None)
    assert options.split()[0] in shell.run_expecting_error(f"solve m2.npz {options}")


def test_python_task_warns_when_time_limit_is_exceeded():
    with pytest.warns(match="time.limit"):
        mrfcli.denoise(scenes.make_disc()[0], solver={"time_limit": 0})
