"""`auto` on models of any structure: `--preset best` against toulbar2, and the default against our named solvers."""

import json
import subprocess
import sys
from contextlib import nullcontext, suppress
from unittest.mock import patch

import numpy as np
from scipy import ndimage
from skimage import data as sample_images
from support.common import measure_time, print_header, print_row, run_tables, select_cases

import mrfcli
from mrfcli.formats.models.reader import read_model
from mrfcli.solvers.search import methods, schedule

TIME_LIMIT = 10
ABLATION_SEED_COUNT = 4
SEED_DEPENDENT_MODELS = ("Grids_18", "Grids_30", "linkage_16", "wcsp_11", "wcsp_13", "frustrated-100")
NAMED_SOLVERS = ("trws", "expansion", "fastpd", "qpbo", "dual-decomposition", "lp")
TOULBAR2 = f"""
import json, sys, pytoulbar2
model = pytoulbar2.CFN(resolution=7)
model.Read(sys.argv[1])
print(json.dumps((model.Solve(timeLimit={TIME_LIMIT}) or [None])[0]))
"""


def read_uai_models(data_directory, name_filters):
    return {
        path: read_model(path) for path in select_cases(sorted(data_directory.glob("models/uai/*.uai")), name_filters)
    }


def make_seam_model(count=5):
    """A panorama from shifted and differently exposed copies of a photo. A seam costs their difference."""
    photo = sample_images.astronaut()[100:300, :400].astype(np.float32)
    rng = np.random.default_rng(0)
    views = [ndimage.shift(photo, (*rng.normal(0, 1.5, 2), 0), order=1, mode="nearest") for _ in range(count)]
    views = np.stack([view * rng.uniform(0.9, 1.1) for view in views], 2)
    differences = np.linalg.norm(views[:, :, :, None] - views[:, :, None], axis=-1)
    is_visible = abs(np.arange(400)[:, None] - np.linspace(0, 400, count)) < 130
    unary = np.broadcast_to(np.where(is_visible, 0, 10**5), (200, 400, count))
    return mrfcli.Energy(
        unary, distance=np.stack([differences + np.roll(differences, -1, axis) for axis in (1, 0)]).round().astype(int)
    )


def make_phase_model(side=128, count=12):
    """Phase unwrapping: a label is a count of periods, and an edge costs the truncated phase difference."""
    rng = np.random.default_rng(0)
    y, x = np.indices((side, side)) / side
    true_phase = 50 * np.exp(-((y - 0.5) ** 2 + (x - 0.4) ** 2) / 0.06) + 12 * (x > 0.7) * y
    wrapped = (true_phase + rng.normal(0, 0.7, true_phase.shape)) % (2 * np.pi)
    periods = 2 * np.pi * np.arange(count)
    steps = (
        np.stack([np.roll(wrapped, -1, axis) - wrapped for axis in (1, 0)])[..., None, None]
        + periods
        - periods[:, None]
    )
    return mrfcli.Energy(np.zeros((side, side, count)), distance=np.minimum(abs(steps), 8).astype(np.float32))


def make_frustrated_model(side):
    rng = np.random.default_rng(0)
    couplings = rng.normal(0, 1, (2, side, side, 1, 1))
    return mrfcli.Energy(rng.normal(0, 0.3, (side, side, 2)), distance=couplings * [[1, -1], [-1, 1]])


def benchmark_best(data_directory, name_filters):
    print_header("Model", "toulbar2", "`--preset best`", "Found after", "Proved")
    for path, energy in read_uai_models(data_directory, name_filters).items():
        stdout = subprocess.run([sys.executable, "-c", TOULBAR2, path], capture_output=True, text=True).stdout.strip()
        labels = json.loads(stdout.splitlines()[-1]) if stdout.endswith("]") else None
        result = mrfcli.minimize(energy, preset="best", time_limit=TIME_LIMIT)
        seconds_to_best = next(
            point.seconds for point in result.trace if point.energy is not None and point.energy <= result.energy + 1e-7
        )
        peer_result = "none" if labels is None else f"{energy.evaluate(labels):.4f}"
        print_row(
            path.stem,
            peer_result,
            f"{result.energy:.4f}",
            f"{seconds_to_best:.1f} s",
            "yes" if "proved" in result.stop_reason else "",
        )


def benchmark_default(data_directory, name_filters):
    print_header("Model", "`auto`", "The lowest named solver", "Named solvers that are lower by 0.5% and twice as fast")
    generators = {
        "seams": make_seam_model,
        "phase": make_phase_model,
        "frustrated-100": lambda: make_frustrated_model(100),
        "frustrated-200": lambda: make_frustrated_model(200),
        "frustrated-400": lambda: make_frustrated_model(400),
    }
    models = {path.stem: energy for path, energy in read_uai_models(data_directory, name_filters).items()}
    for name, energy in (
        models | {name: generators[name]() for name in select_cases(generators, name_filters)}
    ).items():
        mrfcli.minimize(energy)  # loads the kernels
        result, seconds = measure_time(lambda energy=energy: mrfcli.minimize(energy).energy, 1)
        named_results = {}
        for solver in NAMED_SOLVERS:  # one that takes longer than the limit cannot be twice as fast
            with suppress(mrfcli.InputError, mrfcli.NoSolutionError):
                solution = mrfcli.minimize(energy, solver, time_limit=max(seconds, 0.5))
                named_results[solver] = solution.energy, solution.trace[-1].seconds
        better_solvers = [
            solver
            for solver, (value, time) in named_results.items()
            if value < result - 0.005 * abs(result) and time < seconds / 2
        ]
        lowest = min(named_results, key=named_results.get)
        print_row(
            name,
            f"{result:.6g}, {seconds:.3f} s",
            "{}: {:.6g}, {:.3f} s".format(lowest, *named_results[lowest]),
            ", ".join(better_solvers) or "none",
        )


def omit_stage(stage):
    def run_schedule(incumbent, scheduled, settings):
        return schedule.run_schedule(incumbent, [method for method in scheduled if method.stage != stage], settings)

    return "portfolio.run_schedule", run_schedule


ABLATIONS = {  # for each step, a name in mrfcli.solvers.search and the value that switches the step off
    "Exact elimination": ("exact.find_cheapest_elimination", lambda *_: None),
    "Eliminating nodes of low degree": ("exact.reduce_model", lambda *_: iter(())),
    "A start from ICM": ("portfolio.run_icm", lambda _, labels, __: labels),
    "Expansion": omit_stage("expansion"),
    "Neighborhoods of the incumbent": omit_stage("neighborhoods"),
    "Annealing": omit_stage("annealing"),
    "Breakout": omit_stage("breakout"),
    "Neighborhoods under noise": omit_stage("wandering"),
    "Fusion": ("neighborhoods.LargeNeighborhoodSearch.fuse_labelings", lambda _, current, *__: current),
    "Few candidate labels": ("neighborhoods.CANDIDATE_COUNTS", (65536,)),
    "Breaking ties by noise": ("neighborhoods.TIE_BREAKING_NOISE", 0),
    "Growing time slices": ("methods.SLICE_GROWTH", 0),
    "Scheduling by total work": ("schedule.TOTAL_WORK_WEIGHT", 0),
}


def benchmark_ablation(data_directory, name_filters):
    """`--only` selects steps. A gain is the energy without the step less that with it, as a mean over the seeds."""
    models = {path.stem: energy for path, energy in read_uai_models(data_directory, None).items()}
    models["frustrated-100"] = make_frustrated_model(100)

    def minimize_models(step=None):
        energies = {}
        with patch(f"mrfcli.solvers.search.{ABLATIONS[step][0]}", ABLATIONS[step][1]) if step else nullcontext():
            for name, energy in models.items():
                energies[name] = []
                for seed in range(ABLATION_SEED_COUNT if name in SEED_DEPENDENT_MODELS else 1):
                    with patch.object(methods, "SEED", seed):
                        energies[name].append(mrfcli.minimize(energy, threads=1).energy)
        return energies

    expected = minimize_models()
    print_header("Step", "Lowers the energy by (the worst and the best seed)")
    for step in select_cases(ABLATIONS, name_filters):
        gains = {name: np.subtract(values, expected[name]) for name, values in minimize_models(step).items()}
        cells = [
            f"{name} {values.mean():+.3g} ({values.min():+.3g} to {values.max():+.3g})"
            for name, values in gains.items()
            if abs(values).max() > 1e-6
        ]
        print_row(step, "; ".join(cells) or "nothing")


if __name__ == "__main__":
    run_tables(__doc__, benchmark_best, benchmark_default, benchmark_ablation)
