"""The config of `segment`. Costs are integers; an unambiguous color favors its label by about 50."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, field

from mrfcli.schema import Settings
from mrfcli.tasks.config import Axes, Encoding, Nodata, Spacing
from mrfcli.tasks.prior_config import Coordinate, PriorConfig

MAX_CLASSES = 256
Weight = Annotated[float, Meta(ge=0, le=100_000)]
Clicks = tuple[Annotated[tuple[Coordinate, ...], Meta(min_length=2, max_length=3)], ...]
Nats = Annotated[float, Meta(ge=0, le=1000)]


class ColorModelConfig(Settings, frozen=True):
    weight: Annotated[Weight, Meta(description="The cost per nat of -log likelihood or -log probability.")] = 8.0
    components: Annotated[int, Meta(ge=1, le=32, description="Gaussians per label.")] = 6
    rounds: Annotated[int, Meta(ge=0, le=100, description="GrabCut iterations, on a coarse level.")] = 4


class BoundaryTermConfig(Settings, frozen=True):
    weight: Annotated[Weight, Meta(description="The cost of a boundary between neighbors of equal color.")] = 160.0
    edge_share: Annotated[float, Meta(ge=0, le=1, description="The fraction of weight left at a strong edge.")] = 0.03
    contrast: Annotated[
        float, Meta(ge=1e-3, le=1e6, description="The squared gradient that weakens an edge, over its mean.")
    ] = 1.7


class DistanceTermConfig(Settings, frozen=True):
    scribbles: Annotated[Weight, Meta(description="The maximum cost of being nearer to other scribbles.")] = 40.0
    trimap: Annotated[Weight, Meta(description="The same for the known regions of a trimap.")] = 68.0
    box: Annotated[Weight, Meta(description="The weight of the box prior: color novelty, depth and centrality.")] = 12.0


class PredictionFormatConfig(Settings, frozen=True):
    kind: Annotated[
        Literal["auto", "probabilities", "logits", "classes"], Meta(description="The meaning of the values.")
    ] = "auto"
    labels_axis: Annotated[Literal["auto", "first", "last"], Meta(description="The axis of the labels.")] = "auto"
    axis_order: Annotated[
        Literal["auto", "same", "reversed"], Meta(description="The order of the spatial axes, relative to the image's.")
    ] = "auto"
    padding: Annotated[
        Literal["auto", "none", "end", "center"],
        Meta(description="How the image was padded: not at all, at the bottom or right, or equally on both sides."),
    ] = "auto"
    scale: Annotated[
        Annotated[float, Meta(gt=0, le=1e12)] | None,
        Meta(description="The stored value of a probability of 1, or of a logit step of 1."),
    ] = None
    background: Annotated[
        Literal["auto", "included", "missing"],
        Meta(description="Whether a channel is the background. If missing, label 0 is added where all are low."),
    ] = "auto"
    array: Annotated[str | None, Meta(description="The name of the array in an .npz.")] = None
    confidence: Annotated[
        float, Meta(gt=0.5, le=0.999999, description="The probability that a pixel of a class map is correct.")
    ] = 0.9


class DenseCrfConfig(Settings, frozen=True):
    confident_margin: Annotated[
        Nats, Meta(description="The lead in logits at which a pixel keeps its label. 2.9 is a probability of 0.95.")
    ] = 2.9
    appearance: Annotated[Nats, Meta(description="The weight that moves boundaries to color edges.")] = 2.6
    agreement: Annotated[
        Nats, Meta(description="The Potts weight of nearby pixels of similar color. Large values erase small objects.")
    ] = 0.7
    reach: Annotated[float, Meta(ge=8, le=1e5, description="The spatial bandwidth, in pixels, at stride 14.")] = 60.0
    contrast: Annotated[float, Meta(ge=1, le=1000, description="The color bandwidth, out of 255.")] = 12.0
    doubt: Annotated[
        Nats, Meta(description="The penalty of a label that is nowhere confident, if most labels are absent.")
    ] = 12.0
    local: Annotated[float, Meta(ge=0, le=100, description="The factor on smoothness.weight for grid edges.")] = 0.18
    iterations: Annotated[int, Meta(ge=0, le=100, description="Mean-field iterations.")] = 3
    class_weights: Annotated[tuple[Nats, ...], Meta(description="Per label, a factor on agreement.")] = ()
    class_bias: Annotated[
        tuple[Annotated[float, Meta(ge=-1000, le=1000)], ...], Meta(description="Per label, a logit offset.")
    ] = ()


class ScribbleRoleConfig(Settings, frozen=True):
    object: Annotated[
        int | str | None, Meta(description='The id, or a color such as "#ff0000", of the object; by default id 1.')
    ] = None
    background: Annotated[int | str | None, Meta(description="The same for the background; by default id 2.")] = None


class TemplateConfig(Settings, frozen=True):
    weight: Annotated[
        Weight | None,
        Meta(description="The cost per pixel off the template: 40 with a data term, or else 400. Lower is slower."),
    ] = None
    mirror: Annotated[bool, Meta(description="Also search each template mirrored left to right.")] = False
    scales: Annotated[
        tuple[Annotated[float, Meta(ge=0.001, le=1000)], ...], Meta(min_length=1, description="The scales to search.")
    ] = (1.0,)
    rotations: Annotated[
        tuple[Annotated[float, Meta(ge=-360, le=360)], ...],
        Meta(min_length=1, description="The angles to search, in degrees counterclockwise."),
    ] = (0.0,)


class ChanVeseConfig(Settings, frozen=True):
    length: Annotated[
        float, Meta(ge=0, le=1e6, description="The cost per pixel of boundary, in squared gray levels.")
    ] = 4000.0
    area: Annotated[int, Meta(ge=-65025, le=65025, description="The cost per pixel of object.")] = 0


class PriorSearchConfig(Settings, frozen=True):
    method: Annotated[
        Literal["branch-and-mincut", "alternate"], Meta(description="The global optimum, or a fast local one.")
    ] = "branch-and-mincut"
    gaussians: Annotated[int, Meta(ge=2, le=12, description="The candidate Gaussians of the mixtures prior.")] = 8


class SegmentConfig(PriorConfig, frozen=True):
    clicks: Annotated[
        Clicks, Meta(description="Pixels of the object, each as X,Y or X,Y,Z. Start with one in its middle.")
    ] = ()
    background_clicks: Annotated[Clicks, Meta(description="Pixels that are not part of the object.")] = ()
    pretrained: Annotated[
        str | None,
        Meta(description="A SAM 2 model, such as facebook/sam2.1-hiera-tiny, that finds the object of the prompts."),
    ] = None
    classes: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_CLASSES)] | None,
        Meta(description="Cluster the colors into this many classes, or fewer with a label cost."),
    ] = None
    instances: Annotated[
        bool, Meta(description="Give each object its own id, from a foreground probability or from markers.")
    ] = False
    instance_radius: Annotated[
        Annotated[float, Meta(ge=1, le=1000)] | None,
        Meta(description="The typical radius in pixels of objects that have only markers; by default estimated."),
    ] = None
    axes: Axes = None
    spacing: Spacing = None
    nodata: Nodata = None
    scribbles_encoding: Annotated[
        Literal["indices", "levels", "colors"] | None,
        Meta(description="Where the scribbles file's labels are: palette indices, gray levels, or stroke colors."),
    ] = None
    previous_encoding: Encoding = None
    truth_encoding: Encoding = None
    color_prior: Annotated[
        Literal["chan-vese", "mixtures"] | None, Meta(description="Optimize the color model and the mask jointly.")
    ] = None
    superpixels: Annotated[bool, Meta(description="Prefer one label within each superpixel.")] = False
    superpixel_counts: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=100_000)], ...],
        Meta(max_length=8, description="The approximate superpixel count of each overlapping map."),
    ] = (200,)
    soft_edge: Annotated[bool, Meta(description="Estimate alpha at the edge of a photo's cut-out.")] = True
    edge_width: Annotated[
        Annotated[float, Meta(ge=1, le=500)] | None,
        Meta(description="The radius of the soft edge in pixels: by default 9, and more in a large photo."),
    ] = None
    colors: Annotated[ColorModelConfig, Meta(description="The data term.")] = field(default_factory=ColorModelConfig)
    distance: Annotated[DistanceTermConfig, Meta(description="The data term of geodesic distances.")] = field(
        default_factory=DistanceTermConfig
    )
    smoothness: Annotated[BoundaryTermConfig, Meta(description="Contrast-sensitive Potts on 8 neighbors.")] = field(
        default_factory=BoundaryTermConfig
    )
    network: Annotated[
        PredictionFormatConfig, Meta(description="The format of the probabilities, if it is ambiguous.")
    ] = field(default_factory=PredictionFormatConfig)
    dense: Annotated[
        DenseCrfConfig, Meta(description="The dense CRF for probabilities. smoothness.weight scales it too.")
    ] = field(default_factory=DenseCrfConfig)
    strokes: Annotated[
        ScribbleRoleConfig, Meta(description="The roles of the scribbles with a box, a trimap or a binary prior.")
    ] = field(default_factory=ScribbleRoleConfig)
    templates: Annotated[TemplateConfig, Meta(description="The shape prior.")] = field(default_factory=TemplateConfig)
    chan_vese: Annotated[ChanVeseConfig, Meta(description="The Chan-Vese color prior.")] = field(
        default_factory=ChanVeseConfig
    )
    search: Annotated[PriorSearchConfig, Meta(description="The search over shape and color priors.")] = field(
        default_factory=PriorSearchConfig
    )

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "fast": {"colors": {"rounds": 2}, "search": {"method": "alternate"}, "solver": {"tolerance": 0.1}},
        "default": {"solver": {"tolerance": 0.01}},  # a lower tolerance changes 1 pixel in 10,000
        "best": {"colors": {"rounds": 8}},
    }
