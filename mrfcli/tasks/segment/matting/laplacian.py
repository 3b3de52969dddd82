"""The matting Laplacian (Levin, Lischinski and Weiss, 2008): alpha is an affine function of color in each 3 x 3 window.

Colors are on the scale 0 to 255, and N counts the pixels that take part.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, Shape
from mrfcli.jit import as_pointers, kernel

WINDOW_AREA = 9
WINDOW_WEIGHT = np.float32(1 / WINDOW_AREA)


class MattingWindows(NamedTuple):
    members: Indices  # (windows, 9), flattened: indices into the N pixels
    whitened: Floats  # (windows, 9, 3), flattened: the members' colors, with zero mean and unit covariance per window


def find_window_members(pixels: tuple[Array, ...], shape: Shape) -> Indices:
    """Return the (windows, 9) indices of every 3 x 3 window within `pixels`. The image border is replicated."""
    indices = np.full(shape, -1, np.int32)
    indices[pixels] = np.arange(len(pixels[0]))
    padded = np.pad(indices, 1, "edge").ravel()
    pitch = shape[1] + 2
    corners = pixels[0] * pitch + pixels[1]
    members = np.stack([padded[row * pitch + column :].take(corners) for row in range(3) for column in range(3)])
    return np.ascontiguousarray(members.compress(members.min(0) >= 0, 1).T)


def make_windows(members: Indices, colors: Floats, regularizer: float) -> MattingWindows:
    """Alpha is nearly constant in a window whose color variance is below `regularizer`."""
    windows = MattingWindows(members.ravel(), np.empty(members.size * 3, np.float32))
    whiten_windows(windows, colors.repeat(3 // colors.shape[1], 1), regularizer)
    return windows


@kernel
def whiten_windows(windows: MattingWindows, colors: Floats, regularizer: float) -> None:
    """Orthonormalize each window's channels by Gram-Schmidt, with `regularizer` added to each variance."""
    members, whitened = as_pointers(windows.members), as_pointers(windows.whitened)
    for start in range(0, len(windows.members), WINDOW_AREA):
        for channel in range(3):
            mean = np.float32(0)
            for slot in range(start, start + WINDOW_AREA):
                whitened[3 * slot + channel] = colors[np.uint32(members[slot]), channel]
                mean += whitened[3 * slot + channel] * WINDOW_WEIGHT
            variance = np.float32(regularizer)
            for slot in range(start, start + WINDOW_AREA):
                whitened[3 * slot + channel] -= mean
                variance += whitened[3 * slot + channel] * whitened[3 * slot + channel] * WINDOW_WEIGHT
            for previous in range(channel):
                covariance = np.float32(0)
                for slot in range(start, start + WINDOW_AREA):
                    centered = colors[np.uint32(members[slot]), channel] - mean
                    covariance += centered * whitened[3 * slot + previous] * WINDOW_WEIGHT
                for slot in range(start, start + WINDOW_AREA):
                    whitened[3 * slot + channel] -= covariance * whitened[3 * slot + previous]
                variance -= covariance * covariance
            scale = np.float32(1) / np.sqrt(variance)
            for slot in range(start, start + WINDOW_AREA):
                whitened[3 * slot + channel] *= scale


@kernel
def add_laplacian(windows: MattingWindows, alpha: Floats, total: Floats) -> None:
    """Add the matting Laplacian times `alpha` to `total`: each window's residual of regressing `alpha` on color."""
    members, colors = as_pointers(windows.members), as_pointers(windows.whitened)
    alpha, total = as_pointers(alpha), as_pointers(total)
    for start in range(0, len(windows.members), WINDOW_AREA):
        mean = slope0 = slope1 = slope2 = np.float32(0)
        for slot in range(start, start + WINDOW_AREA):
            weighted = alpha[members[slot]] * WINDOW_WEIGHT
            mean += weighted
            slope0 += weighted * colors[3 * slot]
            slope1 += weighted * colors[3 * slot + 1]
            slope2 += weighted * colors[3 * slot + 2]
        for slot in range(start, start + WINDOW_AREA):
            fitted = mean + slope0 * colors[3 * slot] + slope1 * colors[3 * slot + 1] + slope2 * colors[3 * slot + 2]
            total[members[slot]] += alpha[members[slot]] - fitted


def solve_alpha(
    windows: MattingWindows, start: Floats, prior: Floats, weights: Floats, is_unknown: Mask, iterations: int
) -> Floats:
    """Solve (Laplacian + `weights`) alpha = `weights` * `prior` at the `is_unknown` pixels; the others keep `start`.

    The method is conjugate gradients with a Jacobi preconditioner.
    """

    def apply_matrix(vector: Floats) -> Floats:
        total = weights * vector
        add_laplacian(windows, vector, total)
        return np.multiply(total, is_unknown, out=total)

    alpha, weights = start.astype(np.float32), weights.astype(np.float32)
    colors = windows.whitened.reshape(-1, 3)
    diagonal = np.bincount(windows.members, 1 - WINDOW_WEIGHT * (1 + np.einsum("ij,ij->i", colors, colors)), len(alpha))
    preconditioner = (1 / (diagonal + weights + 1e-3)).astype(np.float32)
    residual = (weights * prior * is_unknown).astype(np.float32) - apply_matrix(alpha)
    direction = residual * preconditioner
    norm = (residual * direction).sum()
    for _ in range(iterations):
        product = apply_matrix(direction)
        if not (curvature := (direction * product).sum()) > 0:
            break
        alpha += norm / curvature * direction
        residual -= norm / curvature * product
        scaled = residual * preconditioner
        previous_norm, norm = norm, (residual * scaled).sum()
        direction = scaled + norm / previous_norm * direction
    return alpha
