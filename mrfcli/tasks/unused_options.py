"""Find the options of a job that have no effect, because the step that reads them does not run."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from mrfcli.tasks.config import TaskConfig, resolve_config

# For each file option, config key or config section, the options of which it needs one. `key=value` names a choice.
REQUIREMENTS = {
    "solver.mu": ["solver.name=pd2"],
    "solver.effort": ["solver.name=auto"],
    "solver.iterations": ["solver.name=auto", "solver.name=trws", "solver.name=dual-decomposition", "solver.certify"],
    "tight_margin": ["tight"],
    "consistency": ["regions", "superpixels"],
    "superpixel_counts": ["superpixels"],
    **{f"{name}_encoding": [name] for name in ("scribbles", "previous", "truth")},
    **{key: ["shapes"] for key in ("shape_costs", "templates")},
    "instance_radius": ["instances"],
    "search": ["shapes", "color_prior"],
    "search.gaussians": ["color_prior=mixtures"],
    "chan_vese": ["color_prior=chan-vese"],
    "network": ["probabilities"],
    "dense": ["probabilities", "previous", "pretrained"],
    "distance.trimap": ["trimap"],
    "distance.box": ["box", "clicks"],
    **{key: ["cutout"] for key in ("soft_edge", "edge_width")},
    **{key: ["truth"] for key in ("visible", "truth_scale", "truth_white")},
    **{key: ["calib"] for key in ("rectify", "lens", "unit", "max_depth")},
    **{key: ["cost=census"] for key in ("gathering", "max_labels", "refine.guide")},
    "refine.plane_fusions": ["refine.left_right"],
    "refine.votes": ["refine.plane_fusions"],
    **{key: ["patches.search"] for key in ("keep_mean", "unclip")},
    **{f"patches.{name}": ["patches.search"] for name in ("radius", "tolerance", "passes", "spacing", "scales")},
}
# For each option, those of which any one disables it.
CONFLICTS = {
    **{key: ["previous"] for key in ("probabilities", "pretrained")},
    "solver.passes": [f"solver.name={name}" for name in ("mincut", "nested-cuts", "trws", "ilp")],
    "max_labels": ["refine.guide=False"],
    "refine.votes": ["refine.left_right=False"],
}


def list_unused_option_warnings(config: TaskConfig, file_options: Collection[str]) -> Iterator[str]:
    """Yield a warning for each unused one of `file_options`, and of the keys in which `config` differs from its preset.

    It is no error, since one config may serve jobs of several kinds.
    """
    values = dict(_flatten_config(msgspec.to_builtins(config)))
    defaults = _list_preset_values(type(config), config.preset)
    active = {*file_options, *filter(values.get, values), *(f"{key}={value}" for key, value in values.items())}
    given = (*file_options, *(key for key, value in values.items() if value != defaults[key]))
    for key in dict.fromkeys(key if key in REQUIREMENTS | CONFLICTS else key.partition(".")[0] for key in given):
        if (required := REQUIREMENTS.get(key)) and active.isdisjoint(required):
            yield f"{key} has no effect without {' or '.join(required)}"
        elif conflicts := active.intersection(CONFLICTS.get(key, ())):
            yield f"{key} has no effect with {min(conflicts)}"


@cache
def _list_preset_values(config_type: type[TaskConfig], preset: str) -> dict[str, Any]:
    return dict(_flatten_config(msgspec.to_builtins(resolve_config(config_type, {"preset": preset}))))


def _flatten_config(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        yield from _flatten_config(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
