"""The table of the solving commands' files and flags, from which the command line and job files are both parsed.

Each command has a module of its name here, whose `execute(job)` reads the input files and returns a JobOutcome.
"""

from typing import NamedTuple

from mrfcli.tasks.config import TaskConfig
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.prior_config import SolveConfig
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.stereo.config import StereoConfig


class FileOption(NamedTuple):
    help: str
    suffixes: tuple[str, ...] = ()  # those that an output may have
    is_repeatable: bool = False


class CommandSpec(NamedTuple):
    summary: str
    example: str
    config_type: type[TaskConfig]
    arguments: tuple[str, ...]  # positional input files
    inputs: dict[str, FileOption]
    outputs: dict[str, FileOption]
    flags: dict[str, str]  # the metavar of each top-level config key that has an option
    common_options: tuple[str, ...]  # the inputs, outputs and flags that the help lists first
    needs_output: bool = True
    optional_arguments: tuple[str, ...] = ()

    @property
    def file_keys(self) -> tuple[str, ...]:
        return (*self.arguments, *self.inputs, *self.outputs, "config")


FLOAT_SUFFIXES = (".pfm", ".tif", ".tiff", ".npy")
LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")
SOLVER_FLAGS = {"solver": "name", "certify": "certify", "time_limit": "time_limit", "max_memory": "max_memory"}
REPEATABLE_FLAGS = {"box": "box", "click": "clicks", "background_click": "background_clicks"}  # and their config keys

_FLOAT_OR_PNG = (*FLOAT_SUFFIXES, ".png")
_LABELS_OR_VOLUME = (*LABEL_SUFFIXES, *VOLUME_SUFFIXES)
_ARRAY_OR_VOLUME = (".npy", ".tif", ".tiff", *VOLUME_SUFFIXES)
_ANY_IMAGE = (
    ".png",
    *FLOAT_SUFFIXES,
    ".jpg",
    ".jpeg",
    ".webp",
    ".bmp",
    ".pbm",
    ".pgm",
    ".ppm",
    *VOLUME_SUFFIXES,
    ".zarr",
)
_ANY_SOLUTION = (*LABEL_SUFFIXES, ".mpe", ".map", ".sol", ".uai", ".txt", ".cut")
_TRUTH = FileOption("The ground truth; adds eval's scores to the report.")
_REGIONS = FileOption("A region map; each region prefers a single label. Repeatable.", is_repeatable=True)
_CALIBRATION = FileOption(
    "OpenCV, ROS, KITTI or Middlebury calibration, for rectification and depth. Repeatable.", is_repeatable=True
)
_AXES_FLAGS = {"axes": "ZYX", "spacing": "Z,Y,X", "nodata": "VALUE|none"}
_ENCODING_FLAGS = {"scribbles_encoding": "", "previous_encoding": "", "truth_encoding": ""}
_PRIOR_FLAGS = {"label_cost": "C", "connected": "", "tight": ""}
_PROMPT_FLAGS = {"box": "X0,Y0,X1,Y1", "click": "X,Y", "background_click": "X,Y", "pretrained": "NAME|DIR"}
_SEGMENT_FLAGS = {"classes": "K", "instances": "", "color_prior": "", "superpixels": "", "soft_edge": ""}
_MATCHING_FLAGS = {"disparities": "MIN:MAX", "cost": "", "side_by_side": ""}
_SOLVER_OUTPUTS = {
    "preview": FileOption("A visualization of the result.", (".png",)),
    "labels": FileOption("The solver's integer labels, before any refinement.", _LABELS_OR_VOLUME),
    "save_model": FileOption("The pairwise energy that was minimized.", (".npz",)),
    "trace": FileOption("Energy and lower bound over time, as a table or plot.", (".csv", ".png"), is_repeatable=True),
}

COMMANDS = {
    "stereo": CommandSpec(
        "Compute the disparity of the left view of a stereo pair. One file may contain both views.",
        "mrfcli stereo left.png right.png -o disparity.pfm --preview disparity.png",
        StereoConfig,
        arguments=("left", "right"),
        inputs={
            "calib": _CALIBRATION,
            "truth": _TRUTH,
            "visible": FileOption("White where not occluded; adds scores there. By default, a data set's own mask."),
        },
        outputs={
            "output": FileOption("Disparities as float32, or as KITTI's 16-bit PNG.", _FLOAT_OR_PNG),
            "validity": FileOption("255 where textured and left-right consistent, 0 where filled in.", LABEL_SUFFIXES),
            "confidence": FileOption("The confidence of each disparity, from 0 to 1.", FLOAT_SUFFIXES),
            "depth": FileOption("In the baseline's unit, or millimeters in a PNG; needs --calib.", _FLOAT_OR_PNG),
            "point_cloud": FileOption("Colored points of the valid pixels; needs --calib.", (".ply",)),
            "rectified": FileOption("The left view, aligned with the outputs.", (".png", ".tif", ".tiff", ".npy")),
            **_SOLVER_OUTPUTS,
        },
        flags=_MATCHING_FLAGS
        | {"max_depth": "Z", "unit": "MM", "truth_scale": "S", "axes": "YXC", "nodata": "VALUE|none"},
        common_options=("preview", "calib", "depth", "point_cloud", "disparities"),
        optional_arguments=("right",),
    ),
    "segment": CommandSpec(
        "Segment an image into object and background, or into classes.",
        "mrfcli segment photo.jpg --box 20,15,365,511 -o mask.png --cutout object.png",
        SegmentConfig,
        arguments=("image",),
        inputs={
            "scribbles": FileOption("Seeds: label ids (0 is unmarked), or color strokes on a layer or on the image."),
            "trimap": FileOption("Black is background, white is object, and gray is unknown."),
            "probabilities": FileOption("A classifier's probabilities, logits or class map, at most the image's size."),
            "previous": FileOption("An earlier result for --scribbles to correct locally; alone, a mask to refine."),
            "shapes": FileOption("A directory of template masks, one of which the object resembles."),
            "shape_costs": FileOption("(H, W): the cost of a template centered at each pixel."),
            "regions": _REGIONS,
            "truth": _TRUTH,
        },
        outputs={
            "output": FileOption("The mask (0 and 255), or the labels.", (*_LABELS_OR_VOLUME, ".zarr")),
            "cutout": FileOption("The image with a transparent background.", (*LABEL_SUFFIXES, ".webp")),
            "annotations": FileOption("COCO JSON, with one annotation per object or label.", (".json",)),
            "refined": FileOption("The refined probabilities, with the label axis last.", _ARRAY_OR_VOLUME),
            **_SOLVER_OUTPUTS,
        },
        flags=_PROMPT_FLAGS | _SEGMENT_FLAGS | _AXES_FLAGS | _ENCODING_FLAGS | _PRIOR_FLAGS,
        common_options=(*_PROMPT_FLAGS, "scribbles", "previous", "probabilities", "classes", "cutout", "preview"),
    ),
    "denoise": CommandSpec(
        "Remove noise from an image, and inpaint missing pixels.",
        "mrfcli denoise noisy.png -o clean.png --preview compared.png",
        DenoiseConfig,
        arguments=("image",),
        inputs={"mask": FileOption("Black marks a missing pixel."), "truth": _TRUTH},
        outputs={"output": FileOption("The denoised image, in the input's data type.", _ANY_IMAGE), **_SOLVER_OUTPUTS},
        flags={"strength": "FACTOR", "sigma": "S", "noise": ""} | _AXES_FLAGS,
        common_options=("strength", "preview"),
    ),
    "solve": CommandSpec(
        "Minimize the energy in a model file. It may be .npz, UAI, or DIMACS max-flow.",
        "mrfcli solve model.npz -o labels.npy --certify",
        SolveConfig,
        arguments=("model",),
        inputs={"evidence": FileOption("UAI evidence: the values of the observed variables."), "regions": _REGIONS},
        outputs={"output": FileOption("Labels, a UAI solution, or a source set.", _ANY_SOLUTION)} | _SOLVER_OUTPUTS,
        flags={"box": "X0,Y0,X1,Y1"} | _PRIOR_FLAGS,
        common_options=("certify", "time_limit"),
        needs_output=False,
    ),
}
