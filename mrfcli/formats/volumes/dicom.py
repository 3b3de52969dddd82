"""The order, positions and rescaling of the frames of a multi-frame DICOM file, which ITK takes from the first."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pydicom

from mrfcli.arrays import Array, Floats, Indices
from mrfcli.errors import InputError

SLICE_SPACING_TOLERANCE = 0.05  # as a fraction of the mean distance between slices
TIME_POINTERS = {0x00181063, 0x00181065}  # FrameTime and FrameTimeVector


class FrameLayout(NamedTuple):
    indices: Indices  # (T, Z): the frame at each time point and slice
    positions: Floats | None = None  # (Z, 3), in ITK's world coordinates
    rescaling: Floats | None = None  # the slope and the intercept of each frame
    time_step: float = 0  # in seconds

    def arrange_frames(self, frames: Array) -> Array:
        """Reorder `frames`, and replace the first frame's rescaling, which ITK applied to all, by each one's own."""
        if self.rescaling is not None and np.ptp(self.rescaling, axis=0).any():
            slopes, intercepts = self.rescaling.T.astype(np.float32).reshape(2, -1, *[1] * (frames.ndim - 1))
            frames = (frames.astype(np.float32) - intercepts[0]) * (slopes / slopes[0]) + intercepts
        return frames[self.indices]


def check_slice_positions(positions: Floats) -> None:
    offsets = np.diff(positions, axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    if not distances.min() or abs(offsets - offsets.mean(0)).max() > SLICE_SPACING_TOLERANCE * distances.mean():
        spacing = f"{distances.min():.3g} to {distances.max():.3g} mm"
        raise InputError(f"the slice spacing varies from {spacing}; slices are missing, or come from several scans")


def read_frame_layout(path: Path, frame_count: int, normal: Floats) -> FrameLayout:
    """Sort the frames along `normal`. Frames at one position, and those of a cine loop, are time points."""
    dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    frame_groups = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[:frame_count]

    def get_values(sequence: str, keyword: str, default: Any = None) -> Floats | None:
        """Return the attribute `keyword` of each frame, or None if a frame lacks it."""
        items: list[Any] = [
            next((group.get(sequence)[0] for group in (frame_group, *shared_groups) if group.get(sequence)), {})
            for frame_group in frame_groups
        ]
        values = [default if (value := item.get(keyword)) is None else value for item in items]
        return np.array(values, float) if len(values) == frame_count and None not in values else None

    slopes = get_values("PixelValueTransformationSequence", "RescaleSlope", 1)
    intercepts = get_values("PixelValueTransformationSequence", "RescaleIntercept", 0)
    rescaling = None if slopes is None else np.array([slopes, intercepts]).T
    time_step = float(dataset.get("FrameTime") or np.ravel(dataset.get("FrameTimeVector") or 0)[-1]) / 1000
    frames = np.arange(frame_count, dtype=np.int32)
    if (positions := get_values("PlanePositionSequence", "ImagePositionPatient")) is None:
        is_cine = TIME_POINTERS & set(np.ravel(dataset.get("FrameIncrementPointer") or 0).tolist())
        return FrameLayout(frames[:, None] if is_cine else frames[None], None, rescaling, time_step)
    orientations = get_values("PlaneOrientationSequence", "ImageOrientationPatient")
    if orientations is not None and np.ptp(orientations, axis=0).max() > 1e-3:
        raise InputError("its frames have different orientations, so they are not the slices of one volume")
    depths = (positions @ normal).round(3)
    counts = np.unique_counts(depths).counts
    if np.ptp(counts):
        raise InputError(f"has {counts.min()} to {counts.max()} frames at each position; frames are missing")
    times = get_values("FrameContentSequence", "TemporalPositionIndex")
    indices = frames[np.lexsort((frames if times is None else times, depths))].reshape(len(counts), -1).T
    if len(counts) > 1:
        check_slice_positions(positions[indices[0]])
    return FrameLayout(indices, positions[indices[0]], rescaling, time_step)
