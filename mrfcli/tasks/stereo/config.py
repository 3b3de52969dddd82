"""The config of `stereo`."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from mrfcli.schema import Settings
from mrfcli.tasks.config import Axes, Nodata, TaskConfig

MAX_DISPARITIES = 2048
ROUGH_TOLERANCE = 0.5  # from this solver.tolerance, auto uses semi-global matching


class StereoSmoothness(Settings, frozen=True):
    distance: Annotated[Literal["linear", "quadratic", "potts"], Meta(description="The label distance.")] = "linear"
    cap: Annotated[int, Meta(ge=1, le=10_000, description="Truncates the distance, to preserve discontinuities.")] = 3
    weight: Annotated[
        float, Meta(ge=0, le=10_000, description="The edge weight in flat regions. A mismatch costs about 50.")
    ] = 28.0
    edge_share: Annotated[float, Meta(ge=0, le=1, description="The fraction of the weight at a color edge.")] = 0.05
    contrast: Annotated[
        float, Meta(ge=0.01, le=1e6, description="The color difference, out of 255, over which the weight decays.")
    ] = 5.0


class RefinementConfig(Settings, frozen=True):
    guide: Annotated[bool, Meta(description="Solve a coarse level first, which selects the candidates.")] = True
    left_right: Annotated[bool, Meta(description="Solve the right view too, and fill inconsistent pixels.")] = True
    median: Annotated[bool, Meta(description="Move discontinuities onto color edges by a weighted median.")] = True
    subpixel: Annotated[bool, Meta(description="Measure subpixel disparities from the images.")] = True
    plane_fusions: Annotated[
        int, Meta(ge=0, le=10_000, description="The number of fusion moves with slanted planes; needs left_right.")
    ] = 10
    votes: Annotated[int, Meta(ge=1, le=99, description="Plane fusion runs, whose median is the result.")] = 1


class StereoConfig(TaskConfig, frozen=True):
    disparities: Annotated[
        tuple[int, int] | None, Meta(description="The range to search, inclusive. Estimated if absent.")
    ] = None
    cost: Annotated[
        Literal["census", "birchfield-tomasi", "absolute-difference"],
        Meta(description="The matching cost. Only census is invariant to exposure."),
    ] = "census"
    max_labels: Annotated[
        int, Meta(ge=8, le=MAX_DISPARITIES, description="Candidate disparities per pixel, near the coarse level's.")
    ] = 64
    gathering: Annotated[int, Meta(ge=0, le=16, description="Census cost aggregation passes at full size.")] = 1
    resolution: Annotated[
        Literal["full", "coarse", "auto"],
        Meta(description="The last level to solve. auto stops at the coarse one for noisy views with a wide range."),
    ] = "full"
    side_by_side: Annotated[bool, Meta(description="One image contains both views, left first.")] = False
    align: Annotated[bool, Meta(description="Correct a small shift or rotation of the right view.")] = True
    rectify: Annotated[
        bool | None, Meta(description="Whether the views are raw, and need rectification. Inferred if absent.")
    ] = None
    lens: Annotated[
        Literal["pinhole", "fisheye"] | None,
        Meta(description="The model of a calibration with 4 distortion coefficients. Inferred if absent."),
    ] = None
    unit: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="Millimeters per unit of the calibration, for depth as a PNG. Known for most formats."),
    ] = None
    max_depth: Annotated[
        Annotated[float, Meta(gt=0)] | None, Meta(description="Limits the point cloud, in the calibration's units.")
    ] = None
    truth_scale: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="The ground truth stores the disparity times this factor: 256 for 16 bits, else 1."),
    ] = None
    axes: Axes = None
    nodata: Nodata = None
    smoothness: Annotated[StereoSmoothness, Meta(description="The pairwise term.")] = StereoSmoothness()
    refine: Annotated[RefinementConfig, Meta(description="The refinement of the solver's labels.")] = RefinementConfig()

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "fast": {"resolution": "auto", "solver": {"tolerance": 1.0}, "refine": {"plane_fusions": 0}},
        "default": {"max_labels": 96, "solver": {"tolerance": ROUGH_TOLERANCE}},
        "best": {
            "max_labels": 128,
            "solver": {"tolerance": ROUGH_TOLERANCE},
            "refine": {"plane_fusions": 16, "votes": 3},
        },
    }

    def __post_init__(self) -> None:
        start, end = self.disparities or (0, 0)
        if not 0 <= end - start < MAX_DISPARITIES:
            raise ValueError(f"disparities is {start}:{end}; it must be MIN:MAX, with at most {MAX_DISPARITIES} values")
        if self.resolution == "coarse" and not self.can_stop_at_coarse_level:
            raise ValueError(
                "resolution=coarse needs census, refine.guide, refine.left_right, and semi-global matching"
            )

    @property
    def is_semi_global(self) -> bool:
        return self.solver.name == "auto" and not self.solver.certify and self.solver.tolerance >= ROUGH_TOLERANCE

    @property
    def can_stop_at_coarse_level(self) -> bool:
        return self.cost == "census" and self.refine.guide and self.refine.left_right and self.is_semi_global
