"""Read OME-Zarr 0.4 and 0.5 and plain Zarr arrays, and write OME-Zarr 0.5. Stores are local directories."""

from functools import partial
from pathlib import Path
from typing import Any

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.errors import InputError
from mrfcli.formats.limits import RasterSource, compute_raster_size
from mrfcli.formats.stores.chunks import open_chunked_windows
from mrfcli.imaging.geometry import convert_spacing, convert_to_seconds
from mrfcli.imaging.raster import Metadata, Raster, from_stored_array, infer_axes, record_inferred_axes, validate_axes
from mrfcli.imaging.windows import WindowedRaster, count_pyramid_levels, is_averaged, make_pyramid
from mrfcli.runtime import clock
from mrfcli.runtime.tiling import Region

with clock.exclude_time():
    import zarr
    from zarr.codecs import ZstdCodec
    from zarr.storage import LocalStore

CHUNK_SHAPES = {2: (512, 512), 3: (32, 128, 128)}
_AXIS_TYPES = {"T": "time", "C": "channel"}
_UNIT_NAMES = {"nm": "nanometer", "um": "micrometer", "mm": "millimeter", "cm": "centimeter", "m": "meter"}
_UNIT_NAMES |= {"km": "kilometer", "pm": "picometer", "angstrom": "angstrom", "inch": "inch"}


def _get_ome_attributes(node: Any) -> Any:
    return node.attrs.get("ome", node.attrs)  # 0.4 has no "ome" key


def is_ome_zarr(path: Path) -> bool:
    try:
        return "multiscales" in _get_ome_attributes(zarr.open_group(LocalStore(path, read_only=True), mode="r"))
    except OSError, ValueError, TypeError:
        return False


def open_zarr_source(path: Path, axes: str | None, expected_shape: Shape | None) -> RasterSource:
    """Open the full resolution of an image."""
    array: Any = zarr.open(LocalStore(path, read_only=True), mode="r")
    ome, file_axes, scales, origin = _get_ome_attributes(array), [], [], []
    if isinstance(array, zarr.Group):
        if "multiscales" not in ome:
            raise InputError("is a Zarr group with no multiscales; give the directory of one image or array in it")
        multiscale = ome["multiscales"][0]
        dataset, file_axes = multiscale["datasets"][0], multiscale["axes"]
        array = array[dataset["path"]]
        scales, origin = [1.0] * array.ndim, [0.0] * array.ndim
        for step in (*dataset["coordinateTransformations"], *multiscale.get("coordinateTransformations", ())):
            for axis in range(array.ndim):
                factor = step["scale"][axis] if "scale" in step else 1
                scales[axis] *= factor
                origin[axis] = origin[axis] * factor + (step["translation"][axis] if "translation" in step else 0)
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 5:
        raise InputError(f"must be numbers with two to five axes, not {array.dtype} {array.shape}")
    by_type = {kind: name for name, kind in _AXIS_TYPES.items()}
    axes = axes or "".join(by_type.get(axis.get("type"), axis["name"]) for axis in file_axes)
    if not axes and (axes := infer_axes(array.shape, expected_shape)) and expected_shape is None:
        record_inferred_axes(axes, array.shape)
    names = validate_axes(axes, array.shape)
    steps = {name: (scale, axis.get("unit", "")) for name, scale, axis in zip(names, scales, file_axes, strict=False)}
    spacing, unit = convert_spacing({name: steps[name] for name in "XYZ" if name in steps})
    spacing |= {"T": convert_to_seconds(*steps["T"])} if "T" in steps else {}
    offsets = {name: start / step for name, start, step in zip(names, origin, scales, strict=False) if start and step}
    metadata = Metadata(origin=offsets or None, omero=ome.get("omero"))

    def interpret_array(values: Array) -> Raster:
        is_color = None if names.endswith("C") or values.dtype.name == "uint8" else False
        raster = from_stored_array(values, names, is_color, has_alpha="A" in axes.upper())
        return raster._replace(spacing=spacing, unit=unit, metadata=metadata)

    size = compute_raster_size(array.shape, names, array.dtype.itemsize)

    def open_windows() -> WindowedRaster:
        return open_chunked_windows(array, path / array.path, names, interpret_array)

    return RasterSource(size, lambda: open_windows().read_all(), True, open_windows)


class ZarrPyramid:
    """The levels of an output with the shape and dtype of `header`, as the arrays 0, 1, ... in the directory `path`."""

    def __init__(self, path: Path, header: Raster) -> None:
        self.path, self.header = path, header.with_ome_axes()
        self.level_count = count_pyramid_levels(header.shape)

    def __getstate__(self) -> object:  # pickle would expand the header's broadcast arrays
        corner = (slice(1),) * len(self.header.shape)
        return self.path, self.header.shape, self.header.map_arrays(lambda array: array[corner])

    def __setstate__(self, state: Any) -> None:
        path, shape, pixel = state
        ZarrPyramid.__init__(self, path, pixel.broadcast_to(shape))

    def get_shape(self, level: int) -> Shape:
        *leading, height, width = self.header.shape
        return *leading, -(-height >> level), -(-width >> level)

    def create_arrays(self, chunk_shape: Shape) -> None:
        """Create the levels that do not exist. `chunk_shape` is that of the spatial axes."""
        for level in range(self.level_count):
            shape = self.get_shape(level)
            chunks = tuple(map(min, shape, (1,) * (len(shape) - len(chunk_shape)) + chunk_shape, strict=True))
            if not (self.path / str(level) / "zarr.json").exists():
                zarr.create_array(
                    LocalStore(self.path / str(level)),
                    shape=self._get_stored_shape(shape),
                    chunks=self._get_stored_shape(chunks),
                    dtype=self.header.values.dtype,
                    compressors=ZstdCodec(level=1, checksum=True),
                    dimension_names=list(self.header.axes.lower()),
                    overwrite=True,
                )

    def _get_stored_shape(self, shape: Shape) -> Shape:
        return tuple(part.stop for part in self.header.to_stored_region(make_full_region(shape)))

    def open_array(self, level: int) -> Any:
        return zarr.open_array(LocalStore(self.path / str(level)), mode="r+")

    def write_window(self, level: int, region: Region, window: Raster) -> None:
        array = window._replace(axes=self.header.axes).to_stored_array()
        self.open_array(level)[self.header.to_stored_region(region)] = array

    def open_level(self, level: int, header: Raster) -> WindowedRaster:
        """The windows get the axes and the metadata of `header`."""
        interpret_array = partial(from_stored_array, axes=self.header.axes, has_alpha=header.alpha is not None)
        windows = open_chunked_windows(
            self.open_array(level), self.path / str(level), self.header.axes, interpret_array
        )
        return windows.map_rasters(lambda raster: header._replace(values=raster.values, alpha=raster.alpha))

    def write_metadata(self, header: Raster) -> None:
        """Make the directory an OME-Zarr image. Call it last, since that marks the store as complete."""
        names = self.header.axes
        sizes = dict(zip("XYZ", header.voxel_size[::-1], strict=False))
        sizes = {name: sizes.get(name) or header.spacing.get(name, 1.0) for name in names}
        units = dict.fromkeys("XYZ", _UNIT_NAMES.get(header.unit)) | {"T": "second" if "T" in header.spacing else None}
        axes = [
            {"name": name.lower(), "type": _AXIS_TYPES.get(name, "space"), "unit": units.get(name)} for name in names
        ]
        datasets = []
        for level in range(self.level_count):
            factors = [2**level if name in "YX" else 1 for name in names]
            scale, translation = [], []
            for name, factor in zip(names, factors, strict=True):
                offset = (header.metadata.origin or {}).get(name, 0) + (factor - 1) / 2 * is_averaged(header)
                scale.append(float(sizes[name] * factor))
                translation.append(sizes[name] * offset)
            steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        axes = [{key: value for key, value in axis.items() if value} for axis in axes]
        ome: dict[str, Any] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
        ome |= {"omero": header.metadata.omero} if header.metadata.omero else {}
        zarr.open_group(LocalStore(self.path), mode="a").update_attributes({"ome": ome})


def write_ome_zarr(path: Path, raster: Raster) -> None:
    pyramid = ZarrPyramid(path, raster)
    pyramid.create_arrays(CHUNK_SHAPES[raster.spatial_ndim])
    for level, image in enumerate(make_pyramid(raster)):
        pyramid.write_window(level, make_full_region(image.shape), image)
    pyramid.write_metadata(raster)
