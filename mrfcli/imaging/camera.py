"""OpenCV's camera model: stereo rectification, and conversion from disparity to depth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.transform import Rotation

from mrfcli.arrays import Floats, Shape

UNDISTORTION_ITERATIONS = 20
MAX_FISHEYE_ANGLE = 1.4  # radians from the axis; a pinhole view cannot show much more


class Camera(NamedTuple):
    """The left camera of a rectified pair. All fields except `baseline` are in pixels."""

    focal_length: float
    focal_length_y: float
    center_x: float
    center_y: float
    baseline: float
    disparity_offset: float

    @classmethod
    def from_projections(cls, left: Floats, right: Floats) -> Camera:
        """Read two 3 x 4 projection matrices, whose entry [0, 3] is -focal length * the camera's x position."""
        baseline = (left[0, 3] - right[0, 3]) / left[0, 0]
        return cls(*map(float, (left[0, 0], left[1, 1], left[0, 2], left[1, 2], baseline, right[0, 2] - left[0, 2])))

    def compute_depth(self, disparity: Floats) -> Floats:
        """Return the depth in the unit of `baseline`, or inf for points at infinity or behind the camera."""
        parallax = disparity + np.float32(self.disparity_offset)
        depth = np.full_like(parallax, np.inf)
        np.divide(self.baseline * self.focal_length, parallax, out=depth, where=parallax > 0)
        return depth

    def back_project(self, depth: Floats, rows: Floats, columns: Floats) -> Floats:
        """Return (N, 3) points, with x to the right, y down and z forward."""
        x = (columns - self.center_x) / self.focal_length * depth
        y = (rows - self.center_y) / self.focal_length_y * depth
        return np.stack([x, y, depth], 1)


class Intrinsics(NamedTuple):
    """The mapping from a ray (x, y, 1) to a pixel. Coefficients have OpenCV's names."""

    matrix: Floats
    distortion: Floats  # a prefix of (k1, k2, p1, p2, k3 to k6, s1 to s4); for a fisheye lens, k1 to k4
    is_fisheye: bool = False

    def _compute_distortion(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the radial factor of each ray, and the tangential and thin-prism offsets of its x and y."""
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = [*self.distortion.tolist(), *[0] * 12][:12]
        r2 = x * x + y * y
        if self.is_fisheye:
            radius = np.sqrt(r2) + 1e-12
            angle = np.arctan(radius)
            a2 = angle * angle
            return angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (p1 + a2 * p2)))) / radius, 0 * x, 0 * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        x_offset = 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
        y_offset = 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)
        return radial, x_offset, y_offset

    def project_rays(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the rows and columns of the rays (`x`, `y`, 1)."""
        radial, x_offset, y_offset = self._compute_distortion(x, y)
        (fx, _, cx), (_, fy, cy), _ = self.matrix.tolist()
        return fy * (y * radial + y_offset) + cy, fx * (x * radial + x_offset) + cx

    def unproject_pixels(self, rows: Floats, columns: Floats, iterations: int = UNDISTORTION_ITERATIONS) -> Floats:
        """Return (3, N) rays: the approximate inverse of `project_rays`, by fixed-point iteration."""
        (fx, _, cx), (_, fy, cy), _ = self.matrix.tolist()
        x, y = distorted_x, distorted_y = (columns - cx) / fx, (rows - cy) / fy
        if self.is_fisheye:  # iterate on the angle, since the radius diverges
            radius = np.hypot(x, y) + 1e-12
            angle = radius.clip(0, MAX_FISHEYE_ANGLE)
            for _ in range(iterations):
                polynomial = np.polyval([*self.distortion[3::-1], 1], angle * angle)
                angle = (radius / polynomial.clip(0.1)).clip(0, MAX_FISHEYE_ANGLE)
            return np.stack([x * np.tan(angle) / radius, y * np.tan(angle) / radius, np.ones_like(x)])
        for _ in range(iterations):
            radial, x_offset, y_offset = self._compute_distortion(x, y)
            radial = np.where(radial > 0.1, radial, 1)  # the polynomial is invalid far outside the image
            x, y = (distorted_x - x_offset) / radial, (distorted_y - y_offset) / radial
        return np.stack([x, y, np.ones_like(x)])


@dataclass(frozen=True, eq=False)  # hashed by identity, as the key of its cached map
class Rectifier:
    """The rectification of one view: OpenCV's R1 and P1, or R2 and P2."""

    intrinsics: Intrinsics
    rotation: Floats
    projection: Floats

    @property
    def is_identity(self) -> bool:
        is_pinhole = not (self.intrinsics.distortion.any() or self.intrinsics.is_fisheye)
        return is_pinhole and np.allclose(self.projection[:, :3] @ self.rotation, self.intrinsics.matrix, 0, 1e-4)

    def compute_source_coordinates(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Map `rows` and `columns` of the rectified view to those of the unrectified view."""
        to_rays = np.linalg.inv(self.projection[:, :3] @ self.rotation).tolist()
        x, y, z = (per_column * columns + (per_row * rows + constant) for per_column, per_row, constant in to_rays)
        with np.errstate(all="ignore"):
            z = np.where(z > 0, z, np.nan)
            return self.intrinsics.project_rays(x / z, y / z)

    def compute_rectified_coordinates(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Invert `compute_source_coordinates`."""
        x, y, z = self.projection[:, :3] @ self.rotation @ self.intrinsics.unproject_pixels(rows, columns)
        return y / z, x / z


def compute_rectifiers(
    cameras: tuple[Intrinsics, Intrinsics], rotation: Floats, translation: Floats, shape: Shape
) -> list[Rectifier]:
    """Apply Bouguet's method, as OpenCV's stereoRectify does, given p_right = `rotation` p_left + `translation`.

    Each camera rotates halfway toward the other, and then both rotate until the baseline is parallel to their rows.
    """
    half = Rotation.from_rotvec(Rotation.from_matrix(rotation).as_rotvec() / 2)
    alignment = Rotation.align_vectors([-1, 0, 0], half.inv().apply(translation))[0]
    rotations = (alignment * half).as_matrix(), (alignment * half.inv()).as_matrix()
    focal_length = (cameras[0].matrix[1, 1] + cameras[1].matrix[1, 1]) / 2
    last_row, last_column = shape[0] - 1.0, shape[1] - 1.0
    points = np.array([0, 0, last_row, last_row]), np.array([0, last_column, 0, last_column])
    if cameras[0].is_fisheye or cameras[1].is_fisheye:  # the corners may lie outside the image circle
        points = np.array([last_row / 2]), np.array([last_column / 2])
    rays = np.hstack([rotations[view] @ cameras[view].unproject_pixels(*points, iterations=5) for view in (0, 1)])
    center_x, center_y = np.array([last_column, last_row]) / 2 - focal_length * (rays[:2] / rays[2]).mean(1)
    left = np.array([[focal_length, 0, center_x, 0], [0, focal_length, center_y, 0], [0, 0, 1, 0]])
    right = left.copy()
    right[0, 3] = -focal_length * np.linalg.norm(translation)
    return [Rectifier(*view) for view in zip(cameras, rotations, (left, right), strict=True)]
