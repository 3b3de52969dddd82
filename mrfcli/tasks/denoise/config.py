"""The config of `denoise`."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from mrfcli.schema import Settings
from mrfcli.tasks.config import Axes, Nodata, Spacing, TaskConfig


class PatchConfig(Settings, frozen=True):
    search: Annotated[int, Meta(ge=0, le=30, description="The search radius for patches. 0 disables NL-Bayes.")] = 15
    radius: Annotated[int, Meta(ge=0, le=10, description="Limits the sides of a 4 x 8 patch to 2 * radius + 2.")] = 3
    tolerance: Annotated[
        float, Meta(ge=0.01, le=1000, description="The patch similarity threshold. A higher value smooths more.")
    ] = 3.0
    passes: Annotated[int, Meta(ge=2, le=50, description="The number of grouping and filtering passes.")] = 7
    spacing: Annotated[float, Meta(ge=0.1, le=2, description="The stride of reference patches, in patch sizes.")] = 1.0
    scales: Annotated[int, Meta(ge=1, le=6, description="Pyramid levels. More remove lower-frequency noise.")] = 3


class DenoiseSmoothness(Settings, frozen=True):
    weight: Annotated[float, Meta(ge=0, le=1000, description="The edge weight in flat regions, per sigma.")] = 3.5
    radius: Annotated[int, Meta(ge=0, le=4, description="0 gives 4 neighbors, 1 gives 8, and 2 gives 20.")] = 0
    distance: Annotated[
        Literal["linear", "quadratic", "potts"], Meta(description="The label distance. Only linear is solved exactly.")
    ] = "linear"
    cap: Annotated[Annotated[int, Meta(ge=1, le=10**9)] | None, Meta(description="Truncates the distance.")] = None


class DenoiseConfig(TaskConfig, frozen=True):
    sigma: Annotated[
        Annotated[float, Meta(ge=0, le=1e30)] | None,
        Meta(description="The standard deviation of Gaussian noise, in the image's units. Estimated if absent."),
    ] = None
    strength: Annotated[float, Meta(ge=0, le=100, description="Multiplies sigma, to remove more or less noise.")] = 1.0
    noise: Annotated[
        Literal["auto", "gaussian", "impulse"],
        Meta(description="Impulses are treated as missing; auto detects salt and pepper and hot pixels."),
    ] = "auto"
    truth_white: Annotated[
        Annotated[float, Meta(gt=0, le=1e30)] | None,
        Meta(description="The peak value of PSNR and SSIM, in the ground truth's units. Inferred if absent."),
    ] = None
    axes: Axes = None
    spacing: Spacing = None
    nodata: Nodata = None
    keep_mean: Annotated[bool, Meta(description="Preserve each channel's mean through filtering and rounding.")] = True
    unclip: Annotated[bool, Meta(description="Remove the bias of Gaussian noise clipped at black or white.")] = True
    levels: Annotated[int, Meta(ge=2, le=65536, description="The maximum number of intensity labels.")] = 65536
    patches: Annotated[PatchConfig, Meta(description="The data term: an NL-Bayes estimate.")] = PatchConfig()
    smoothness: Annotated[DenoiseSmoothness, Meta(description="The pairwise term.")] = DenoiseSmoothness()

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "fast": {"patches": {"search": 7, "passes": 4, "spacing": 1.3, "scales": 2}},
        "best": {"patches": {"search": 24, "passes": 9, "spacing": 0.7}},
    }
