"""The keys that all tasks' configs share, and the order in which config layers apply."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, field

from mrfcli.runtime.context import ContextScope, limit_resources
from mrfcli.runtime.memory import parse_size
from mrfcli.schema import Settings, convert_to_type, merge_layers
from mrfcli.solvers.settings import PRESET_TOLERANCES, Preset, SolverSettings
from mrfcli.tasks.migration import drop_retired_keys

Axes = Annotated[
    str | None,
    Meta(description="The axes of an array or a TIFF, such as ZYX or CYX: C is channels, A those with alpha, T time."),
]
Nodata = Annotated[
    float | Annotated[str, Meta(pattern="^none$")] | None,
    Meta(description="The image's nodata value, or none if every pixel is data. Overrides the file's metadata."),
]
Encoding = Annotated[
    Literal["indices", "levels", "colors", "mask"] | None,
    Meta(description="Where that file's labels are: palette indices, gray levels, colors, or one thresholded mask."),
]
Spacing = Annotated[
    Annotated[tuple[Annotated[float, Meta(ge=1e-12, le=1e12)], ...], Meta(min_length=2, max_length=3)] | None,
    Meta(description="The size of a voxel along Z, Y and X. Overrides the file's metadata."),
]


class TaskConfig(Settings, frozen=True):
    preset: Annotated[Preset, Meta(description="The trade-off between speed and quality.")] = "default"
    solver: Annotated[SolverSettings, Meta(description="How the energy is minimized.")] = field(
        default_factory=SolverSettings
    )

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    def limit_resources(self, threads: int | None) -> ContextScope:
        """Return the execution context's scope for a job with this config."""
        return limit_resources(threads, self.solver.time_limit, parse_size(self.solver.max_memory), is_job=True)

    @classmethod
    def get_preset_layers(cls) -> dict[str, dict[str, Any]]:
        return {
            name: merge_layers({"solver": {"tolerance": tolerance}}, cls.PRESETS.get(name, {}))
            for name, tolerance in PRESET_TOLERANCES.items()
        }


def resolve_config[Config: TaskConfig](config_type: type[Config], *layers: Mapping[str, Any]) -> Config:
    """Apply the defaults, the preset and then `layers` in order. `solver: NAME` abbreviates `solver: {name: NAME}`."""
    overrides: dict[str, Any] = {}
    for layer in layers:
        solver = layer.get("solver")
        overrides = merge_layers(overrides, {**layer, "solver": {"name": solver}} if isinstance(solver, str) else layer)
    overrides = drop_retired_keys(config_type.__name__, overrides)
    preset = config_type.get_preset_layers().get(str(overrides.get("preset", "default")), {})
    return convert_to_type(merge_layers(msgspec.to_builtins(config_type()), preset, overrides), config_type)
