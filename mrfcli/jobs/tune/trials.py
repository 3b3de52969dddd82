"""Run trials in the batch workers. A trial scores one set of parameter values on all examples."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.jobs.batch.job_file import JobEntry
from mrfcli.jobs.batch.result_log import JobRecord
from mrfcli.jobs.batch.workers import SubmitFunction, submit_and_collect
from mrfcli.jobs.job import Job, expand_shorthands
from mrfcli.jobs.tune.space import ParameterValues
from mrfcli.metrics.aggregation import aggregate_scores
from mrfcli.metrics.labels import measure_areas_and_perimeters
from mrfcli.schema import convert_to_type, merge_layers
lazy from mrfcli.jobs.run import run_job

DEADLINE_EXCEEDED = "deadline exceeded"


class Trial(NamedTuple):
    parameters: ParameterValues
    records: list[JobRecord]  # per example

    @property
    def is_successful(self) -> bool:
        return not any("error" in record for record in self.records)

    @property
    def exceeded_deadline(self) -> bool:
        return any(record.get("error") == DEADLINE_EXCEEDED for record in self.records)

    @property
    def seconds(self) -> float:
        return float(sum(record.get("seconds", 0) for record in self.records))

    def compute_score(self, metric: str) -> float:
        return float(aggregate_scores([(record["scores"], record["tallies"]) for record in self.records])[metric])

    def compute_loss(self, metric: str) -> float:
        """Return the logarithm of the error, so that a relative improvement counts equally in every task."""
        if not self.is_successful:
            return math.inf
        score = self.compute_score(metric)
        if metric == "psnr":
            return -score * math.log(10) / 10
        return math.log(max(1 - score if metric == "iou" else score, 1e-9))

    def estimate_standard_error(self, baseline: Trial, metric: str) -> float:
        """Return the jackknife standard error, over the examples, of this trial's loss minus that of `baseline`."""
        if not self.is_successful:
            return 0
        differences = [
            self._omit_example(index).compute_loss(metric) - baseline._omit_example(index).compute_loss(metric)
            for index in range(len(self.records))
        ]
        return math.sqrt(len(differences) - 1) * statistics.pstdev(differences)

    def _omit_example(self, index: int) -> Trial:
        return self._replace(records=self.records[:index] + self.records[index + 1 :])


def choose_metric(records: Sequence[JobRecord]) -> str:
    """Return the name of the primary score in the public benchmarks of the records' task."""
    if all(record["tallies"].get("is_kitti") for record in records):
        return "bad_3.0"
    return next(name for name in ("iou", "psnr", "bad_1.0") if name in records[0]["scores"])


def run_trials(
    submit: SubmitFunction, examples: list[JobEntry], candidates: list[ParameterValues], deadline: float = math.inf
) -> list[Trial]:
    arguments = [(entry.job, parameters, deadline) for parameters in candidates for entry in examples]
    records = dict(submit_and_collect(submit, _score_example, arguments))
    return [
        Trial(parameters, [records[trial_index * len(examples) + index] for index in range(len(examples))])
        for trial_index, parameters in enumerate(candidates)
    ]


def require_success(trial: Trial, examples: list[JobEntry]) -> Trial:
    for entry, record in zip(examples, trial.records, strict=True):
        if "error" in record:
            raise InputError(f"{entry.name}: {record['error']}")
    return trial


def _score_example(job: Job, parameters: ParameterValues, deadline: float) -> JobRecord:
    """Run `job` with `parameters` in a worker. Without any, also measure the classes for the per-class axes."""
    if time.time() > deadline:
        return {"error": DEADLINE_EXCEEDED}
    values = merge_layers(msgspec.to_builtins(job.config), expand_shorthands({"set": parameters}))
    job = replace(job, config=convert_to_type(values, type(job.config)), outputs={})
    report, outcome = run_job(job, write_outputs=False)
    record = {key: report[key] for key in ("scores", "tallies", "seconds")}
    if "probabilities" in report and not parameters:
        record |= _measure_classes(report, outcome.result.array)
    return record


def _measure_classes(report: JobRecord, labels: Array) -> JobRecord:
    """Return (area, perimeter) and (predicted area, true area) by class id. 255 is class 1 in a mask, else nodata."""
    class_ids = {255: 1 if report["tallies"]["is_mask"] else -1}
    outlines = {class_ids.get(label, label): pair for label, pair in measure_areas_and_perimeters(labels).items()}
    areas = {class_ids.get(int(label), int(label)): pair for label, pair in report["tallies"]["areas"].items()}
    is_class_map = report["probabilities"]["read_as"] == "classes"
    class_count = 1 + max(outlines) if is_class_map else report["probabilities"]["labels"]
    return {"outlines": outlines, "areas": areas, "class_count": class_count}
