"""The OME-XML metadata of an OME-TIFF."""

import uuid
from typing import Any
from xml.etree import ElementTree

from mrfcli.imaging.geometry import convert_spacing, convert_to_seconds
from mrfcli.imaging.raster import Raster

_OME_PIXEL_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}


def parse_ome_spacing(xml: str) -> tuple[dict[str, float], str]:
    """Return the spacing of each axis in the unit of X, and that unit."""
    pixels = next(ElementTree.fromstring(xml).iterfind(".//{*}Pixels"))
    keys = {axis: key for axis in "XYZ" if pixels.get(key := f"PhysicalSize{axis}")}
    sizes = {axis: (float(pixels.attrib[key]), pixels.get(f"{key}Unit", "um")) for axis, key in keys.items()}
    spacing, unit = convert_spacing(sizes)
    if time_step := pixels.get("TimeIncrement"):
        spacing["T"] = convert_to_seconds(float(time_step), pixels.get("TimeIncrementUnit", "s"))
    return spacing, unit


def describe_ome_image(raster: Raster) -> dict[str, Any]:
    """Return the metadata from which tifffile generates OME-XML. The UUID is fixed, so that the bytes are too."""
    metadata: dict[str, Any] = {"axes": raster.axes, "UUID": str(uuid.NIL)}
    for axis in raster.spacing.keys() & set("XYZ"):
        unit = {"um": "\u00b5m", "angstrom": "\u00c5", "inch": "in", "": "pixel"}.get(raster.unit, raster.unit)
        metadata |= {f"PhysicalSize{axis}": abs(raster.spacing[axis]), f"PhysicalSize{axis}Unit": unit}
    if raster.metadata.ome and raster.metadata.keeps_display_settings and "C" in raster.axes:
        names = [
            channel.get("Name", "") for channel in ElementTree.fromstring(raster.metadata.ome).iterfind(".//{*}Channel")
        ]
        metadata |= {"Channel": {"Name": names}} if len(names) == raster.values.shape[-1] else {}
    return dict(sorted(metadata.items())) | ({"TimeIncrement": raster.spacing["T"]} if "T" in raster.spacing else {})


def encode_ome_xml(raster: Raster, plane_count: int) -> bytes:
    """Adapt the input's XML to a self-contained output, which may have another dtype and a single channel."""
    assert raster.metadata.ome
    root = ElementTree.fromstring(raster.metadata.ome)
    pixels = next(root.iterfind(".//{*}Pixels"))
    namespace = pixels.tag.removesuffix("Pixels")
    samples = raster.values.shape[-1] + (raster.alpha is not None) if "S" in raster.axes or "C" in raster.axes else 1
    has_new_channels = "C" not in raster.axes and "E" not in raster.axes and samples != int(pixels.get("SizeC", 1))
    root.attrib.pop("UUID", None)
    pixels.attrib.pop("SignificantBits", None)
    pixels.set("Type", _OME_PIXEL_TYPES.get(raster.values.dtype.name, raster.values.dtype.name))
    pixels.set("BigEndian", "false")
    for child in list(pixels):
        tag = child.tag.removeprefix(namespace)
        if tag in ("TiffData", "BinData") or (has_new_channels and (tag == "Channel" or child.get("TheC", "0") != "0")):
            pixels.remove(child)
    if has_new_channels:
        pixels.set("SizeC", str(samples))
        pixels.insert(0, ElementTree.Element(f"{namespace}Channel", ID="Channel:0:0", SamplesPerPixel=str(samples)))
    tiff_data = ElementTree.Element(f"{namespace}TiffData", IFD="0", PlaneCount=str(plane_count))
    pixels.insert(len(pixels.findall("{*}Channel")), tiff_data)
    ElementTree.register_namespace("", namespace.strip("{}"))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + bytes(ElementTree.tostring(root, "us-ascii"))
