"""The snapshot that `check` keeps of a result, and the baseline file that stores the snapshots.

An array is stored as a hash, which detects any change, and a grid of samples, which shows its size and location.
A refined result may have a tolerance on its values, so statistics per cell also cover the pixels between the samples.
"""

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.formats.streams import read_text
from mrfcli.imaging.raster import Metadata
from mrfcli.runtime.files import write_file

FORMAT_VERSION = 1
MAX_LABEL_SAMPLES = 10_000
MAX_VALUE_SAMPLES = 2_500
CELLS_PER_AXIS = 16


def flatten_slices(array: Array) -> Array:
    """Stack the slices of a volume vertically, so that a 2-D grid samples them all. Images are returned unchanged."""
    is_image = array.ndim < 3 or array.shape[2:] in ((3,), (4,))
    return array if is_image else array.reshape(math.prod(array.shape[:-1]), -1)


class ArrayDigest(Struct, frozen=True):
    shape: tuple[int, ...]
    sha256: str
    step: int  # between samples, along the first two axes
    samples: str  # little-endian float32, byte-shuffled, deflated, in base64

    @classmethod
    def from_array(cls, array: Array, max_samples: int = MAX_VALUE_SAMPLES) -> ArrayDigest:
        step = 1
        while (samples := array[_make_sample_slices(array.shape, step)]).size > max_samples and step < max(array.shape):
            step += 1
        sha256 = hashlib.sha256(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data).hexdigest()
        byte_planes = samples.astype("<f4").ravel().view(np.uint8).reshape(-1, 4).T
        return cls(array.shape, sha256, step, base64.b64encode(zlib.compress(byte_planes.tobytes(), 9)).decode())

    def decode_samples(self) -> Array:
        shape = np.broadcast_to(0, self.shape)[_make_sample_slices(self.shape, self.step)].shape
        byte_planes = zlib.decompressobj().decompress(base64.b64decode(self.samples), 4 * min(math.prod(shape), 10**6))
        return np.frombuffer(byte_planes, np.uint8).reshape(4, -1).T.copy().view("<f4").reshape(shape)


def _make_sample_slices(shape: tuple[int, ...], step: int) -> tuple[slice, ...]:
    return tuple(slice(min(step // 2, size - 1), None, step) for size in shape[:2])


def serialize_metadata(metadata: Metadata) -> str:
    """Return the spatial fields of `metadata` as text. Baselines store its hash, so no character of it may change."""
    geometry = metadata.geometry
    geometry_text = geometry and f"Geometry(affines={geometry.affines}, nifti={geometry.nifti_header!r})"
    return (
        "Metadata(profile=None, png_color=b'', white=None, nodata=None, black=None, colormap=None, value_tags=(), "
        f"of_values=False, note='', dpi={metadata.dpi}, resolution={metadata.resolution}, "
        f"geo_tags={metadata.geo_tags}, exif={metadata.exif!r}, imagej={metadata.imagej!r}, ome={metadata.ome!r}, "
        f"geometry={geometry_text})"
    )


class Provenance(Struct, frozen=True):
    """The version, inputs and config of a result, which explain why it changed."""

    version: str
    inputs: dict[str, str]  # a hash per input option
    config: dict[str, Any]  # the values that differ from their defaults, by dotted key


class ResultSnapshot(Struct, frozen=True):
    energy: int | float
    labels: ArrayDigest
    result: ArrayDigest | None  # None if it equals the labels
    cells: ArrayDigest | None  # the minimum, mean and maximum of each cell of the result
    scores: dict[str, float]
    # Baselines that 0.1.0 recorded lack these two.
    outputs: dict[str, ArrayDigest] | None = None  # the secondary outputs, by option name
    provenance: Provenance | None = field(default=None, name="origin")

    @classmethod
    def from_result(cls, energy: float, labels: Array, result: Array, scores: Mapping[str, Any]) -> ResultSnapshot:
        is_refined = not np.array_equal(result, labels)
        result = flatten_slices(result)
        return cls(
            energy if isinstance(energy, int) else float(f"{energy:.12g}"),
            ArrayDigest.from_array(labels, MAX_LABEL_SAMPLES),
            ArrayDigest.from_array(result) if is_refined else None,
            ArrayDigest.from_array(_compute_cell_statistics(result)) if is_refined else None,
            {name: float(f"{value:.10g}") for name, value in scores.items() if not isinstance(value, Mapping)},
        )


def _compute_cell_statistics(array: Array) -> Array:
    plane = array.reshape(len(array), -1)
    row_count, column_count = (min(size, CELLS_PER_AXIS) for size in plane.shape)
    plane = np.where(np.isfinite(plane), plane, 0) if plane.dtype.kind == "f" else plane
    cells = (cell for row in np.array_split(plane, row_count) for cell in np.array_split(row, column_count, 1))
    return np.array([(cell.min(), cell.mean(dtype=np.float64), cell.max()) for cell in cells], np.float32)


class _BaselineFile(Struct):
    format: int
    jobs: dict[str, ResultSnapshot]


def read_baseline(path: Path) -> dict[str, ResultSnapshot]:
    if not path.exists():
        raise InputError(f"{path}: there is no baseline; record one with --update")
    text = read_text(path, "baseline", 1 << 30)
    try:
        data = json.loads(text)
        if data["format"] != FORMAT_VERSION:
            raise InputError(f"it has format {data['format']}, which needs a newer mrfcli")
        jobs = msgspec.convert(data, _BaselineFile).jobs
        for snapshot in jobs.values():
            for digest in (snapshot.labels, snapshot.result, snapshot.cells, *(snapshot.outputs or {}).values()):
                if digest:
                    digest.decode_samples()  # to detect corruption before any job runs
    except (ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise InputError(f"{path}: not a readable baseline ({error})") from None
    return jobs


def write_baseline(path: Path, jobs: dict[str, ResultSnapshot]) -> None:
    data = msgspec.to_builtins(_BaselineFile(FORMAT_VERSION, jobs))
    write_file(path, json.dumps(data, indent=1, sort_keys=True).encode() + b"\n")
