"""The Wiener filter of NL-Bayes (Lebrun, Buades and Morel, 2013), applied to groups of similar patches.

The patches of a group are modeled as samples of one Gaussian. Its covariance C is that of the same patches in the
`pilot`, an earlier estimate, and its mean m is that of the noisy patches. With noise of covariance N, the MAP estimate
of a noisy patch y is

    x = y - (y - m) (C + N)^-1 N.

A patch is one SIMD vector of SIZE lanes. A matrix is a flat array of such rows.
"""

from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, allocate_aligned_zeros
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import Lanes8, Lanes32, Vector, full_like, load, store
from mrfcli.tasks.denoise.nl_bayes.block_matching import PatchGroups

SIZE = 32  # the order of the matrices, and the maximum number of pixels in a patch
MAX_PATCH_WIDTH = 8
BLOCK_ROWS = 4  # rows of a matrix product that share each load
VARIANCE_STRIDE = 4  # the noise variance of a group is averaged over every fourth patch
JITTER = np.float32(1 + 1e-5)  # the factor on the diagonal that keeps C + N positive definite in float32


class PatchLayout(NamedTuple):
    row_offsets: Indices  # in the flat image, from the patch's first pixel
    width: int
    lane_mask: Floats  # 1 for the lanes of a patch that hold a pixel, else 0
    row_mask: Floats  # the same for one row of a patch
    correlation: Floats  # the noise correlation matrix, which is the identity in unused lanes


class PlaneBuffers(NamedTuple):
    noisy: Floats
    pilot: Floats
    variance: Floats  # of the noise
    weighted_sum: Floats  # of the estimates that cover each pixel
    weight: Floats  # of the patches that start at each pixel


class WienerWorkspace(NamedTuple):
    patches: Floats
    deviations: Floats  # from the group's mean
    system: Floats  # C + N, then its Cholesky factor
    gain: Floats  # N, then (C + N)^-1 N
    sigma: Floats  # of the noise, per lane


def allocate_workspace(max_group_size: int) -> WienerWorkspace:
    row_count = max(max_group_size + BLOCK_ROWS + 1, SIZE)
    return WienerWorkspace(*(allocate_aligned_zeros(row_count * SIZE, np.float32) for _ in WienerWorkspace._fields))


@inline_function
def load_row(matrix: Floats, row: int) -> Vector:
    return load(Lanes32(SIZE), matrix, row * SIZE)


@inline_function
def multiply_block(left: Floats, base: int, i_step: int, j_step: int, right: Floats, start: int, stop: int) -> Vector:
    """Return four rows: row i is the sum over start <= j < stop of left[base + i i_step + j j_step] right[j]."""
    sum0 = sum1 = sum2 = sum3 = full_like(load_row(right, 0), 0)
    for j in range(start, stop):
        row = load_row(right, j)
        entry = base + j * j_step
        sum0 = sum0 + row * left[entry]
        sum1 = sum1 + row * left[entry + i_step]
        sum2 = sum2 + row * left[entry + 2 * i_step]
        sum3 = sum3 + row * left[entry + 3 * i_step]
    return sum0, sum1, sum2, sum3


@inline_function
def subtract_rows(matrix: Floats, top: int, rows: Vector) -> None:
    for index in range(BLOCK_ROWS):
        store(matrix, (top + index) * SIZE, load_row(matrix, top + index) - rows[index])


@inline_function
def gather_patches(
    matrix: Floats, image: Floats, layout: PatchLayout, height: int, members: Indices, count: int, stride: int
) -> int:
    """Copy every `stride`-th of the `count` members into a row of `matrix`, and return the number of rows."""
    row_count = 0
    for member in range(0, count, stride):
        for row in range(height):  # each store overwrites the unused lanes of the previous one
            pixels = load(Lanes8(MAX_PATCH_WIDTH), image, members[member] + layout.row_offsets[row])
            store(matrix, row_count * SIZE + row * layout.width, pixels)
        row_count += 1
    return row_count


@inline_function
def average_rows(matrix: Floats, count: int) -> Vector:
    total = load_row(matrix, 0)
    for row in range(1, count):
        total = total + load_row(matrix, row)
    return total * (1 / count)


@inline_function
def center_patches(workspace: WienerWorkspace, layout: PatchLayout, count: int) -> None:
    mean = average_rows(workspace.patches, count)
    lane_mask = load_row(layout.lane_mask, 0)
    for row in range(count):
        store(workspace.deviations, row * SIZE, (load_row(workspace.patches, row) - mean) * lane_mask)


@inline_function
def build_system(workspace: WienerWorkspace, layout: PatchLayout, count: int) -> None:
    """Set `system` to `count` (C + N) and `gain` to `count` N, where N is the correlation scaled by `sigma`."""
    for top in range(0, SIZE, BLOCK_ROWS):
        prior = multiply_block(workspace.deviations, top, 1, SIZE, workspace.deviations, 0, count)
        for index in range(BLOCK_ROWS):
            row = top + index
            noise = load_row(layout.correlation, row) * load_row(workspace.sigma, 0) * (workspace.sigma[row] * count)
            store(workspace.gain, row * SIZE, noise)
            store(workspace.system, row * SIZE, noise + prior[index])
    for row in range(SIZE):
        workspace.system[row * SIZE + row] *= JITTER


@inline_function
def factor_and_forward_substitute(system: Floats, gain: Floats) -> None:
    """Factor `system` as U' U (Cholesky), with U in its upper triangle, and replace `gain` by U'^-1 gain."""
    for top in range(0, SIZE, BLOCK_ROWS):
        subtract_rows(system, top, multiply_block(system, top, 1, SIZE, system, 0, top))
        subtract_rows(gain, top, multiply_block(system, top, 1, SIZE, gain, 0, top))
        for row in range(top, top + BLOCK_ROWS):
            system_row, gain_row = load_row(system, row), load_row(gain, row)
            pivot = system[row * SIZE + row]
            for previous in range(top, row):
                factor = system[previous * SIZE + row]
                system_row = system_row - load_row(system, previous) * factor
                gain_row = gain_row - load_row(gain, previous) * factor
                pivot -= factor * factor
            scale = np.float32(1) / np.sqrt(pivot)
            store(system, row * SIZE, system_row * scale)
            store(gain, row * SIZE, gain_row * scale)


@inline_function
def back_substitute(system: Floats, gain: Floats) -> None:
    """Replace `gain` by U^-1 gain."""
    for top in range(SIZE - BLOCK_ROWS, -1, -BLOCK_ROWS):
        subtract_rows(gain, top, multiply_block(system, top * SIZE, SIZE, 1, gain, top + BLOCK_ROWS, SIZE))
        for row in range(top + BLOCK_ROWS - 1, top - 1, -1):
            gain_row = load_row(gain, row)
            for later in range(top + BLOCK_ROWS - 1, row, -1):
                gain_row = gain_row - load_row(gain, later) * system[row * SIZE + later]
            store(gain, row * SIZE, gain_row * (np.float32(1) / system[row * SIZE + row]))


@inline_function
def accumulate_patches(
    plane: PlaneBuffers, patches: Floats, layout: PatchLayout, height: int, members: Indices, count: int, weight: Any
) -> None:
    lanes = Lanes8(MAX_PATCH_WIDTH)
    weights = load(lanes, layout.row_mask, 0) * weight
    for member in range(count):
        plane.weight[members[member]] += weight
        for row in range(height):
            start = members[member] + layout.row_offsets[row]
            estimate = load(lanes, patches, member * SIZE + row * layout.width)
            store(plane.weighted_sum, start, load(lanes, plane.weighted_sum, start) + estimate * weights)


@kernel
def filter_groups(plane: PlaneBuffers, layout: PatchLayout, groups: PatchGroups, workspace: WienerWorkspace) -> None:
    """Accumulate each patch's estimate in `plane`, with a larger weight if its group retains less noise."""
    height = len(layout.row_offsets)
    plane, layout, workspace = as_pointers(plane), as_pointers(layout), as_pointers(workspace)
    for group in range(len(groups.sizes)):
        members, count = as_pointers(groups.members[group]), groups.sizes[group]
        row_count = gather_patches(workspace.patches, plane.variance, layout, height, members, count, VARIANCE_STRIDE)
        lane_mask = load_row(layout.lane_mask, 0)
        store(workspace.sigma, 0, average_rows(workspace.patches, row_count) * lane_mask + (1 - lane_mask))
        for lane in range(SIZE):
            workspace.sigma[lane] = np.sqrt(workspace.sigma[lane])

        gather_patches(workspace.patches, plane.pilot, layout, height, members, count, 1)
        center_patches(workspace, layout, count)
        build_system(workspace, layout, count)
        factor_and_forward_substitute(workspace.system, workspace.gain)
        back_substitute(workspace.system, workspace.gain)

        gather_patches(workspace.patches, plane.noisy, layout, height, members, count, 1)
        center_patches(workspace, layout, count)
        for top in range(0, count, BLOCK_ROWS):
            noise = multiply_block(workspace.deviations, top * SIZE, SIZE, 1, workspace.gain, 0, SIZE)
            subtract_rows(workspace.patches, top, noise)
        trace = np.float32(height * layout.width)  # of I - gain: the number of dimensions that retain their noise
        for row in range(height * layout.width):
            trace -= workspace.gain[row * SIZE + row]
        if trace > -1 / 2:  # false if rounding errors broke the factorization
            weight = np.float32(1) / (np.float32(1) + trace)
            accumulate_patches(plane, workspace.patches, layout, height, members, count, weight)
