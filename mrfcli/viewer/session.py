"""An editing session without a window: the history of hints, their results from a worker thread, and saving."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import msgspec
import numpy as np
import yaml

from mrfcli.arrays import Array
from mrfcli.errors import InputError, Message, Option
from mrfcli.formats.annotations.label_maps import encode_labels
from mrfcli.formats.images.reader import open_raster
from mrfcli.formats.images.writer import check_encodable
from mrfcli.imaging.previews import make_label_palette
from mrfcli.jobs.commands import COMMANDS
from mrfcli.jobs.job import check_job_paths, make_job
from mrfcli.jobs.run import run_job
from mrfcli.runtime.files import get_stem, get_suffix, write_file
from mrfcli.runtime.memory import check_estimate
from mrfcli.tasks.config import resolve_config
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import SegmentInputs
from mrfcli.tasks.segment.memory import estimate_memory
from mrfcli.tasks.segment.pipeline import segment_raster
from mrfcli.viewer.hints import Hints

RESERVED_KEYS = ("box", "clicks", "background_clicks", "strokes", "scribbles_encoding", "previous_encoding")


class StepResult(NamedTuple):
    labels: bytes  # compressed, since the history keeps every result
    previous: bytes | None  # the labels that this step corrected
    warnings: Sequence[str]


class Step(NamedTuple):
    hints: Hints
    result: Future[StepResult]


class EditSession:
    def __init__(self, image_path: Path, output_path: Path | None = None, **options: Any) -> None:
        """`options` are keys of a `segment` job."""
        self.image_path = image_path = image_path.absolute()
        job = make_job("segment", options | {"image": image_path}, Path.cwd(), needs_output=False)
        check_job_paths([job])
        assert isinstance(job.config, SegmentConfig)
        self._config = config = job.config
        if keys := [key for key in RESERVED_KEYS if getattr(config, key) != getattr(SegmentConfig(), key)]:
            raise InputError(f"the viewer sets {keys[0]} from what you draw; remove it from the config")
        with config.limit_resources(None), open_raster(image_path, config.axes, None) as source:
            check_estimate(estimate_memory(config, source.size))
            self.image = source.decode().with_nodata(config.nodata).with_spacing(config.spacing)
        if self.image.list_frame_indices() != [()]:
            raise InputError(f"{image_path}: is a series of the shape {self.image.shape}, not one image or volume")
        if config.pretrained and self.image.is_volume:
            raise InputError(t"{Option('pretrained')} has no 3-D form; omit it for a volume")
        self.set_output_path(output_path or self._choose_output_path())
        self._executor = ThreadPoolExecutor(1)
        self._steps: list[Step] = []
        self._undone_steps: list[Step] = []
        self.add_step(Hints())
        self._saved_step = self.step

    @property
    def step(self) -> Step:
        return self._steps[-1]

    @property
    def has_unsaved_changes(self) -> bool:
        return self.step is not self._saved_step and self.step.hints != Hints()

    def _choose_output_path(self) -> Path:
        """Return an unused path beside the image, in its format if that can hold labels."""
        suffix = get_suffix(self.image_path)
        if suffix not in COMMANDS["segment"].outputs["output"].suffixes:
            suffix = ".nii.gz" if self.image.is_volume else ".png"
        names = (f"{get_stem(self.image_path)}_mask{number if number > 1 else ''}{suffix}" for number in count(1))
        return next(path for path in map(self.image_path.with_name, names) if not path.exists())

    def set_output_path(self, path: Path) -> None:
        job = make_job("segment", {"image": self.image_path, "output": path})
        check_job_paths([job], extra_outputs=_get_companion_paths(path).values())
        check_encodable(path, self.image.make_scalar_map(np.broadcast_to(np.uint8(0), self.image.shape)))
        self.output_path = path.absolute()

    def add_step(self, hints: Hints, allows_correction: bool = True) -> None:
        """Queue the segmentation of `hints`, and return at once."""
        earlier_steps = tuple(self._steps) if allows_correction else ()
        self._steps.append(Step(hints, self._executor.submit(self._compute_result, hints, earlier_steps)))
        self._undone_steps.clear()

    def undo_step(self) -> None:
        if len(self._steps) > 1:
            self._undone_steps.append(self._steps.pop())

    def redo_step(self) -> None:
        if self._undone_steps:
            self._steps.append(self._undone_steps.pop())

    def _compute_result(self, hints: Hints, earlier_steps: Sequence[Step]) -> StepResult:
        base = next((step for step in reversed(earlier_steps) if not step.result.exception()), None)
        previous = base.result.result().labels if base and hints.is_correction(base.hints) else None
        config, scribbles = hints.make_inputs(self._config, self.image.shape)
        inputs = SegmentInputs(scribbles, previous=self.decode_labels(previous) if previous else None)
        with config.limit_resources(None):
            result = segment_raster(self.image, inputs, config).result.flag_timeout()
        warnings = [Message(warning).format(Option.format_flag) for warning in result.warnings]
        return StepResult(bytes(imagecodecs.zstd_encode(result.array.tobytes(), level=1)), previous, warnings)

    def decode_labels(self, data: bytes) -> Array:
        values = np.frombuffer(bytearray(imagecodecs.zstd_decode(data)), np.uint8).reshape(*self.image.shape, -1)
        return values.view(f"u{values.shape[-1]}")[..., 0]

    def save_files(self) -> Future[None]:
        """Queue the saving of the current step."""
        return self._executor.submit(self._write_step, self.step, self.output_path)

    def _write_step(self, step: Step, output_path: Path) -> None:
        """Write the inputs of `step` and a job file, and run that job, so that a replay gives the same bytes."""
        previous = step.result.result().previous
        config, scribbles = step.hints.make_inputs(self._config, self.image.shape)
        paths = _get_companion_paths(output_path)
        image_name = str(self.image_path)
        if self.image_path.anchor == output_path.anchor:
            image_name = Path(os.path.relpath(self.image_path.resolve(), output_path.parent.resolve())).as_posix()
        options: dict[str, Any] = {"image": image_name, "output": output_path.name, "preset": config.preset}
        for key, ids in (("scribbles", scribbles), ("previous", self.decode_labels(previous) if previous else None)):
            if ids is not None:
                palette = make_label_palette() if key == "scribbles" else None
                raster = self.image.make_scalar_map(ids)._replace(palette=palette)
                write_file(paths[key], encode_labels(paths[key], raster))
                options[key] = paths[key].name
        defaults = msgspec.to_builtins(resolve_config(SegmentConfig, {"preset": config.preset}))
        options |= {key: value for key, value in msgspec.to_builtins(config).items() if value != defaults[key]}
        document = {"jobs": [{"command": "segment"} | options]}
        write_file(paths["job"], yaml.safe_dump(document, default_flow_style=None, sort_keys=False).encode())
        run_job(make_job("segment", options, output_path.parent))
        self._saved_step = step

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def _get_companion_paths(output_path: Path) -> dict[str, Path]:
    suffixes = dict.fromkeys(("scribbles", "previous"), get_suffix(output_path)) | {"job": ".yaml"}
    return {key: output_path.with_name(f"{get_stem(output_path)}.{key}{suffix}") for key, suffix in suffixes.items()}
