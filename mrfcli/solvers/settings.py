"""The `solver` section of a config. This must stay fast to import, since the command line reads its choices here."""

from typing import Annotated, Literal

from msgspec import Meta

from mrfcli.runtime.memory import parse_size
from mrfcli.schema import Settings

SolverName = Literal[
    "auto", "mincut", "nested-cuts", "fastpd", "pd1", "pd2", "pd3a", "pd3b", "pd3c", "trws",
    "expansion", "qpbo", "dual-decomposition", "lp", "ilp",
]  # fmt: skip
Preset = Literal["fast", "default", "best"]

PRESET_TOLERANCES: dict[Preset, float] = {"fast": 5e-3, "default": 5e-4, "best": 1e-5}
PRESET_EFFORTS: dict[Preset, float] = {"fast": 0.0, "default": 0.04, "best": 20.0}


class SolverSettings(Settings, frozen=True):
    name: Annotated[SolverName, Meta(description="The solver; auto selects one from the energy's structure.")] = "auto"
    certify: Annotated[bool, Meta(description="Also compute a tight lower bound on the energy.")] = False
    tolerance: Annotated[
        float, Meta(ge=0, le=1, description="Message passing stops when its relative remaining gain is below this.")
    ] = PRESET_TOLERANCES["default"]
    effort: Annotated[
        float, Meta(ge=0, le=1e9, description="Billions of steps (about seconds) that auto searches with no gain.")
    ] = PRESET_EFFORTS["default"]
    iterations: Annotated[int, Meta(ge=1, description="Maximum iterations of TRW-S or dual decomposition.")] = 2000
    passes: Annotated[int, Meta(ge=1, description="Maximum passes of a move-making solver over the labels.")] = 200
    mu: Annotated[float, Meta(gt=0, le=1, description="pd2's parameter, at least dmin / (2 dmax).")] = 1.0
    time_limit: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None,
        Meta(description="Seconds after which the best labeling so far is returned."),
    ] = None
    max_memory: Annotated[
        str | int, Meta(description="The memory budget. Larger grids are solved in overlapping tiles, or rejected.")
    ] = "4GB"

    def __post_init__(self) -> None:
        parse_size(self.max_memory)
