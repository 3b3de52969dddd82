"""The return value of a command's `execute`: a result whose outputs are computed and encoded on demand."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from mrfcli.arrays import Array
from mrfcli.imaging.raster import Raster
from mrfcli.metrics.scores import Scores
from mrfcli.tasks.config import TaskConfig
from mrfcli.tasks.result import TaskResult


class LazyOutput(NamedTuple):
    get_array: Callable[[], Array]  # `check` compares this array, not the file
    encode: Callable[[Path, Array], bytes]


class JobOutcome(NamedTuple):
    result: TaskResult
    outputs: Mapping[str, LazyOutput]  # by option name
    render_preview: Callable[[], Array]
    scores: Scores | None = None
    reference_raster: Raster | None = None  # the input whose spatial metadata the outputs inherit
    config: TaskConfig | None = None  # the one that ran, if the inputs or outputs changed the job's
    output_raster: Raster | None = None  # `output`, for a format that is a directory and so has no `encode`
