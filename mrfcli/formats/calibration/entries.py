"""The key-value entries of calibration files in text, YAML or XML syntax, and their conversion to matrices."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
lazy from scipy.spatial.transform import Rotation

from mrfcli.arrays import Floats, Shape
from mrfcli.errors import InputError, Text
from mrfcli.formats.yaml_file import parse_yaml_value
from mrfcli.imaging.camera import Intrinsics

SIZE_NAMES = ("imageSize", "resolution", "img_size", "frameSize")  # of an entry that holds the width and the height
MAX_PRINCIPAL_POINT_OFFSET = 0.13  # from the center, as a fraction of the size; more suggests another image size

KeyNames = Sequence[str]  # alternative spellings of one key


class CalibrationFile(NamedTuple):
    path: Path
    text: str


class CalibrationEntry(NamedTuple):
    name: str  # as spelled in the file
    location: str  # the file, and the line if that is known
    text: str


class CalibrationEntries:
    """The entries of one or more files. Names match regardless of case and underscores.

    Each `parse_` method reads the first of `names` that exists. It does not raise: it appends to `errors` and returns
    NaN for unreadable values, so that one message can list every error.
    """

    def __init__(self, files: Sequence[CalibrationFile], errors: list[Text]) -> None:
        self.source = " and ".join(str(file.path) for file in files)
        self.errors = errors
        self._entries: dict[str, CalibrationEntry] = {}
        for path, text in files:
            for entry in _parse_entries(path, text, errors):
                first = self._entries.setdefault(_normalize_name(entry.name), entry)
                is_same_file = first.location.startswith(f"{path}:")
                if first is not entry and (is_same_file or first.text.split() != entry.text.split()):
                    errors.append(f"{entry.location}: the key {entry.name} appears twice")

    def find_entry(self, *names: str) -> CalibrationEntry | None:
        return next((self._entries[key] for key in map(_normalize_name, names) if key in self._entries), None)

    def add_error(self, names: KeyNames, message: str) -> None:
        if entry := self.find_entry(*names):
            self.errors.append(f"{entry.location}: {entry.name} {message}")

    def parse_numbers(self, names: KeyNames, allowed_counts: Sequence[int], description: str) -> Floats:
        if (entry := self.find_entry(*names)) is None:
            self.errors.append(f"{self.source}: has no {names[0]}")
            return np.full(allowed_counts[0], np.nan)
        try:
            numbers = [float(word) for word in re.findall(r"[^\s\[\];,']+", entry.text)]
        except ValueError:
            numbers = []
        if len(numbers) in allowed_counts and all(map(math.isfinite, numbers)):
            return np.array(numbers)
        self.add_error(names, f"must be {description}, not {' '.join(entry.text.split())[:60]!r}")
        return np.full(allowed_counts[0], np.nan)

    def parse_number(self, *names: str) -> float:
        return float(self.parse_numbers(names, [1], "a number")[0])

    def parse_camera_matrix(self, names: KeyNames, columns: int, image_shape: Shape | None = None) -> Floats:
        """Parse a 3 x `columns` matrix. If no size is stated, check the principal point against `image_shape`."""
        matrix = self.parse_numbers(names, [3 * columns], f"a 3 x {columns} matrix").reshape(3, columns)
        has_size = self.find_entry("image_width", "width", "S_rect_00", "S_rect_02", "S_00", "S_02", *SIZE_NAMES)
        offsets = abs(matrix[1::-1, 2] / image_shape - 0.5) if image_shape and not has_size else np.zeros(2)
        if not matrix.any():
            self.add_error(names, "is all zeros, so the camera was never calibrated")
        elif matrix[0, 0] <= 0 or matrix[1, 1] <= 0:
            self.add_error(names, "must have a focal length above 0")
        elif abs(matrix[2, :3] - (0, 0, 1)).max() > 1e-6:
            self.add_error(names, "must have 0, 0, 1 as its last row")
        elif image_shape and (offsets > MAX_PRINCIPAL_POINT_OFFSET).any():
            reason = f"has its principal point at ({matrix[0, 2]:.0f}, {matrix[1, 2]:.0f})"
            size = f"{image_shape[1]} x {image_shape[0]}"
            remedy = "if it is, add image_width and image_height"
            self.add_error(names, f"{reason}, so it is not for images of {size}; {remedy}")
        return matrix

    def parse_choice(self, name: str, choices: Sequence[str]) -> str:
        """Parse one of `choices`, of which the first is the default."""
        choice = entry.text.strip() if (entry := self.find_entry(name)) else choices[0]
        if choice not in choices:
            self.add_error([name], f"is {choice}, but must be {' or '.join(choices)}")
        return choice

    def parse_distortion(self, names: KeyNames) -> Floats:
        distortion = self.parse_numbers(names, [5, 4, 8, 12, 14], "4, 5, 8, 12 or 14 numbers")
        if distortion[12:].any():
            self.add_error(names, "describes a tilted sensor, which is not supported")
        return distortion

    def parse_intrinsics(self, matrix_names: KeyNames, distortion_names: KeyNames, shape: Shape) -> Intrinsics:
        return Intrinsics(self.parse_camera_matrix(matrix_names, 3, shape), self.parse_distortion(distortion_names))

    def parse_rotation(self, *names: str) -> Floats:
        numbers = self.parse_numbers(names, [9, 3], "a 3 x 3 matrix or a rotation vector")
        if len(numbers) == 3:
            return np.asarray(Rotation.from_rotvec(numbers).as_matrix())
        self.check_rotation(names, numbers.reshape(3, 3))
        return numbers.reshape(3, 3)

    def check_rotation(self, names: KeyNames, matrix: Floats) -> None:
        if abs(matrix @ matrix.T - np.eye(3)).max() > 0.01 or np.cross(matrix[0], matrix[1]) @ matrix[2] < 0:
            self.add_error(names, "is not a rotation")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name).lower()


def _parse_entries(path: Path, text: str, errors: list[Text]) -> Iterator[CalibrationEntry]:
    """Yield the top-level entries, and those of Kalibr's sections under names like `cam0.intrinsics`."""
    if re.match(r"(\s*//.*)*\s*\{", text):  # OpenCV's JSON may have comments
        text = re.sub(r'(?s)("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', lambda match: match[1] or "", text)
    if text.lstrip().startswith("<"):
        for element in _parse_xml(path, text):
            yield CalibrationEntry(element.tag, str(path), element.findtext("data") or element.text or "")
    elif re.search(r"(?m)^%YAML|^\s+(data|rows|intrinsics) ?:|\A\s*\{|^[\w ]+: *[\[{]", text):
        # OpenCV's YAML is standard except for its first line and its tags.
        document = parse_yaml_value(re.sub(r"(?m)^%YAML.*|!!opencv-[\w-]+|^#.*", "", text), str(path))
        for name, value in document.items() if isinstance(document, dict) else ():
            yield CalibrationEntry(name, str(path), str(value.get("data", "") if isinstance(value, dict) else value))
            if isinstance(value, dict) and "data" not in value:
                yield from (CalibrationEntry(f"{name}.{key}", str(path), str(item)) for key, item in value.items())
    else:  # Middlebury's `key=value` or KITTI's `key: value`
        for line_number, line in enumerate(text.split("\n"), 1):
            if match := re.fullmatch(r"([^=:]+)[=:](.*)", line := line.partition("#")[0].strip()):
                yield CalibrationEntry(match[1].strip(), f"{path}:{line_number}", match[2])
            elif line:
                errors.append(f"{path}:{line_number}: expected key=value or key: value")


def _parse_xml(path: Path, text: str) -> ElementTree.Element:
    if "<!DOCTYPE" in text:
        raise InputError(f"{path}: has a DOCTYPE, which OpenCV's XML does not allow")
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: is not readable XML: {error}") from None
