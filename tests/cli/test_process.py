"""Behavior that needs a separate process: imports, the kernel cache, and signals."""

import os
import shutil
import signal
import subprocess
import sys

import examples
import naive
import numpy as np
import pytest
import scenes

from mrfcli.jobs.commands import COMMANDS
from mrfcli.runtime import cgroups
from mrfcli.runtime.context import count_usable_cores
from mrfcli.runtime.files import open_atomic

MODEL = scenes.SAMPLE_DATA / "threshold.npz"


def start_cli(*arguments, **variables):
    command = [sys.executable, "-m", "mrfcli", *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_output(process):
    stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    return stdout, stderr


def test_help_imports_neither_numpy_nor_numba():
    _, imports = wait_for_output(start_cli("stereo", "--help", PYTHONPROFILEIMPORTTIME="1"))
    assert "click" in imports
    assert "numba" not in imports
    assert "numpy" not in imports


def test_kernel_cache_survives_races_corruption_and_unwritable_directory(tmp_path):
    def start_solve(cache=tmp_path / "cache"):
        return start_cli("solve", MODEL, MRFCLI_CACHE_DIR=str(cache))

    assert "Compiling" in "".join(wait_for_output(process)[1] for process in [start_solve(), start_solve()])
    assert not wait_for_output(start_solve())[1]
    cache_file = min(tmp_path.glob("cache/*/*fill_terminal_capacities*"))
    cache_file.write_bytes(cache_file.read_bytes()[:-20])
    assert "Compiling" in wait_for_output(start_solve())[1]
    assert "75,508" in wait_for_output(start_solve(cache_file / "below a file"))[0]


def test_shell_completion_offers_solver_names():
    variables = {"_MRFCLI_COMPLETE": "fish_complete", "COMP_WORDS": "mrfcli stereo --solver fa", "COMP_CWORD": "fa"}
    assert "fastpd" in wait_for_output(start_cli(**variables))[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigint_exits_with_130_and_writes_nothing(tmp_path):
    np.savez(tmp_path / "m.npz", **naive.make_random_energy(0, "any", 8, shape=(200, 200)).to_arrays())
    process = start_cli("solve", tmp_path / "m.npz", "-o", tmp_path / "x.npy", MRFCLI_CACHE_DIR=str(tmp_path / "cache"))
    assert "Compiling" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].strip() == "Interrupted."
    assert process.returncode == 130
    assert not (tmp_path / "x.npy").exists()


def test_output_escapes_characters_that_encoding_lacks(tmp_path):
    (tmp_path / "jobs.yaml").write_text(f"jobs: [{{command: solve, model: '{MODEL}', output: 画.npy}}]", "utf-8")
    assert "u753b" in wait_for_output(start_cli("batch", tmp_path / "jobs.yaml", PYTHONIOENCODING="cp1252"))[0]


def test_core_count_respects_cgroup_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    for text, expected in (("max 100000", count_usable_cores()), ("50000 100000", 1)):
        (tmp_path / "cpu.max").write_text(text)
        cgroups.read_core_quota.cache_clear()
        assert count_usable_cores() == expected
    cgroups.read_core_quota.cache_clear()


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_open_atomic_keeps_temporary_file_private(tmp_path):
    (path := tmp_path / "secret").touch(0o600)
    with open_atomic(path) as stream:
        assert os.fstat(stream.fileno()).st_mode & 0o077 == 0


PRINT_KERNELS_LOADED_AFTER_WARMUP = """
import shlex, sys
from mrfcli.cli.main import cli
from mrfcli.jit.cache import KernelCache

cli(["warmup", "--quiet"], standalone_mode=False)
load = KernelCache.load_overload
KernelCache.load_overload = lambda cache, *key: print(cache.name, key[0], file=sys.stderr) or load(cache, *key)
for line in sys.argv[1:]:
    assert not cli([*shlex.split(line), "--quiet"], standalone_mode=False)
"""


def test_warmup_covers_kernels_of_documented_commands(tmp_path):
    """A kernel that is first loaded after `warmup` would be compiled if the cache were empty."""
    for directory in ("configs", "sample_data"):
        shutil.copytree(scenes.ROOT / directory, tmp_path / directory)
    pages = [*scenes.ROOT.glob("configs/*"), scenes.ROOT / "README.md", *scenes.ROOT.glob("docs/*.md")]
    lines = [line for path in pages for line in examples.read_example_commands(path)]
    lines = [line for line in lines if line.split()[0] in COMMANDS and "tuned" not in line]
    process = subprocess.run(
        [sys.executable, "-c", PRINT_KERNELS_LOADED_AFTER_WARMUP, *lines], cwd=tmp_path, capture_output=True, text=True
    )
    assert not process.stderr
