"""What the benchmarks share: their arguments, timing, and Markdown tables."""

import argparse
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from mrfcli.jobs.job import make_job
from mrfcli.jobs.run import run_job


def parse_arguments(description, **extra_options):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory with stereo/, segment/, denoise/, shapes/ and models/")
    parser.add_argument("--only", nargs="+", help="run only the cases whose names contain one of these words")
    for name, options in extra_options.items():
        parser.add_argument(f"--{name}", **options)
    return parser.parse_args()


def run_tables(description, *functions):
    """Run those of `functions` that `--tables` names. `benchmark_some_name` is the table `some-name`."""
    tables = {function.__name__.removeprefix("benchmark_").replace("_", "-"): function for function in functions}
    args = parse_arguments(description, tables={"nargs": "+", "choices": tables, "default": list(tables)})
    data_directory = args.data.resolve()
    for name in args.tables:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            tables[name](data_directory, args.only)


def select_cases(names, name_filters):
    return [name for name in names if not name_filters or any(word in str(name) for word in name_filters)]


def measure_time(function, time_budget=2.0, max_runs=5):
    """Return the result and the median seconds of up to `max_runs` calls. No call starts after `time_budget`."""
    times = []
    while len(times) < max_runs and sum(times) < time_budget:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def print_header(*columns):
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run_command(command, **options):
    """Return the report and the result of `command`, whose output goes to a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / {"stereo": "out.pfm", "solve": "out.npy"}.get(command, "out.png")
        report, outcome = run_job(make_job(command, options | {"output": output}))
    return report, outcome.result.array


def read_image(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def add_gaussian_noise(image, sigma, seed):
    return np.rint(image + np.random.default_rng(seed).normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8)
