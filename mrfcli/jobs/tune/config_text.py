"""Format the config file that `tune` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

from mrfcli.jobs.defaults import flatten_config, format_commented_yaml
from mrfcli.tasks.config import TaskConfig, resolve_config

IMAGE_SPECIFIC_KEYS = {"box", "points", "disparities", "truth_scale", "spacing", "solver.time_limit"}


def format_tuned_config(configs: Sequence[TaskConfig], report: Mapping[str, Any]) -> str:
    """Return the tuned values, and the non-default values that all `configs` share, since the scores depend on them."""
    config_type = type(configs[0])
    defaults = flatten_config(resolve_config(config_type, {"preset": configs[0].preset}))
    initial, *others = map(flatten_config, configs)
    keys = [key for key in initial.keys() - IMAGE_SPECIFIC_KEYS if initial[key] != defaults[key] or key == "preset"]
    shared = {key: initial[key] for key in keys if all(other[key] == initial[key] for other in others)}
    validation = report["held_back"]
    scores = ", ".join(f"{name} {score:.4g}" for name, score in validation.items() if name != "examples")
    lines = [
        f"# From mrfcli tune, after {report['trials']} trials on {report['tuned_on']['examples']} examples.",
        f"# {report['score']} on a validation set of {validation['examples']} examples: {scores}.",
    ]
    if report["kept_defaults"]:
        lines.append("# The search did not improve on the defaults there, so they are kept.")
    tuned = report["settings"]
    notes = {key: f" It was {'not set' if initial[key] in (None, (), []) else initial[key]}." for key in tuned}
    return "\n".join([*lines, "", format_commented_yaml(config_type, shared | tuned, notes), ""])
