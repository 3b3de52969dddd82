"""Compare each task's memory estimate, which `batch` uses to choose its worker count, with the measured peak."""

import re
import shlex
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scenes
from scipy.ndimage import gaussian_filter

from mrfcli.jobs.batch.workers import estimate_job_bytes
from mrfcli.jobs.job import make_job
from mrfcli.runtime.context import PROCESS_BYTES, limit_resources
from mrfcli.tasks.segment.matting.alpha import estimate_mattes

# Runs the command line on small images to load libraries and kernels, resets the peak resident set size through
# clear_refs, and prints how far the run on the large images raises it.
MEASURE_PEAK = """
import sys
from pathlib import Path
from mrfcli.cli.main import cli

def read_status(key):
    return 1024 * int(Path("/proc/self/status").read_text().partition(key + ":")[2].split()[0])

cli([argument.replace("large", "small") for argument in sys.argv[1:]], standalone_mode=False)
Path("/proc/self/clear_refs").write_text("5")
initial_bytes = read_status("VmRSS")
assert not cli(sys.argv[1:], standalone_mode=False)
print(read_status("VmHWM") - initial_bytes)
"""
MAX_OVERESTIMATE = 3


def write_inputs(directory, zoom):
    left, right = scenes.make_stereo_pair(disparity=3 * zoom, shape=(30 * zoom, 40 * zoom))
    images = {"left": left, "right": right, "disc": scenes.make_disc(zoom=zoom)[0]}
    for name, pixels in images.items():
        scenes.save_image(f"{directory}/{name}.png", pixels)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize(
    ("command", "inputs", "options"),
    [
        ("stereo", {"left": "large/left.png", "right": "large/right.png"}, {"disparities": "0:63"}),
        ("segment", {"image": "large/disc.png"}, {"box": "15%,10%,85%,90%"}),
        ("segment", {"image": "large/disc.png"}, {"classes": "3"}),
        ("denoise", {"image": "large/disc.png"}, {}),
    ],
    ids=["stereo", "segment-box", "segment-classes", "denoise"],
)
def test_memory_estimate_bounds_measured_peak(shell, command, inputs, options):
    write_inputs("small", 2)
    write_inputs("large", 16)
    job = make_job(command, {**inputs, **options, "output": Path("out.tif")})
    estimated_bytes = estimate_job_bytes(job) - PROCESS_BYTES
    flags = [f"--{key}={value}" for key, value in options.items()]
    arguments = [command, *inputs.values(), *flags, "--output=out.tif", "--threads=1", "--quiet"]
    shell(shlex.join(arguments))  # fills the kernel cache, since the compiler's memory is not part of the estimate
    process = subprocess.run([sys.executable, "-c", MEASURE_PEAK, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    peak_bytes = int(process.stdout)
    assert peak_bytes <= estimated_bytes <= MAX_OVERESTIMATE * peak_bytes


@pytest.mark.parametrize(
    "arguments",
    [
        "stereo large/left.png large/right.png --disparities 0:99 --preset fast",
        "stereo large/left.png large/right.png --disparities 0:99 --cost absolute-difference",
        "segment large/disc.png --classes 12",
        "segment large/disc.png --probabilities logits.npy",
    ],
)
def test_stated_memory_need_is_sufficient(shell, arguments):
    write_inputs("large", 6)
    np.save("logits.npy", np.random.default_rng(0).normal(size=(20, 8, 8)))
    command = f"{arguments} -o out.npy --time-limit 0.2 --max-memory"
    need = re.search(r"needs about (\d+)MB", shell.run_expecting_error(f"{command} 10MB"))[1]
    # Below 500MB, the process counts for only 40% of the limit. Leave the job what the full count would leave it.
    shell(f"{command} {(int(need) * 10**6 - PROCESS_BYTES) * 5 // 3}")


def test_cutout_in_tiles_fits_budget_and_matches_untiled():
    mask = gaussian_filter(np.random.default_rng(0).normal(size=(400, 300)), 4) > 0
    image = scenes.add_noise(gaussian_filter(np.where(mask[..., None], (60, 120, 50), (150, 190, 240)), (1, 1, 0)), 5)

    def compute_alpha():
        alpha = mask.astype(np.float32)
        for matte in estimate_mattes(image, 255, mask, np.ones_like(mask), None, None):
            alpha[matte.pixels] = matte.alpha
        return alpha

    expected = compute_alpha()
    tracemalloc.start()
    with limit_resources(1, max_bytes=30_000_000):
        actual = compute_alpha()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20_000_000
    assert abs(actual - expected).max() < 0.03
