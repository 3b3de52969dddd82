"""The position of a scan in world coordinates, and the comparison of two scans' positions."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Shape

_SI_EXPONENTS = {"da": 1, "h": 2, "d": -1, "c": -2} | dict(
    zip([*"yzafpnum", "", *"kMGTPEZY"], range(-24, 25, 3), strict=True)
)
MILLIMETERS_PER_UNIT = {f"{prefix}m": float(f"1e{exponent + 3}") for prefix, exponent in _SI_EXPONENTS.items()}
MILLIMETERS_PER_UNIT |= {"angstrom": 1e-7, "thou": 0.0254, "pt": 25.4 / 72, "li": 25.4 / 12, "inch": 25.4, "ft": 304.8}
MILLIMETERS_PER_UNIT |= {
    "yd": 914.4,
    "mi": 1609344,
    "ua": 1.495978707e14,
    "ly": 9.4607304725808e18,
    "pc": 3.08567758e19,
}
SECONDS_PER_UNIT = {f"{prefix}s": 10.0**exponent for prefix, exponent in _SI_EXPONENTS.items()}
SECONDS_PER_UNIT |= {"min": 60, "h": 3600, "d": 86400}
_UNIT_SPELLINGS = {  # a regular expression for each symbol or prefix
    "um": "microns?$", "u": r"micro|[\u00b5\u03bc]|\\u00b5", "n": "nano", "p": "pico", "c": "centi", "k": "kilo",
    "m": "milli|met(er|re)s?$", "angstrom": r"^([\u00c5\u212b]|\\u00c5|\\u212b|angstroms?)$", "inch": "^in(ch(es)?)?$",
    "s": "sec(onds?)?$", "min": "^minutes?$", "h": "^(hours?|hr)$",
}  # fmt: skip
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # ITK's world coordinates to NIfTI's; it is its own inverse
POSITION_TOLERANCE = 0.05  # in voxels; headers are written with few digits

Affine = tuple[tuple[float, ...], ...]  # from a voxel's (x, y, z, 1) to millimeters right, anterior and superior


class Geometry(NamedTuple):
    affines: tuple[Affine, ...]  # a NIfTI file may have an sform and a qform; programs differ in which they use
    nifti_header: bytes | None = None
    has_position: bool = True  # False if the file states only the voxel size
    is_cropped: bool = False  # whether every voxel outside the file's extent is 0
    nrrd_unit: str = "mm"  # of the numbers in an NRRD header

    @classmethod
    def from_affines(cls, *affines: Floats) -> Geometry:
        return cls(tuple(tuple(map(tuple, affine.tolist())) for affine in affines))

    @property
    def affine(self) -> Floats:
        return np.array(self.affines[0])

    @property
    def spacing(self) -> dict[str, float]:
        return dict(zip("XYZ", _compute_voxel_size(self.affine).tolist(), strict=True))

    @property
    def shear_factor(self) -> float:
        """A voxel's volume divided by the product of its edge lengths: 1, or the cosine of a gantry tilt."""
        return round(abs(float(np.linalg.det(self.affine[:3, :3] / _compute_voxel_size(self.affine)))), 8)


def normalize_unit(name: str, units: dict[str, float] = MILLIMETERS_PER_UNIT) -> str:
    """Return the key of `units` that `name` denotes, or "" if there is none."""
    for symbol, pattern in _UNIT_SPELLINGS.items():
        name = re.sub(pattern, symbol, name.strip(), flags=re.IGNORECASE)
    return next((unit for unit in (name, name.lower()) if unit in units), "")


def convert_to_seconds(duration: float, unit: str) -> float:
    return duration * SECONDS_PER_UNIT.get(normalize_unit(unit, SECONDS_PER_UNIT), 1)


def convert_spacing(sizes: dict[str, tuple[float, str]]) -> tuple[dict[str, float], str]:
    """Convert the (size, unit name) of each axis to the first one's unit. Return the sizes and that unit."""
    units = [normalize_unit(name) for _, name in sizes.values()]
    scales = [MILLIMETERS_PER_UNIT[unit] / MILLIMETERS_PER_UNIT[units[0]] if unit and units[0] else 1 for unit in units]
    return {axis: sizes[axis][0] * scale for axis, scale in zip(sizes, scales, strict=True)}, "".join(units[:1])


def _compute_voxel_size(affine: Floats) -> Floats:
    return np.asarray(np.linalg.norm(affine[:3, :3], axis=0))


def describe_geometry_mismatch(actual: Geometry, expected: Geometry, shape: Shape) -> str | None:
    """Describe how `actual` differs from `expected` for a (Z, Y, X) `shape`, or return None if the voxels coincide."""
    corners = np.array([(*corner[::-1], 1) for corner in product(*((0, length) for length in shape))]).T
    tolerance = POSITION_TOLERANCE * _compute_voxel_size(expected.affine).min()
    if any(abs(np.subtract(*pair) @ corners).max() <= tolerance for pair in product(actual.affines, expected.affines)):
        return None
    affines = actual.affine, expected.affine
    sizes = [_compute_voxel_size(affine) for affine in affines]
    if (abs(sizes[0] - sizes[1]) * shape[::-1]).max() > tolerance:
        return "its voxels are {} mm, not {}".format(*(format_numbers(size, " x ") for size in sizes))
    if not (actual.has_position and expected.has_position):
        return None
    directions = [affine[:3, :3] / size for affine, size in zip(affines, sizes, strict=True)]
    orientations = [_get_orientation_code(direction) for direction in directions]
    if orientations[0] != orientations[1]:
        return "its axes point to {}, not {}".format(*orientations)
    if abs((affines[0] - affines[1])[:, :3] @ corners[:3]).max() > tolerance:
        cosine = (directions[0] * directions[1]).sum(0).min()
        return f"its axes are rotated by {np.degrees(np.arccos(min(cosine, 1))):.2g} degrees"
    return "its origin is at ({}) mm, not ({})".format(*(format_numbers(affine[:3, 3], ", ") for affine in affines))


def format_numbers(numbers: Floats | tuple[float, ...], separator: str) -> str:
    return separator.join(f"{number + 0:.5g}" for number in numbers)  # adding 0 turns -0.0 into 0.0


def _get_orientation_code(directions: Floats) -> str:
    """Return the anatomical direction nearest to each column of `directions`, such as RAS."""
    world_axes = abs(directions).argmax(0)
    return "".join(("RAS" if directions[world, axis] > 0 else "LPI")[world] for axis, world in enumerate(world_axes))
