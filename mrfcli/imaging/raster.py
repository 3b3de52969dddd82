"""The record of an image, a volume or a time series of either, with any number of channels.

Axes are named by tifffile's letters. The stored order is that of the source array, and is given by `Raster.axes`.
The canonical order is that of `Raster.values`: time and other axes, then depth, rows, columns and channels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Floats, Mask, Shape
from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError, Option
from mrfcli.imaging.geometry import LPS_TO_RAS, MILLIMETERS_PER_UNIT, Geometry
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.nodata import infer_sentinels, match_nodata_value
from mrfcli.imaging.resampling import subsample

CHANNEL_AXES = "SC"  # TIFF samples, else channels; if a file has both, its channels count as slices
DEPTH_AXES = "ZIQ"  # I and Q are the pages of a TIFF that does not name its axes
MAX_INFERRED_CHANNELS = 32


class Metadata(NamedTuple):
    """The metadata that an output inherits from its input, as far as its format supports it."""

    # Interpretation of the values:
    icc_profile: bytes | None = None
    png_color_chunks: bytes = b""  # the color space chunks other than an ICC profile
    white_level: int | None = None  # a PNM's maxval
    nodata: float | None = None
    black_level: int | None = None  # the value that a TIFF stores for black, if it is not 0
    colormap: Array | None = None  # ImageJ's lookup table for gray values
    value_tags: tuple[Any, ...] = ()  # TIFF tags, in tifffile's format for writing
    keeps_display_settings: bool = True  # False for a derived map, to which ImageJ's contrast and colors do not apply
    png_text: str = ""  # state that one run of mrfcli passes to the next; only a PNG stores it
    is_lossy: bool = False  # whether compression has altered the values
    omero: Mapping[str, Any] | None = None  # OME-Zarr's channel names and display settings
    # Position in space and time, which `get_spatial_metadata` takes from here to the end:
    dpi: tuple[float, float] | None = None  # (x, y)
    resolution: tuple[Any, Any, int] | None = None  # a TIFF's (x, y, unit)
    geo_tags: tuple[Any, ...] = ()
    exif: bytes | None = None
    imagej: Mapping[str, Any] | None = None
    ome: str | None = None
    geometry: Geometry | None = None
    origin: Mapping[str, float] | None = None  # OME-Zarr's translation by axis name, in pixels

    def get_spatial_metadata(self) -> Metadata:
        """Return the position in space and time, without the interpretation of the values."""
        spatial_fields = self._fields[self._fields.index("dpi") :]
        return Metadata(keeps_display_settings=False, **{name: getattr(self, name) for name in spatial_fields})


class RasterSize(NamedTuple):
    """The dimensions in a file's header, which suffice to estimate a task's memory."""

    height: int
    width: int
    channels: int = 1
    slice_count: int = 1  # over all time points
    itemsize: int = 1
    depth: int = 1  # the slices of one volume

    @property
    def pixel_count(self) -> int:
        return self.slice_count * self.height * self.width

    @property
    def frame_pixel_count(self) -> int:
        """The pixels of one time point."""
        return self.depth * self.height * self.width

    @property
    def byte_count(self) -> int:
        return self.pixel_count * self.channels * self.itemsize


class Raster(NamedTuple):
    values: Array  # (H, W, C) or (D, H, W, C), after any time axes: bool, integers or floats
    axes: str = "YX"  # in the stored order, which may have no channel axis
    is_color: bool = False  # whether the first three channels are red, green and blue
    alpha: Array | None = None  # (..., H, W), with the dtype of `values`
    spacing: Mapping[str, float] = frozendict()  # by axis name, where the file specifies it; T in seconds
    unit: str = ""  # of `spacing`, if known
    metadata: Metadata = Metadata()
    indices: Array | None = None  # (..., H, W): the stored numbers, if a palette or a scale maps them to `values`
    palette: Array | None = None  # (256, 3)
    masked: Mask | None = None  # an explicit nodata mask, with the shape of `values`
    sentinels: tuple[float, ...] | None = None  # the untagged nodata values, or None if they are yet to be inferred
    is_transparency_nodata: bool = True

    @property
    def shape(self) -> Shape:
        """The canonical shape without the channel axis."""
        return self.values.shape[:-1]

    @property
    def size(self) -> RasterSize:
        *other_lengths, height, width, channels = self.values.shape
        depth = self.shape[-3] if self.is_volume else 1
        return RasterSize(height, width, channels, math.prod(other_lengths), self.values.itemsize, depth)

    @property
    def is_stack(self) -> bool:
        return self.values.ndim > 3

    @property
    def is_volume(self) -> bool:
        """Whether the axis before the rows is a depth axis with more than one slice."""
        names = _remove_channel_axis(self.axes)
        return len(names) > 2 and self.shape[-3] > 1 and names[_get_canonical_axis_order(names)[-3]] in DEPTH_AXES

    @property
    def spatial_ndim(self) -> int:
        return 3 if self.is_volume else 2

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """The spacing along each spatial axis. An unspecified or invalid spacing defaults to that along X."""
        sizes = [abs(self.spacing.get(name, 0)) for name in "ZYX"[-self.spatial_ndim :]]
        width = sizes[-1] if 0 < sizes[-1] < math.inf else 1.0
        return tuple(size if 0 < size < math.inf else width for size in sizes)

    @property
    def voxel_volume(self) -> float:
        return math.prod(self.voxel_size) * (self.metadata.geometry.shear_factor if self.metadata.geometry else 1)

    @property
    def stored_shape(self) -> Shape:
        """The stored shape without the channel axis."""
        return tuple(self.shape[axis] for axis in self._get_stored_axis_order())

    def _get_stored_axis_order(self) -> list[int]:
        """Return the permutation from canonical to stored order. A model's labels have no named axes to permute."""
        names = _remove_channel_axis(self.axes)
        order = _get_canonical_axis_order(names) if len(names) == len(self.shape) else range(len(self.shape))
        return [int(axis) for axis in np.argsort(order)]

    def get_affine(self) -> Floats:
        """Return the file's affine, or else the default of nibabel for X-first arrays and of ITK for others."""
        geometry = self.metadata.geometry
        if geometry and geometry.has_position:
            return geometry.affine
        xyz_sizes = (*self.voxel_size[::-1], self.voxel_size[-1])[:3]
        affine = np.diag([*np.multiply(xyz_sizes, MILLIMETERS_PER_UNIT.get(self.unit, 1)), 1])
        return affine if self.axes.startswith("X") and not geometry else LPS_TO_RAS @ affine

    def with_nodata(self, value: float | str | None) -> Raster:
        """Let `value` replace the file's nodata tag. "none" also disables masks and transparency; None infers it."""
        if value is None:
            is_stated = self.metadata.nodata is not None or self.sentinels is not None
            return self if is_stated else self._replace(sentinels=infer_sentinels(self.values))
        if isinstance(value, str):
            metadata = self.metadata._replace(nodata=None)
            return self._replace(metadata=metadata, sentinels=(), masked=None, is_transparency_nodata=False)
        return self._replace(metadata=self.metadata._replace(nodata=value), sentinels=())

    def with_spacing(self, sizes: Sequence[float] | None) -> Raster:
        """Override the spacing with `sizes`, which are in the order Z, Y, X."""
        if sizes is None:
            return self
        if len(sizes) != self.spatial_ndim:
            advice = t"a volume, so give Z,Y,X" if self.is_volume else t"2D, so give Y,X, or {Option('axes')} with a Z"
            raise InputError(t"{Option('spacing')} has {len(sizes)} numbers, but the image is {advice}")
        return self._replace(spacing={**self.spacing, **dict(zip("XYZ", sizes[::-1], strict=False))})

    def list_frame_indices(self) -> list[tuple[int, ...]]:
        """Return the index of each image or volume of a series, or [()] if this is not a series."""
        return list(np.ndindex(self.shape[: -self.spatial_ndim]))

    def get_frame(self, ndim: int, index: tuple[int, ...] | None = None) -> Raster:
        """Return the raster with the last `ndim` axes at `index` of the leading axes, by default the first."""
        index = (0,) * (len(self.shape) - ndim) if index is None else index
        names = _remove_channel_axis(self.axes)
        indexed_axes = _get_canonical_axis_order(names)[: len(index)]
        frame_axes = "".join(name for axis, name in enumerate(names) if axis not in indexed_axes)
        return self.map_arrays(lambda array: array[index])._replace(axes=frame_axes + "C") if index else self

    def as_volumes(self) -> Array:
        """Return a (T, D, H, W, C) array, with alpha as the last channel."""
        array = self._append_alpha()
        has_depth = self.is_volume or (self.is_stack and "Z" in self.axes)
        return array.reshape(-1, self.shape[-3] if has_depth else 1, *array.shape[-3:])

    def to_canonical_order(self, array: Array) -> Array:
        """Transpose the leading axes of `array` from this raster's stored order to the canonical order."""
        return _transpose_leading_axes(array, _get_canonical_axis_order(_remove_channel_axis(self.axes)))

    def with_axes_like(self, image: Raster) -> Raster:
        """Reinterpret this raster, whose file does not name its axes, as stored in the same order as `image`."""
        order = self._get_stored_axis_order()
        transposed = self.map_arrays(lambda array: image.to_canonical_order(_transpose_leading_axes(array, order)))
        return transposed._replace(axes=_remove_channel_axis(image.axes) + "C")

    def map_arrays(self, transform: Callable[[Array], Array]) -> Raster:
        """Apply `transform` to every per-pixel array."""
        arrays = {name: getattr(self, name) for name in ("values", "alpha", "indices", "masked")}
        changes: dict[str, Any] = {name: transform(array) for name, array in arrays.items() if array is not None}
        return self._replace(**changes)

    def broadcast_to(self, shape: Shape) -> Raster:
        """Repeat a raster of one pixel over the canonical `shape`, with no copy."""
        return self.map_arrays(lambda array: np.broadcast_to(array, shape + array.shape[len(shape) :]))

    def to_stored_region(self, region: tuple[slice, ...]) -> tuple[slice, ...]:
        """Return the index into the stored array that selects all channels of the canonical `region`."""
        index = [region[axis] for axis in self._get_stored_axis_order()]
        if (channel_axis := find_channel_axis(self.axes)) is not None:
            index.insert(channel_axis, slice(0, self.values.shape[-1] + (self.alpha is not None)))
        return tuple(index)

    def with_ome_axes(self) -> Raster:
        """Store the axes in the order T, C, Z, Y, X. An axis of any other kind becomes T."""
        names = [
            "Z" if name in DEPTH_AXES else name if name in "YX" else "T" for name in _remove_channel_axis(self.axes)
        ]
        names += ["C"] * (self.values.shape[-1] > 1 or self.alpha is not None or "C" in self.axes[:-1])
        if len(set(names)) < len(names):
            raise InputError(t"the axes {self.axes} have no equivalent among T, C, Z, Y and X; give {Option('axes')}")
        return self._replace(axes="".join(sorted(names, key="TCZYX".index)))

    def _append_alpha(self) -> Array:
        return self.values if self.alpha is None else np.concatenate([self.values, self.alpha[..., None]], -1)

    def find_nodata(self) -> Mask:
        """Mark the samples that have a nodata value, are masked or are transparent. Undeclared NaN is not marked."""
        nodata = np.broadcast_to(False, self.values.shape) if self.masked is None else self.masked
        if self.metadata.nodata is not None:
            stored = self.values if self.indices is None else self.indices[..., None]
            nodata = nodata | match_nodata_value(stored, self.metadata.nodata, self.is_color)
        elif sentinels := self.with_nodata(None).sentinels:
            nodata = nodata | np.isin(self.values, sentinels)
        if self.alpha is None or not self.is_transparency_nodata or self.alpha.all():
            return nodata
        return np.asarray(nodata | (self.alpha == 0)[..., None])

    def find_missing(self) -> Mask:
        """Mark the samples that are nodata, NaN or infinite."""
        return self.find_nodata() | ~np.isfinite(self.values) if self.values.dtype.kind == "f" else self.find_nodata()

    def to_stored_array(self) -> Array:
        """Return the values in the stored order, with alpha as the last channel."""
        array = self._append_alpha().transpose(*self._get_stored_axis_order(), -1)
        if (channel_axis := find_channel_axis(self.axes)) is not None:
            return np.moveaxis(array, -1, channel_axis)
        return array[..., 0] if array.shape[-1] == 1 else array

    def with_values(self, values: Array, alpha: Array | None) -> Raster:
        """Replace the pixels, and keep all metadata."""
        axes = _remove_channel_axis(self.axes) + "S" if alpha is not None and self.alpha is None else self.axes
        result = self._replace(values=values, alpha=alpha, axes=axes, indices=None, palette=None)
        if self.indices is None or self.metadata.nodata is None:
            return result
        # The tag names an index, which the new values no longer have.
        return result._replace(masked=self.find_nodata(), metadata=self.metadata._replace(nodata=None))

    def make_scalar_map(self, values: Array, nodata: float | None = None, masked: Mask | None = None) -> Raster:
        """Return a single-channel raster of `values` with this raster's spatial metadata."""
        metadata = self.metadata.get_spatial_metadata()._replace(nodata=nodata)
        mask = None if masked is None else masked[..., None]
        axes = _remove_channel_axis(self.axes)
        return Raster(values[..., None], axes, spacing=self.spacing, unit=self.unit, metadata=metadata, masked=mask)

    def make_multichannel_map(self, values: Array) -> Raster:
        """Like `make_scalar_map`, for (..., C) `values`. Channels are stored last, or before Y for ImageJ and OME."""
        scalar = self.make_scalar_map(values[..., 0])
        axes = scalar.axes.replace("YX", "CYX") if self.metadata.imagej or self.metadata.ome else scalar.axes + "C"
        return scalar._replace(values=values, axes=axes, metadata=scalar.metadata._replace(ome=None))


def _get_canonical_axis_order(names: str) -> list[int]:
    """Return the permutation that moves the spatial axes of `names` last: depth, rows, columns."""
    return sorted(range(len(names)), key=lambda axis: "IQZYX".find(names[axis]))


def _transpose_leading_axes(array: Array, order: list[int]) -> Array:
    return array.transpose(*order, *range(len(order), array.ndim))


def find_channel_axis(axes: str) -> int | None:
    return next((axes.index(name) for name in CHANNEL_AXES if name in axes), None)


def _remove_channel_axis(axes: str) -> str:
    """Drop the channel axis. A remaining C becomes E, so that it is not taken for the channel axis later."""
    index = find_channel_axis(axes)
    return axes if index is None else (axes[:index] + axes[index + 1 :]).replace("C", "E")


def from_stored_array(array: Array, axes: str, is_color: bool | None = None, has_alpha: bool = False) -> Raster:
    """Make a raster from `array` with the given `axes`. By default, three channels are color."""
    channel_axis = find_channel_axis(axes)
    values = array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)
    values = values.transpose(*_get_canonical_axis_order(_remove_channel_axis(axes)), -1)
    alpha = values[..., -1] if has_alpha else None
    values = values[..., :-1] if has_alpha else values
    return Raster(values, axes, values.shape[-1] == 3 if is_color is None else is_color, alpha)


def stack_rasters(frames: Sequence[Raster], axis: str) -> Raster:
    """Stack images of one size along a new `axis`, with the first one's metadata. Gray ones may be among color ones."""
    channels = max(frame.values.shape[-1] for frame in frames)
    values = np.stack([np.broadcast_to(frame.values, (*frame.shape, channels)) for frame in frames])
    first = frames[0]
    raster = Raster(values, f"{axis}YX" + "S" * (channels > 1), any(frame.is_color for frame in frames))
    raster = raster._replace(spacing=first.spacing, unit=first.unit, metadata=first.metadata)
    if any(frame.alpha is not None for frame in frames):
        opaque = np.full(first.shape, infer_white_level(first.values), values.dtype)
        alphas = [opaque if frame.alpha is None else frame.alpha for frame in frames]
        raster = raster._replace(alpha=np.stack(alphas), axes=f"{axis}YXS")
    if any(frame.masked is not None for frame in frames):
        raster = raster._replace(masked=np.stack([frame.find_nodata() for frame in frames]))
    indices = [frame.indices for frame in frames if frame.indices is not None]
    return raster._replace(indices=np.stack(indices), palette=first.palette) if len(indices) == len(frames) else raster


def make_raster(pixels: Array) -> Raster:
    """Make a raster from (H, W) or (H, W, C) `pixels`. The last of two or four channels is alpha."""
    return from_stored_array(pixels, "YXS"[: pixels.ndim], has_alpha=pixels.shape[2:] in ((2,), (4,)))


def validate_axes(axes: str, shape: Shape) -> str:
    """Return `axes` in upper case, with C for an A, which names channels whose last one is alpha."""
    axes = axes.upper().replace("A", "C")
    if len(axes) != len(shape) or len(set(axes)) < len(axes) or not {"Y", "X"} <= set(axes) <= set("TZCYX"):
        raise InputError(f"has the shape {shape}, so axes must be {len(shape)} of T, Z, C, Y and X, not {axes}")
    return axes


def rename_axes(file_axes: str, user_axes: str | None) -> str:
    """Apply `user_axes` to a format whose axis order is fixed, so that they can only rename one of `file_axes`."""
    requested = (user_axes or file_axes).upper()
    new = "".join(name for name in requested if name not in file_axes)
    old = "".join(name for name in file_axes if name not in requested)
    if len(new) != len(old) or len(requested) != len(file_axes) or set(new) - set("TZC") or set(old) & set("XY"):
        raise InputError(f"has the axes {file_axes}, so axes can only rename Z, T or C, and cannot be {user_axes}")
    return file_axes.translate(str.maketrans(old, new))


def infer_axes(shape: Shape, expected_shape: Shape | None = None) -> str:
    """Infer axis names from `shape`, preferring those that give `expected_shape` without the channel axis.

    An ambiguous `shape` is an error only if `expected_shape` is None. Pass () to accept every shape.
    """
    if len(shape) == 2 or shape == expected_shape:
        return "TZYX"[-len(shape) :]
    *leading, last = shape
    has_channels = last <= 4 or (last <= MAX_INFERRED_CHANNELS and 2 * last <= min(leading[-2:]))
    if has_channels or tuple(leading) == expected_shape:
        return "TZYXC"[-len(shape) :]
    is_slice_stack = len(shape) == 3 and shape[0] > 4 and 2 * shape[0] <= min(shape[1:])
    if not (is_slice_stack or shape[0] == 1 or expected_shape is not None):
        examples = "ZYX for slices, or YXC or CYX for channels" if len(shape) == 3 else "TZYX or ZCYX"
        raise InputError(t"has the ambiguous shape {shape}; give {Option('axes')}, such as {examples}")
    return "CTZYX"[-len(shape) :]


def from_array(array: Array, axes: str | None = None, expected_shape: Shape | None = None) -> Raster:
    """Validate `array`. Without `axes`, infer them, and whether the last of two or four channels is alpha."""
    if array.dtype.kind not in "buif" or not array.size or not 2 <= array.ndim <= 5:
        raise InputError(f"must be numbers with two to five axes, not {array.dtype} {array.shape}")
    if not axes:
        axes = infer_axes(array.shape, expected_shape)
        if axes[-1] == "C" and array.shape[-1] in (2, 4) and _is_alpha_channel(array[..., -1]):
            axes = axes.replace("C", "A")
        if expected_shape is None:
            record_inferred_axes(axes, array.shape)
    names = validate_axes(axes, array.shape)
    is_color = True if names[-1] == "C" and array.shape[-1] == 4 else None
    return from_stored_array(
        array, names, is_color, has_alpha="A" in axes.upper() and array.shape[names.index("C")] > 1
    )


def record_inferred_axes(axes: str, shape: Shape) -> None:
    """Record the `axes` of anything but a gray or RGB image, for which there is no other reading."""
    if shape[2:] not in ((), (1,), (3,)):
        alpha = ", and its last channel is opaque or clear in many pixels" if "A" in axes else ""
        record_assumption("axes", axes, f"the image has the shape {shape} and does not name its axes{alpha}")


def _is_alpha_channel(channel: Array) -> bool:
    """Return whether at least a quarter of the nonzero samples of `channel` are opaque."""
    sample = subsample(channel.reshape(-1), 10**6, axis=0)
    return bool(0 < np.count_nonzero(sample) <= 4 * np.count_nonzero(sample == infer_white_level(sample)))


def as_raster(name: str, values: ArrayLike, axes: str | None = None) -> Raster:
    """Convert the argument `name` of a Python function. The mask of a masked array becomes nodata."""
    try:
        raster = from_array(np.asarray(values), axes)
    except InputError as error:
        raise InputError(t"{name} {error}") from None
    if not np.any(mask := getattr(values, "mask", False)):
        return raster
    masked = from_stored_array(np.broadcast_to(mask, np.shape(values)), raster.axes).values
    return raster._replace(masked=masked[..., : raster.values.shape[-1]])
