"""The search space: each axis maps a coordinate to the value of one config key. The origin is the initial config."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from msgspec import inspect

from mrfcli.errors import InputError
from mrfcli.jobs.job import Job
from mrfcli.schema import find_nearest_key, flatten_fields, list_choices, strip_metadata

ParameterValues = dict[str, Any]  # by dotted key
Bounds = tuple[float, float] | None

DEFAULT_KEYS = {
    "stereo": "smoothness.weight smoothness.cap smoothness.edge_share smoothness.contrast gathering",
    "denoise": "strength patches.tolerance smoothness.weight",
    "probabilities": "dense.appearance dense.agreement dense.reach dense.contrast dense.local dense.doubt "
    "dense.confident_margin smoothness.contrast",
    "segment": "smoothness.weight smoothness.contrast smoothness.edge_share colors.components",
}
PER_CLASS_KEYS = ("dense.class_weights", "dense.class_bias")
DEFAULT_LOG_STEP = 0.5  # without bounds, a unit step multiplies a value by e to this power
LOG_STEP_BY_KEY = {"strength": 0.15, "dense.agreement": 1.0, "dense.doubt": 1.0}
STEPS_PER_RANGE = 4  # with bounds, this many unit steps span them


class ParameterAxis(NamedTuple):
    key: str
    decode: Callable[[float], Any]  # from a coordinate to the key's value


def get_default_keys(job: Job) -> list[str]:
    if job.get_input("probabilities"):
        return [*DEFAULT_KEYS["probabilities"].split(), *PER_CLASS_KEYS]
    distance_keys = [f"distance.{name}" for name in ("scribbles", "trimap") if job.get_input(name)]
    if not distance_keys and job.command == "segment" and getattr(job.config, "box", None):
        distance_keys = ["distance.box"]
    return DEFAULT_KEYS[job.command].split() + distance_keys


def parse_keys(texts: Sequence[str], job: Job) -> dict[str, Bounds]:
    """Parse comma-separated KEY and KEY=LOW:HIGH items, and check that each key can be tuned for `job`."""
    fields = flatten_fields(inspect.type_info(type(job.config)))
    bounds_by_key: dict[str, Bounds] = {}
    for text in filter(None, re.split(r"[,\s]+", ",".join(texts))):
        key, _, bounds = text.partition("=")
        if (key_path := tuple(key.split("."))) not in fields:
            raise InputError(f"--keys: unknown key {key}; did you mean {find_nearest_key(key_path, type(job.config))}?")
        try:
            low, high = map(float, bounds.split(":")) if bounds else (0, 1)
        except ValueError:
            low = high = 0
        if not -math.inf < low < high < math.inf:
            raise InputError(f"--keys: {text} is not KEY=LOW:HIGH with LOW below HIGH")
        bounds_by_key[key] = (low, high) if bounds else None
        if key not in PER_CLASS_KEYS:
            _make_scalar_axis(key, bounds_by_key[key], job)
        elif not job.get_input("probabilities"):
            raise InputError(f"--keys: {key} needs jobs with probabilities")
    return bounds_by_key


def make_axes(bounds_by_key: Mapping[str, Bounds], job: Job, records: list[dict[str, Any]]) -> list[ParameterAxis]:
    """Return an axis per key. `records` are the results of the initial config on the training set.

    A per-class list has one axis, which scales a statistic of each class: more axes would overfit a few examples.
    """
    log_thicknesses, log_area_ratios = _compute_class_statistics(records)

    def decode_weights(coordinate: float) -> list[float]:
        return [_round_to_three_digits(min(math.exp(0.5 * coordinate * value), 100)) for value in log_thicknesses]

    def decode_biases(coordinate: float) -> list[float]:
        return [round(0.7 * coordinate * value, 2) + 0 for value in log_area_ratios]  # + 0 turns -0.0 into 0.0

    decoders = dict(zip(PER_CLASS_KEYS, (decode_weights, decode_biases), strict=True))
    return [
        ParameterAxis(key, decoders[key]) if key in decoders else _make_scalar_axis(key, bounds, job)
        for key, bounds in bounds_by_key.items()
    ]


def _make_scalar_axis(key: str, bounds: Bounds, job: Job) -> ParameterAxis:
    """Return an axis that cycles through a key's choices, or is linear within `bounds`, or else is logarithmic."""
    initial: Any = reduce(getattr, key.split("."), job.config)
    field = strip_metadata(flatten_fields(inspect.type_info(type(job.config)))[tuple(key.split("."))])
    field = strip_metadata(field.types[0]) if isinstance(field, inspect.UnionType) else field
    if choices := [False, True] if isinstance(field, inspect.BoolType) else list_choices(field):
        initial_index = choices.index(initial) if initial in choices else 0
        return ParameterAxis(key, lambda coordinate: choices[(initial_index + round(coordinate)) % len(choices)])
    if not isinstance(field, inspect.IntType | inspect.FloatType):
        raise InputError(f"--keys: {key} is not a number, a boolean or a choice, so it cannot be tuned")
    if not (bounds or initial):
        raise InputError(f"--keys: {key} has no nonzero initial value; give its range, as in {key}=1:10")
    low, high = bounds or (-math.inf, math.inf)
    low = max([low, *(limit for limit in (field.ge, field.gt) if limit is not None)])
    high = min([high, *(limit for limit in (field.le, field.lt) if limit is not None)])
    origin = initial if initial is not None and low <= initial <= high else (low + high) / 2
    log_step = LOG_STEP_BY_KEY.get(key, DEFAULT_LOG_STEP)

    def decode(steps: float) -> float:
        value = origin + steps * (high - low) / STEPS_PER_RANGE if bounds else origin * math.exp(steps * log_step)
        value = min(max(_round_to_three_digits(value), low), high)
        return round(value) if isinstance(field, inspect.IntType) else value

    return ParameterAxis(key, decode)


def _round_to_three_digits(value: float) -> float:
    return float(f"{value:.3g}")


def _compute_class_statistics(records: list[dict[str, Any]]) -> tuple[list[float], list[float]]:
    """Return, per class, the centered log(area / perimeter) and log(true area / predicted area); 0 if it is absent."""
    labels = range(max((record.get("class_count", 0) for record in records), default=0))

    def sum_by_class(key: str, index: int) -> list[float]:
        return [sum(record.get(key, {}).get(label, (0, 0))[index] for record in records) for label in labels]

    predicted_areas, true_areas = sum_by_class("areas", 0), sum_by_class("areas", 1)
    pseudocount = 0.002 * sum(true_areas)  # shrinks the ratios of small classes toward 1
    area_ratios = [(true_areas[label] + pseudocount) / (predicted_areas[label] + pseudocount) for label in labels]
    areas, perimeters = sum_by_class("outlines", 0), sum_by_class("outlines", 1)
    log_thicknesses = {label: math.log(areas[label] / perimeters[label]) for label in labels if perimeters[label]}
    mean = sum(log_thicknesses.values()) / max(len(log_thicknesses), 1)
    return [log_thicknesses.get(label, mean) - mean for label in labels], list(map(math.log, area_ratios))
