"""The settings of higher-order terms, which `segment` and `solve` share."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, field
from msgspec.structs import force_setattr

from mrfcli.schema import Settings
from mrfcli.solvers.settings import PRESET_EFFORTS
from mrfcli.tasks.config import TaskConfig

Cost = Annotated[float, Meta(ge=0, le=1e15)]
SignedCost = Annotated[float, Meta(ge=-1e15, le=1e15)]
Index = Annotated[int, Meta(ge=0, le=2**31)]
Coordinate = Annotated[int, Meta(ge=-(2**31), le=2**31)]
Percent = Annotated[str, Meta(pattern=r"^-?\d{1,4}(\.\d*)?%$")]
Corner = Annotated[float, Meta(ge=-(2**31), le=2**31)]
Box = tuple[int | str, ...]  # after validation, which rounds each Corner down to the pixel that contains it


class LabelSubsetConfig(Settings, frozen=True):
    labels: tuple[Index, ...]
    cost: Cost


class ConsistencyConfig(Settings, frozen=True):
    dissent: Annotated[
        Cost, Meta(description="The cost of each pixel that differs from the majority of its region.")
    ] = 12
    share: Annotated[
        float, Meta(gt=0, le=0.5, description="The fraction of a region at which that cost is truncated.")
    ] = 0.25


class PriorConfig(TaskConfig, frozen=True):
    box: Annotated[
        tuple[Corner | Percent | tuple[Corner | Percent, ...], ...] | None,
        Meta(
            description="The inclusive corners of the object's bounding box, with x to the right: in pixels, or as "
            "5%,5%,95%,95%. In a volume, X0,Y0,Z0,X1,Y1,Z1. Several boxes give the ids 1, 2, ..."
        ),
    ] = None
    tight: Annotated[bool, Meta(description="The object must reach all four sides of the box.")] = False
    tight_margin: Annotated[
        float, Meta(ge=0, lt=0.5, description="The object's maximum distance from a side, as a fraction of the box.")
    ] = 0.06
    connected: Annotated[bool, Meta(description="The object must be one connected component.")] = False
    points: Annotated[
        tuple[tuple[Coordinate, Coordinate], ...],
        Meta(description="Pixels that the object must contain, as [[x, y], ...]. Implies connected."),
    ] = ()
    label_cost: Annotated[
        Cost, Meta(description="The cost of each label that is used, in the units of the energy.")
    ] = 0
    label_subsets: Annotated[
        tuple[LabelSubsetConfig, ...],
        Meta(description="Costs added once if any label of a subset is used, as [{labels: [1, 2], cost: 500}, ...]."),
    ] = ()
    cooccurrence: Annotated[
        tuple[tuple[Cost, ...], ...],
        Meta(description="A symmetric matrix of the costs of using two labels together, as [[0, 9], [9, 0]]."),
    ] = ()
    consistency: Annotated[
        ConsistencyConfig, Meta(description="How strongly a region or a superpixel prefers one label.")
    ] = field(default_factory=ConsistencyConfig)

    def __post_init__(self) -> None:
        for box in self.boxes:
            if len(box) not in (4, 6) or any(isinstance(value, tuple) for value in box):
                raise ValueError(f"box has {len(box)} values; give X0,Y0,X1,Y1, or X0,Y0,Z0,X1,Y1,Z1 in a volume")
            if all(isinstance(value, float) and value <= 1 for value in box) and set(box) - {0, 1}:
                raise ValueError("box is in pixels; give fractions of the image as percentages, such as 10%")
        boxes = tuple(
            tuple(value if isinstance(value, str) else int(value // 1) for value in box) for box in self.boxes
        )
        force_setattr(self, "box", boxes[0] if len(boxes) == 1 else boxes or None)

    @property
    def boxes(self) -> tuple[Box, ...]:
        """`box` is one box, or a list of them."""
        box: Any = self.box
        return () if box is None else box if box and all(isinstance(item, tuple) for item in box) else (box,)

    @property
    def is_constrained(self) -> bool:
        return bool(self.tight or self.connected or self.points)

    @property
    def has_global_terms(self) -> bool:
        return bool(self.is_constrained or self.label_cost or self.label_subsets or self.cooccurrence)


class MonomialConfig(Settings, frozen=True):
    nodes: tuple[Index, ...]
    cost: SignedCost


class EnvelopeLineConfig(Settings, frozen=True):
    label: Index = 1
    slope: SignedCost = 0
    offset: SignedCost = 0


class EnvelopeConfig(Settings, frozen=True):
    nodes: tuple[Index, ...]
    lines: tuple[EnvelopeLineConfig, ...]
    weights: tuple[Cost, ...] = ()

    def __post_init__(self) -> None:
        if self.weights and len(self.weights) != len(self.nodes):
            raise ValueError(f"an envelope has {len(self.nodes)} nodes, but {len(self.weights)} weights")


class SolveConfig(PriorConfig, frozen=True):
    polynomial: Annotated[
        tuple[MonomialConfig, ...],
        Meta(description="Costs added if all nodes of a set have label 1, as [{nodes: [0, 1, 2], cost: -3}, ...]."),
    ] = ()
    envelopes: Annotated[
        tuple[EnvelopeConfig, ...],
        Meta(
            description="Cliques that cost the lower envelope of their lines, as [{nodes: [0, 1], lines: [{label: 1, "
            "slope: -2, offset: 4}, {offset: 3}]}, ...]."
        ),
    ] = ()

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        name: {"solver": {"effort": effort}} for name, effort in PRESET_EFFORTS.items()
    }
