"""Read and write NIfTI. An output keeps its input's header, so that the two overlay in any viewer."""

import gzip
import io
import logging
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError
from mrfcli.formats.limits import RasterSource, check_real_dtype, compute_raster_size
from mrfcli.formats.volumes.itk import to_volume_array
from mrfcli.imaging.geometry import MILLIMETERS_PER_UNIT, Geometry, convert_to_seconds, normalize_unit
from mrfcli.imaging.raster import Metadata, Raster, from_stored_array, rename_axes
from mrfcli.runtime import clock

with clock.exclude_time():
    import nibabel

IMAGE_CLASSES: tuple[Any, ...] = (nibabel.Nifti1Image, nibabel.Nifti2Image)
MAX_HEADER_BYTES = 540
MAX_NIFTI1_AXIS_LENGTH = 32767
RGB_DTYPE = np.dtype([(name, np.uint8) for name in "RGB"])

logging.getLogger("nibabel.global").handlers[:] = [logging.NullHandler()]  # nibabel raises on real errors


def open_nifti_source(stream: BinaryIO, axes: str | None) -> RasterSource:
    is_compressed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    source = gzip.open(stream) if is_compressed else stream  # noqa: SIM115 (the caller closes the file)
    header = source.read(MAX_HEADER_BYTES)
    image_class = next((cls for cls in IMAGE_CLASSES if cls.header_class.may_contain_header(header)), None)
    if image_class is None:
        raise InputError("is not a NIfTI file")
    image = image_class.from_file_map(image_class.make_file_map({"image": source}), mmap=False)
    shape, axes = _get_layout(image, axes)
    is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
    size = compute_raster_size(shape, axes, max(image.get_data_dtype().itemsize, 4 if is_scaled else 1))
    return RasterSource(size, lambda: _decode_nifti(image, shape, axes, is_scaled), needs_tiff=True)


def _get_layout(image: Any, axes: str | None) -> tuple[Shape, str]:
    """Return the shape and the axes, without a time or channel axis of length 1."""
    if np.prod(image.shape[5:]) > 1:
        raise InputError(f"has the shape {image.shape}; the limit is five axes")
    lengths = {axis: length for axis, length in zip("XYZTC", image.shape, strict=False) if axis in "XYZ" or length > 1}
    if field_names := image.get_data_dtype().names:
        lengths["S"] = len(field_names)
    return tuple(lengths.values()), rename_axes("".join(lengths), axes)


def _decode_nifti(image: Any, shape: Shape, axes: str, is_scaled: bool) -> Raster:
    array = np.asarray(image.dataobj.get_unscaled())
    array = structured_to_unstructured(array) if array.dtype.names else array
    check_real_dtype(array)
    array = array.astype(array.dtype.newbyteorder("="), copy=False).reshape(shape)
    header = image.header.copy()
    if is_scaled:
        array = array.astype(np.result_type(array, np.float32), copy=False)
        array *= image.dataobj.slope
        array += image.dataobj.inter
        header.set_slope_inter(image.dataobj.slope, image.dataobj.inter)
        if header.get_data_dtype().kind != "f":
            _restore_integers(array, abs(image.dataobj.slope))
    geometry = _read_geometry(header)
    raster = from_stored_array(array, axes, is_color="S" in axes, has_alpha="S" in axes and shape[-1] == 4)
    spacing = geometry.spacing
    if "T" in axes and len(image.shape) > 3:
        spacing["T"] = convert_to_seconds(float(header["pixdim"][4]), _get_unit_name(header["xyzt_units"] & 0x38))
    return raster._replace(spacing=spacing, unit="mm", metadata=Metadata(geometry=geometry))


def _restore_integers(array: Array, step: float) -> None:
    """Round `array` in place if it is integers to within the quantization `step`, as labels that nibabel scaled are."""
    planes = np.moveaxis(array, -1, 0)
    if step < 0.5 and all(
        abs(plane - np.rint(plane)).max() <= 0.6 * step + 1e-6 * abs(plane).max() for plane in planes
    ):
        np.rint(array, out=array)


def _get_unit_name(code: int) -> str:
    return str(nibabel.nifti1.unit_codes.label.get(code))


def _read_geometry(header: Any) -> Geometry:
    unit = normalize_unit(_get_unit_name(header["xyzt_units"] % 8)) or "mm"
    row_scales = [[MILLIMETERS_PER_UNIT[unit]]] * 3 + [[1]]
    affines = [affine for affine, code in (header.get_sform(True), header.get_qform(True)) if code]
    has_position = bool(affines)
    affines = [affine * row_scales for affine in affines or [header.get_base_affine()]]
    if not (np.isfinite(affines[0]).all() and np.linalg.det(affines[0])):
        raise InputError("the affine in its header is singular or not finite")
    return Geometry.from_affines(*affines)._replace(nifti_header=header.binaryblock, has_position=has_position)


def encode_nifti(raster: Raster, is_compressed: bool) -> bytes:
    array = to_volume_array(raster).transpose(3, 2, 1, 0, 4)  # (X, Y, Z, T, C)
    if raster.is_color and array.shape[-1] == 3 and array.dtype == np.uint8:
        array = unstructured_to_structured(np.ascontiguousarray(array), RGB_DTYPE)
    while array.ndim > 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if (geometry := raster.metadata.geometry) and geometry.nifti_header:
        image = _make_image_with_header(array, geometry.nifti_header, raster.metadata.keeps_display_settings)
    else:
        image_class = IMAGE_CLASSES[0 if max(array.shape) <= MAX_NIFTI1_AXIS_LENGTH else 1]
        image = image_class(array, raster.get_affine(), dtype=array.dtype)
        image.header.set_xyzt_units("mm" if raster.unit else None, "sec" if "T" in raster.spacing else None)
        image.set_qform(image.affine, "scanner" if geometry else "aligned")
        image.set_sform(raster.get_affine(), "scanner" if geometry else "aligned")
        image.header["pixdim"][4] = raster.spacing.get("T", 1)
    image.to_stream(buffer := io.BytesIO())
    return gzip.compress(buffer.getbuffer(), 1, mtime=0) if is_compressed else buffer.getvalue()


def _make_image_with_header(array: Array, header_bytes: bytes, is_intensity: bool) -> Any:
    """Wrap `array` in the input's header. With `is_intensity`, also restore the input's dtype, slope and intercept."""
    image_class = next(cls for cls in IMAGE_CLASSES if len(header_bytes) == cls.header_class.sizeof_hdr)
    header = image_class.header_class(header_bytes)
    slope, intercept = header.get_slope_inter() if is_intensity else (None, None)
    if slope:
        stored_dtype = header.get_data_dtype()
        array = (array - intercept) / slope
        array = (array if stored_dtype.kind == "f" else np.rint(array)).astype(stored_dtype)
    if np.prod(shape := header.get_data_shape()) == array.size and (is_intensity or len(shape) < 3):
        array = array.reshape(shape)
    if not is_intensity:  # the input's display range and intent do not apply to labels
        header["cal_min"] = header["cal_max"] = 0
        header.set_intent("none")
    image = image_class(array, None, header, dtype=array.dtype)
    image.header.set_slope_inter(slope or 1, intercept or 0)
    return image
