"""Input files and subprocesses for the tests of `batch`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import scenes

JOB_FILE = "jobs:\n  - {command: denoise, image: in/*, output: 'out/{name}.png', sigma: 20}\n"


def write_denoise_batch(image_count, shape=(48, 64)):
    for index in range(image_count):
        scenes.save_image(f"in/{index:02}.png", scenes.add_noise(scenes.make_step_image(shape), 20, index))
    Path("jobs.yaml").write_text(JOB_FILE)


def save_stereo_pair(left_path, right_path, shape=(60, 160)):
    for path, view in zip((left_path, right_path), scenes.make_stereo_pair(shape=shape), strict=True):
        scenes.save_image(path, view)


def get_statuses(report):
    return [job["status"] for job in report["jobs"]]


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start_batch(*options):
    """Start a batch of jobs.yaml, and return its process once the first output exists."""
    command = [sys.executable, "-m", "mrfcli", "batch", "jobs.yaml", "--json", *options]
    process = psutil.Popen(command, stdout=subprocess.PIPE)
    wait_until(lambda: any(Path().glob("out/*.png")))
    return process


def wait_for_statuses(process):
    return get_statuses(json.loads(process.communicate()[0]))
