"""NRRD, MetaImage and DICOM through SimpleITK, from the `volumes` extra. It takes file names, not streams."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.formats.limits import RasterSource, check_real_dtype, compute_raster_size
from mrfcli.formats.streams import prefix_errors
from mrfcli.formats.volumes.dicom import FrameLayout, check_slice_positions, read_frame_layout
from mrfcli.formats.volumes.headers import METAIMAGE_SUFFIXES, NRRD_SUFFIXES, read_nrrd_fields
from mrfcli.formats.volumes.slicer import merge_layers
from mrfcli.imaging.geometry import LPS_TO_RAS, MILLIMETERS_PER_UNIT, Geometry, normalize_unit
from mrfcli.imaging.raster import Metadata, Raster, from_stored_array, rename_axes
from mrfcli.runtime import clock

IMAGE_IO_NAMES = dict.fromkeys(NRRD_SUFFIXES, "NrrdImageIO") | dict.fromkeys(METAIMAGE_SUFFIXES, "MetaImageIO")


def import_simpleitk(path: Path) -> Any:
    try:
        with clock.exclude_time():
            itk = import_module("SimpleITK")
    except ImportError:
        raise InputError(f"{path}: NRRD, MetaImage and DICOM need SimpleITK: pip install 'mrfcli[volumes]'") from None
    itk.ProcessObject.SetGlobalWarningDisplay(False)
    return itk


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        with prefix_errors(path):
            yield
    except InputError:
        raise
    except (RuntimeError, ValueError, LookupError, ImportError) as error:
        reason = str(error).strip().rpartition("\n")[2]  # ITK's earlier lines name its source file
        raise InputError(f"{path}: not a readable volume ({reason})") from None


@contextmanager
def open_itk_source(path: Path, axes: str | None) -> Iterator[RasterSource]:
    """Open a file, or a directory that holds one DICOM series."""
    itk = import_simpleitk(path)
    with _translate_errors(path):
        files = _list_dicom_slices(itk, path) if path.is_dir() else [str(path)]
        reader = _read_itk_header(itk, Path(files[0]))
        fields = read_nrrd_fields(path) if reader.GetImageIO() == "NrrdImageIO" else {}
        is_segmentation = "Segment0_ID" in fields or "Segment0_Layer" in fields
        lengths = dict(zip("XYZT", reader.GetSize(), strict=False))
        layout = None
        if reader.GetImageIO() == "GDCMImageIO" and lengths["Z"] > 1:
            if len(files) > 1:
                raise InputError(f"holds {len(files)} multi-frame DICOM files; give one of them")
            layout = read_frame_layout(Path(files[0]), lengths["Z"], np.array(reader.GetDirection()[2::3]))
            time_count, lengths["Z"] = layout.indices.shape
            if time_count > 1:
                lengths = {axis: length for axis, length in lengths.items() if axis != "Z" or length > 1}
                lengths["T"] = time_count
        elif len(files) > 1:
            lengths["Z"] = len(files)
        lengths = dict(reversed(lengths.items()))
        if (has_channels := reader.GetNumberOfComponents() > 1) and not is_segmentation:
            lengths["C"] = reader.GetNumberOfComponents()
        shape, stored_axes = tuple(lengths.values()), rename_axes("".join(lengths), axes)
        itemsize = itk.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()

        def decode() -> Raster:
            image = _read_dicom_series(itk, files) if len(files) > 1 else reader.Execute()
            array = itk.GetArrayFromImage(image)
            check_real_dtype(array)
            array = layout.arrange_frames(array) if layout else array
            array = merge_layers(array, fields) if is_segmentation and has_channels else array
            geometry = _read_geometry(image, fields, layout)
            geometry = geometry._replace(is_cropped=is_segmentation or path.name.lower().endswith(".seg.nrrd"))
            time_step = layout.time_step if layout else sum(image.GetSpacing()[3:4])
            spacing = geometry.spacing | ({"T": time_step} if time_step else {})
            raster = from_stored_array(array.reshape(shape), stored_axes, None if array.dtype == np.uint8 else False)
            return raster._replace(spacing=spacing, unit="mm", metadata=Metadata(geometry=geometry))

        yield RasterSource(compute_raster_size(shape, stored_axes, itemsize), decode, needs_tiff=True)


def _read_itk_header(itk: Any, path: Path) -> Any:
    reader = itk.ImageFileReader()
    reader.SetImageIO(IMAGE_IO_NAMES.get(path.suffix.lower(), "GDCMImageIO"))
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _list_dicom_slices(itk: Any, directory: Path) -> list[str]:
    series_ids = itk.ImageSeriesReader.GetGDCMSeriesIDs(str(directory))
    if not series_ids:
        raise InputError("is a directory with no DICOM slices and no numbered images")
    if len(series_ids) > 1:
        raise InputError(f"holds {len(series_ids)} DICOM series; put each in its own directory")
    return list(itk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory), series_ids[0]))


def _read_dicom_series(itk: Any, files: list[str]) -> Any:
    headers = [_read_itk_header(itk, Path(file)) for file in files]
    check_slice_positions(np.array([header.GetOrigin() for header in headers]))
    reader = itk.ImageSeriesReader()
    reader.SetFileNames(files)
    reader.SetForceOrthogonalDirection(False)  # gantry tilt shears the volume
    if len({header.GetPixelID() for header in headers}) > 1:  # each slice has its own rescale slope and intercept
        reader.SetOutputPixelType(itk.sitkFloat32)
    return reader.Execute()


def _read_geometry(image: Any, nrrd_fields: dict[str, str], layout: FrameLayout | None) -> Geometry:
    ndim = image.GetDimension()
    spatial = slice(min(ndim, 3))
    affine = np.eye(4)
    affine[spatial, spatial] = (np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing())[:3, :3]
    affine[spatial, 3] = image.GetOrigin()[:3]
    if layout and layout.positions is not None:
        affine[:3, 3] = layout.positions[0]
        if len(layout.positions) > 1:
            affine[:3, 2] = (layout.positions[-1] - layout.positions[0]) / (len(layout.positions) - 1)
    affine = LPS_TO_RAS @ affine
    unit_names = re.findall(r'"([^"]*)"', nrrd_fields.get("space units") or nrrd_fields.get("units", ""))
    units = list(filter(None, map(normalize_unit, unit_names)))
    if set(units) <= {"mm"}:
        return Geometry.from_affines(affine)
    scales = [[MILLIMETERS_PER_UNIT[unit]] for unit in (units * 3)[:3]] + [[1]]
    # ITK ignores the units, so the seeds that it saves on this scan have the unconverted affine.
    return Geometry.from_affines(affine * scales, affine)._replace(nrrd_unit=units[0])


def to_volume_array(raster: Raster) -> Array:
    """Return `raster` as (T, D, H, W, C). Volume formats have no bool, no float16 and no ImageJ calibration."""
    array = raster.as_volumes()
    imagej = raster.metadata.imagej or {}
    if raster.metadata.keeps_display_settings and imagej.get("cf") == 0:  # function 0 is a straight line
        intercept, slope = float(imagej.get("c0", 0)), float(imagej.get("c1", 1))
        is_signed = array.dtype == np.uint16 and (intercept, slope) == (-32768, 1)  # ImageJ's form of int16
        array = (array * np.float32(slope) + np.float32(intercept)).astype(np.int16 if is_signed else np.float32)
    return array.astype({"?": np.uint8, "e": np.float32}.get(array.dtype.char, array.dtype), copy=False)


def encode_itk_image(path: Path, raster: Raster) -> bytes:
    itk = import_simpleitk(path)
    array = to_volume_array(raster)
    has_channels = array.shape[-1] > 1
    geometry = raster.metadata.geometry
    unit = geometry.nrrd_unit if geometry and path.suffix.lower() in NRRD_SUFFIXES else "mm"
    affine = (LPS_TO_RAS @ raster.get_affine())[:3] / MILLIMETERS_PER_UNIT[unit]
    ndim = 3 if raster.is_stack or affine[2, [0, 1, 3]].any() else 2
    spacing = np.linalg.norm(affine[:ndim, :ndim], axis=0)
    array = array if ndim == 3 else array[:, 0]
    volumes = [itk.GetImageFromArray(volume if has_channels else volume[..., 0], has_channels) for volume in array]
    for volume in volumes:
        volume.SetSpacing(spacing.tolist())
        volume.SetOrigin(affine[:ndim, 3].tolist())
        volume.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
    image = itk.JoinSeries(volumes, 0, abs(raster.spacing.get("T", 1)) or 1) if len(volumes) > 1 else volumes[0]
    with tempfile.TemporaryDirectory() as directory, _translate_errors(path):
        temporary_file = Path(directory) / f"scan{path.suffix.lower()}"
        itk.WriteImage(image, str(temporary_file), True, 1)
        content = temporary_file.read_bytes()
    if unit == "mm":
        return content
    units = f' "{unit}"' * ndim + ' "s"' * (len(volumes) > 1)
    return content.replace(b"\nspace origin:", f"\nspace units:{units}\nspace origin:".encode(), 1)
