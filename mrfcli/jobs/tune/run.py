"""Search with CMA-ES (Hansen, 2016) on a training set, and score the best trial on a validation set."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cmaes import CMA

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.jobs.batch.job_file import JobEntry, read_jobs
from mrfcli.jobs.batch.patterns import JobOptions
from mrfcli.jobs.batch.workers import WorkerConfig, start_workers
from mrfcli.jobs.job import check_job_paths, flatten_paths
from mrfcli.jobs.tune import space
from mrfcli.jobs.tune.config_text import format_tuned_config
from mrfcli.jobs.tune.space import ParameterAxis, ParameterValues
from mrfcli.jobs.tune.trials import Trial, choose_metric, require_success, run_trials
from mrfcli.runtime.context import report_progress
from mrfcli.runtime.files import write_file

MIN_IMAGES = 4
MAX_IMAGES = 60
VALIDATION_FRACTION = 0.3
MIN_TRIALS = 60  # the training set is truncated so that about this many trials fit in the time limit
L2_PENALTY = 0.002  # added to the loss per squared unit step from the initial config
INITIAL_STEP = 0.7
MAX_COORDINATE = 6.0  # in unit steps
ARGMAX_PARAMETERS = {"smoothness.weight": 0}  # the classifier's own labels, a baseline for jobs with probabilities


class TuningBudget(NamedTuple):
    time_limit: float
    max_trials: int
    seed: int


def tune_config(
    path: Path, output: Path, keys: Sequence[str], overrides: JobOptions, budget: TuningBudget, workers: WorkerConfig
) -> dict[str, Any]:
    """Tune `keys`, or the task's default keys, on the job file at `path`. Write the config, and return the report."""
    start_time = time.time()
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{output}: the config must end in .yaml")
    entries = read_jobs(path, overrides, needs_output=False)
    check_job_paths([replace(entry.job, outputs={}) for entry in entries], [path], [output])
    training, validation = _split_training_and_validation(path, entries, budget.seed)
    first_job = training[0].job
    bounds_by_key = space.parse_keys(keys or space.get_default_keys(first_job), first_job)
    has_probabilities = all(entry.job.get_input("probabilities") for entry in training + validation)
    baselines = [ARGMAX_PARAMETERS] if has_probabilities else []

    with start_workers([entry.job for entry in training] * 2, workers) as submit:
        validation_trials = run_trials(submit, validation, [{}, *baselines])
        default, *argmax = (require_success(trial, validation) for trial in validation_trials)
        metric = choose_metric(default.records)
        examples_per_trial = budget.time_limit / MIN_TRIALS * len(validation) / max(default.seconds, 1e-9)
        training = training[: max(int(2 * examples_per_trial), MIN_IMAGES - 1)]
        initial = require_success(run_trials(submit, training, [{}])[0], training)
        axes = space.make_axes(bounds_by_key, first_job, initial.records)
        # Leave time for the final validation, and for the example that is running at the deadline.
        deadline = start_time + budget.time_limit - default.seconds - initial.seconds / len(training)
        evaluate = partial(run_trials, submit, training, deadline=deadline)
        best, trial_count = _run_cma_es(evaluate, axes, initial, [] if keys else baselines, metric, budget, deadline)
        tuned = run_trials(submit, validation, [best.parameters])[0] if best.parameters else default

    is_improved = tuned.compute_loss(metric) < default.compute_loss(metric)
    trials = zip(("tuned", "default", "argmax"), (tuned, default, *argmax), strict=False)
    validation_scores = {name: trial.compute_score(metric) for name, trial in trials if trial.is_successful}
    training_scores = {"tuned": best.compute_score(metric), "default": initial.compute_score(metric)}
    report = {
        "command": "tune",
        "score": metric,
        "trials": trial_count,
        "tuned_on": {"examples": len(training), **training_scores},
        "held_back": {"examples": len(validation), **validation_scores},
        "kept_defaults": not is_improved,
        "settings": best.parameters if is_improved else {},
        "warnings": list(_generate_warnings(entries, trial_count, is_improved)),
    }
    write_file(output, format_tuned_config([entry.job.config for entry in training + validation], report).encode())
    return report | {"seconds": round(time.time() - start_time, 1)}


def _split_training_and_validation(path: Path, entries: list[JobEntry], seed: int) -> list[list[JobEntry]]:
    """Split the `entries` that have ground truth at random. All jobs on one image go into the same set."""
    by_image: dict[Path, list[JobEntry]] = {}
    for entry in entries:
        if entry.job.get_input("truth"):
            by_image.setdefault(flatten_paths(entry.job.inputs)[0].resolve(), []).append(entry)
    if not by_image:
        raise InputError(f"{path}: no job has ground truth; add it to each example, as in truth: labels/*.png")
    if len(commands := {entry.job.command for entry in chain(*by_image.values())}) > 1:
        raise InputError(f"{path}: has examples of {' and '.join(sorted(commands))}; use one job file per command")
    if len(by_image) < MIN_IMAGES:
        raise InputError(f"{path}: too few examples: {len(by_image)} images have ground truth; {MIN_IMAGES} are needed")
    groups = random.Random(seed).sample(list(by_image.values()), min(len(by_image), MAX_IMAGES))
    validation_count = round(VALIDATION_FRACTION * len(groups))
    return [list(chain(*groups[validation_count:])), list(chain(*groups[:validation_count]))]


def _run_cma_es(
    evaluate: Callable[[list[ParameterValues]], list[Trial]],
    axes: Sequence[ParameterAxis],
    initial: Trial,
    baselines: list[ParameterValues],
    metric: str,
    budget: TuningBudget,
    deadline: float,
) -> tuple[Trial, int]:
    """Return the best trial and the number of successful trials. `baselines` compete with the points of the search."""
    start_time = time.time()
    history = [(initial.compute_loss(metric), initial)]

    def decode_point(point: Array) -> ParameterValues:
        return {axis.key: axis.decode(float(coordinate)) for axis, coordinate in zip(axes, point, strict=False)}

    def compute_losses(points: list[Array]) -> list[tuple[Array, float]]:
        losses = []
        for point, trial in zip(points, evaluate(list(map(decode_point, points))), strict=True):
            # A gain that comes from one example has a standard error as large as itself, so it does not count.
            loss = trial.compute_loss(metric) + trial.estimate_standard_error(initial, metric)
            loss += L2_PENALTY * float(point @ point)
            losses.append((point, min(loss, 1e9)))
            if not trial.exceeded_deadline:
                history.append((loss, trial))
        fraction = max(len(history) / budget.max_trials, (time.time() - start_time) / max(deadline - start_time, 1e-9))
        best_score = min(history, key=itemgetter(0))[1].compute_score(metric)
        report_progress("tuning", min(fraction, 1), f"{len(history)} trials, {metric} {best_score:.4g}")
        return losses

    dimension = max(len(axes), 2)  # the optimizer needs two axes
    history += [(trial.compute_loss(metric), trial) for trial in evaluate(baselines)]
    bounds = np.tile([-MAX_COORDINATE, MAX_COORDINATE], (dimension, 1))
    optimizer = CMA(np.zeros(dimension), INITIAL_STEP, bounds, seed=budget.seed)
    while time.time() < deadline and len(history) < budget.max_trials and not optimizer.should_stop():
        optimizer.tell(compute_losses([optimizer.ask() for _ in range(optimizer.population_size)]))
    return min(history, key=itemgetter(0))[1], sum(loss < math.inf for loss, _ in history)


def _generate_warnings(entries: Sequence[JobEntry], trial_count: int, is_improved: bool) -> Iterator[str]:
    if unscored_count := sum(not entry.job.get_input("truth") for entry in entries):
        yield f"{unscored_count} jobs have no ground truth, and were ignored"
    if trial_count < MIN_TRIALS / 2:
        yield f"only {trial_count} trials were run; raise --time-limit or --trials"
    if not is_improved:
        yield "no trial improved on the defaults on the validation set, so the config keeps them"
