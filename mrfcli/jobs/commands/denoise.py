"""Read the inputs of `denoise`, run the task, and declare its outputs."""

import numpy as np

from mrfcli.arrays import Array
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage
from mrfcli.formats.annotations.label_maps import read_mask
from mrfcli.formats.images.reader import open_raster
from mrfcli.formats.images.writer import check_encodable, encode_raster
from mrfcli.imaging.previews import extract_orthogonal_slices, to_rgb
from mrfcli.imaging.raster import Raster
from mrfcli.jobs.commands.evaluate import make_image_scorer
from mrfcli.jobs.job import Job
from mrfcli.jobs.outcome import JobOutcome, LazyOutput
from mrfcli.runtime.memory import check_estimate
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.memory import estimate_memory
from mrfcli.tasks.denoise.pipeline import denoise_raster


def execute_job(job: Job) -> JobOutcome:
    config = job.config
    assert isinstance(config, DenoiseConfig)
    (path,) = job.inputs["image"]
    with open_raster(path, config.axes, None) as source:
        check_estimate(estimate_memory(config, source.size))
        noisy = source.decode().with_nodata(config.nodata)
    noisy = noisy.with_spacing(config.spacing)
    if output := job.get_output("output"):
        check_encodable(output, noisy)
    known = read_mask(mask, ReferenceImage(path, noisy, 2)) if (mask := job.get_input("mask")) else None
    score = make_image_scorer(job, ReferenceImage(path, noisy))
    result = denoise_raster(noisy, known, config, keep_energy="save_model" in job.outputs).flag_timeout()
    clean = noisy.with_values(result.array, noisy.alpha)
    outputs = {"output": LazyOutput(lambda: result.array, lambda path, _: encode_raster(path, clean))}
    if result.array.shape[-1] == 1:
        result = result._replace(array=result.array[..., 0])
    return JobOutcome(result, outputs, lambda: _render_comparison(noisy, clean), score(clean), noisy, None, clean)


def _render_comparison(*rasters: Raster) -> Array:
    """Show images side by side, or the three central slices of each volume in a row of their own."""
    stack = np.vstack if rasters[0].is_volume else np.hstack
    center = [length // 2 for length in rasters[0].shape[-3:]]
    values = stack([extract_orthogonal_slices(raster.values, raster, center) for raster in rasters])
    missing = stack([extract_orthogonal_slices(raster.find_missing(), raster, center) for raster in rasters])
    return to_rgb(values, missing)
