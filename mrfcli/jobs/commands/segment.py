"""Read the inputs of `segment`, run the task, and define its outputs and its preview."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from msgspec import DecodeError, json

from mrfcli.arrays import Array, Mask
from mrfcli.errors import InputError, Option
from mrfcli.formats.annotations import coco, label_maps
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, read_aligned_input
from mrfcli.formats.annotations.predictions import read_predictions
from mrfcli.formats.annotations.scribbles import read_scribbles
from mrfcli.formats.images.reader import list_images, open_raster
from mrfcli.formats.images.writer import check_encodable, encode_raster
from mrfcli.imaging import previews
from mrfcli.imaging.filters import find_border_label
from mrfcli.imaging.raster import Raster
from mrfcli.jobs.commands.evaluate import make_label_scorer
from mrfcli.jobs.job import Job
from mrfcli.jobs.outcome import JobOutcome, LazyOutput
from mrfcli.metrics.labels import LabelMap
from mrfcli.runtime.context import get_context
from mrfcli.runtime.memory import check_estimate
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import SegmentInputs
from mrfcli.tasks.segment.matting.cutout import ensure_alpha, make_cutout, make_cutout_raster
from mrfcli.tasks.segment.memory import estimate_memory
from mrfcli.tasks.segment.networks.parsing import parse_scores
from mrfcli.tasks.segment.pipeline import Segmentation, segment_raster
from mrfcli.tasks.segment.scribble_roles import ScribbleRole

TEMPLATE_OUTLINE_COLOR = (240, 50, 230)
READ_FACTOR = 10  # reading an image and its aligned inputs takes up to this many times its bytes


def execute_job(job: Job) -> JobOutcome:
    config = job.config
    assert isinstance(config, SegmentConfig)
    (path,) = job.inputs["image"]
    with open_raster(path, config.axes, None) as source:
        # Other inputs add labels, so their need is checked after they are read. The stated need is then sufficient.
        if (
            job.inputs.keys() <= {"image", "config", "truth"}
            or READ_FACTOR * source.size.byte_count > get_context().available_bytes
        ):
            check_estimate(estimate_memory(config, source.size))
        image = source.decode().with_nodata(config.nodata)
    image = image.with_spacing(config.spacing)
    if output_path := job.get_output("output"):
        check_encodable(output_path, image.make_scalar_map(np.broadcast_to(np.uint8(0), image.shape)))
    if image.is_stack and "annotations" in job.outputs:
        raise InputError(t"{Option('annotations')} needs a 2-D image, but {path} has the shape {image.shape}")
    get_rgba = cache(lambda: ensure_alpha(image))  # lazy, since it may take a pass over the image
    if cutout_path := job.get_output("cutout"):
        check_encodable(cutout_path, get_rgba())
    inputs, palette = _read_inputs(job, ReferenceImage(path, image, image.spatial_ndim), config)
    score_labels = make_label_scorer(job, ReferenceImage(path, image))

    segmentation = segment_raster(image, inputs, config)
    result = segmentation.result.flag_timeout()
    labels = _make_label_raster(image, segmentation, palette)
    outputs = {
        "output": LazyOutput(lambda: result.array, lambda path, _: label_maps.encode_labels(path, labels)),
        "annotations": LazyOutput(lambda: result.array, lambda *_: _encode_annotations(path, segmentation, config)),
        "cutout": LazyOutput(
            lambda: make_cutout(get_rgba(), segmentation, inputs, config),
            lambda path, array: encode_raster(path, make_cutout_raster(get_rgba(), array)),
        ),
    }
    if (refined := segmentation.probabilities) is not None:
        outputs["refined"] = LazyOutput(
            lambda: refined, lambda path, array: encode_raster(path, image.make_multichannel_map(array))
        )
    scores = score_labels(_describe_labels(segmentation, inputs, config)._replace(palette=labels.palette))
    return JobOutcome(
        result, outputs, lambda: _render_preview(image, segmentation, palette), scores, image, None, labels
    )


def _read_inputs(job: Job, reference: ReferenceImage, config: SegmentConfig) -> tuple[SegmentInputs, Array]:
    """Return the inputs, and the palette that they define for the output."""
    regions = [label_maps.read_label_ids(path, reference) for path in job.inputs.get("regions", ())]
    inputs = SegmentInputs(regions=regions, keep_energy="save_model" in job.outputs)
    if path := job.get_input("trimap"):
        inputs = inputs._replace(trimap=label_maps.read_trimap(path, reference))
    if path := job.get_input("probabilities"):
        array, is_arranged, is_indexed = read_predictions(path, reference, config.network.array)
        try:
            scores = parse_scores(array, reference.raster, config.network, is_arranged, is_indexed)
        except InputError as error:
            raise InputError(t"{path}: {error}") from None
        inputs = inputs._replace(probabilities=scores)
    if job.get_output("refined"):
        if inputs.probabilities is None or job.get_input("shapes") or config.color_prior or config.boxes[1:]:
            needs = t"{Option('probabilities')}, at most one box, and no shape or color prior"
            raise InputError(t"{Option('refined')} needs {needs}")
        inputs = inputs._replace(returns_probabilities=True)
    if path := job.get_input("shape_costs"):
        costs = read_aligned_input(path, reference).values
        inputs = inputs._replace(shape_costs=costs[..., 0] if costs.shape[-1] == 1 else costs)
    if path := job.get_input("shapes"):
        inputs = inputs._replace(shapes=_read_templates(path))
    palette = None
    if path := job.get_input("previous"):
        previous = label_maps.read_previous_labels(path, reference, config.previous_encoding)
        palette = previous.palette
        inputs = inputs._replace(previous=previous.ids)
        with suppress(DecodeError):
            inputs = inputs._replace(previous_roles=json.decode(previous.note, type=list[ScribbleRole]))
    if (path := job.get_input("scribbles")) is None:
        return inputs, previews.make_label_palette() if palette is None else palette
    scribbles = read_scribbles(path, reference, config.scribbles_encoding)
    if palette is not None:
        scribbles = scribbles.renumber_to_match(palette, previous.find_used_ids())
    inputs = inputs._replace(scribbles=scribbles.ids, scribble_colors=scribbles.format_colors())
    return inputs._replace(has_color_ids=scribbles.is_color_coded), scribbles.palette


def _describe_labels(segmentation: Segmentation, inputs: SegmentInputs, config: SegmentConfig) -> LabelMap:
    """Return the result, with what the scorer cannot tell from its values."""
    problem = segmentation.problem
    has_seed_ids = inputs.scribbles is not None and 0 not in problem.ids
    background = config.strokes.background if has_seed_ids else None
    return LabelMap(
        segmentation.result.array,
        segmentation.nodata,
        is_mask=problem.is_mask if problem.is_mask or len(problem.ids) > 2 else None,
        has_seed_ids=has_seed_ids,
        has_instances=config.instances,
        background_id=None if background is None else inputs.make_scribble_set(problem.ids).find_id(background),
    )


def _encode_annotations(image_path: Path, segmentation: Segmentation, config: SegmentConfig) -> bytes:
    """Id 0 is the background, except among color classes."""
    problem = segmentation.problem
    ids = [label_id for label_id in problem.ids if label_id or problem.is_clustering]
    if config.instances:
        ids = np.setdiff1d(segmentation.result.array, 0).tolist()
    are_objects = problem.is_mask or bool(config.box) or config.instances
    return coco.encode_coco(image_path.name, segmentation.result.array, ids, are_objects)


def _read_templates(source: Path) -> dict[str, Mask]:
    paths = list_images(source) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source}: the directory has no images to use as templates")
    templates = {path.name: label_maps.read_mask(path, is_soft=True) for path in paths}
    if stacks := [name for name, mask in templates.items() if mask.ndim > 2]:
        raise InputError(f"{source}: the template {stacks[0]} is a stack; save each slice as a separate file")
    return templates


def _make_label_raster(image: Raster, segmentation: Segmentation, palette: Array) -> Raster:
    result, problem, nodata, *_ = segmentation
    if problem.is_clustering:
        palette = _compute_class_palette(image, result.array, len(problem.ids))
    if (problem.is_mask or problem.mode == "instances") and nodata.any():  # these have no spare value for nodata
        labels = image.make_scalar_map(result.array, masked=nodata)
    else:
        labels = image.make_scalar_map(result.array, segmentation.nodata_id)
        labels = labels._replace(palette=None if problem.is_mask or problem.mode == "instances" else palette)
    if not problem.scribble_roles:
        return labels
    return labels._replace(metadata=labels.metadata._replace(png_text=json.encode(problem.scribble_roles).decode()))


def _compute_class_palette(image: Raster, ids: Array, class_count: int) -> Array:
    """Return a palette with the mean color of each class."""
    values = image.values[..., ::3, ::3, :]
    classes = ids[..., ::3, ::3].ravel()
    missing = np.broadcast_to((classes >= class_count).reshape(*values.shape[:-1], 1), values.shape)
    colors = previews.to_rgb(*(array.reshape(-1, *array.shape[-2:]) for array in (values, missing))).reshape(-1, 3)
    counts = np.bincount(classes, minlength=256)[:256]
    sums = np.stack([np.bincount(classes, channel, 256)[:256] for channel in colors.T], 1)
    palette = previews.make_label_palette()
    palette[counts > 0] = np.rint(sums[counts > 0] / counts[counts > 0, None])
    return palette


def _render_preview(image: Raster, segmentation: Segmentation, palette: Array) -> Array:
    problem = segmentation.problem
    ids = segmentation.result.array
    middle_frame = tuple(length // 2 for length in image.shape[:-3])
    point = _choose_preview_slices(ids[middle_frame]) if image.is_volume else ()
    arrays = (image.values, image.find_missing(), segmentation.nodata, ids)
    values, missing, nodata, labels = (previews.extract_orthogonal_slices(array, image, point) for array in arrays)
    rgb = previews.to_rgb(values, missing)
    background = find_border_label(ids) if image.is_volume else None
    if background is not None:  # it fills the gaps between the slices, so that they get no outline
        labels = np.where(nodata, background, labels)
    if problem.is_mask:
        preview = previews.render_mask_overlay(rgb, labels > 0)
    elif problem.mode == "instances":
        preview = previews.render_label_overlay(rgb, labels, previews.make_label_palette(), 0)
    elif problem.is_clustering:
        preview = previews.render_label_overlay(rgb, labels, previews.make_label_palette())
    else:
        preview = previews.render_label_overlay(rgb, labels, palette, background)
    preview[nodata] = 0
    if segmentation.template is not None:
        previews.draw_outline(preview, segmentation.template, TEMPLATE_OUTLINE_COLOR)
    return preview


def _choose_preview_slices(labels: Array) -> list[int]:
    """Return, per axis, the index of the slice with the most voxels that differ from the background label."""
    is_foreground = labels != find_border_label(labels)
    profiles = (np.count_nonzero(is_foreground, other_axes) for other_axes in ((1, 2), (0, 2), (0, 1)))
    return [int(np.median(np.flatnonzero(counts == counts.max()))) for counts in profiles]
