"""Gaussian filtering in any number of dimensions, on the permutohedral lattice (Adams, Baek and Davis, 2010).

The lattice tiles the hyperplane x_0 + ... + x_d = 0 with congruent simplices. Each point's value is splatted onto the
d + 1 vertices of its simplex, blurred along the d + 1 lattice directions, and sliced at any point. Only the vertices
that receive a value are stored.

A vertex is identified by a 64-bit key that is linear in its coordinates, so a step along a direction adds a constant
to the key, and no coordinates are stored. Two of a million vertices share a key with a probability of 3e-8.
"""

import math
import random
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, allocate_aligned_zeros, ensure_contiguous
from mrfcli.jit import inline_function, kernel
from mrfcli.jit.vectors import Lanes8, load, store
from mrfcli.runtime.tiling import split_range

LANE_COUNT = Lanes8().width  # channels are padded to a multiple of it
CHUNK_POINTS = 1 << 13
BLOCK_POINTS = 64  # transposed at once, between one row per channel and one row per point
ABSENT = 0  # the index of every vertex that is not stored; its value stays 0


class Simplices(NamedTuple):
    """The simplex that encloses each of N points."""

    vertices: Indices  # (N, d + 1)
    weights: Floats  # (N, d + 1), barycentric

    def select_points(self, index: slice | Indices) -> Simplices:
        return Simplices(self.vertices[index], self.weights[index])


class VertexTable(NamedTuple):
    """A hash table with linear probing, from keys to vertex indices."""

    slots: Indices  # its length is a power of two
    keys: Indices  # by vertex index


class PermutohedralLattice:
    """The lattice of N points with (d, N) `features`, whose unit is the standard deviation of the Gaussian."""

    def __init__(self, features: Array) -> None:
        dimension, point_count = features.shape
        generator = random.Random(0)
        steps = np.array([generator.getrandbits(64) for _ in range(dimension)], np.uint64).view(np.int64)
        self._key_steps = np.append(steps, -steps.sum(keepdims=True))  # per direction; the directions sum to 0
        self._table = VertexTable(np.zeros(1, np.int32), np.zeros(1, np.int64))
        self._vertex_count = 1
        self._buffers = np.empty((2, 0), np.float32)
        self.simplices = _allocate_simplices(dimension, point_count)
        for start, stop in split_range(point_count, CHUNK_POINTS):
            chunk = self.simplices.select_points(slice(start, stop))
            keys = self._compute_keys(features[:, start:stop], chunk.weights)
            self._reserve_vertices(len(keys))
            self._vertex_count = _insert_keys(self._table, self._vertex_count, keys, chunk.vertices.ravel())
        self._neighbors = np.zeros((dimension + 1, 2, self._vertex_count), np.int32)  # per direction: next, previous
        for (following, preceding), step in zip(self._neighbors, self._key_steps, strict=True):
            _find_keys(self._table, self._table.keys[1 : self._vertex_count] + step, following[1:])
            preceding[following] = np.arange(self._vertex_count)
            preceding[ABSENT] = ABSENT

    def find_simplices(self, features: Array) -> Simplices:
        """Return the simplices of other points, with (d, N) `features`, at which to slice."""
        simplices = _allocate_simplices(*features.shape)
        _find_keys(self._table, self._compute_keys(features, simplices.weights), simplices.vertices.ravel())
        return simplices

    def splat_and_blur(self, values: Floats) -> Floats:
        """Return the (vertices, padded channels) blurred sums of the (C, N) `values` of the lattice's points.

        The next call overwrites the result, since allocating it takes longer than computing it.
        """
        width = -(-len(values) // LANE_COUNT) * LANE_COUNT
        if self._buffers.shape[1] != self._vertex_count * width:
            self._buffers = allocate_aligned_zeros(2 * self._vertex_count * width, np.float32).reshape(2, -1)
        sums, blurred = self._buffers
        sums.fill(0)
        _splat_values(
            self.simplices, ensure_contiguous(values, np.float32), sums, np.zeros(BLOCK_POINTS * width, np.float32)
        )
        for following, preceding in self._neighbors:
            _blur_vertices(following, preceding, sums, blurred, width)
            sums, blurred = blurred, sums
        return sums.reshape(-1, width)

    def _compute_keys(self, features: Array, weights: Floats) -> Indices:
        """Return the flat (N, d + 1) keys of the vertices around `features`, and fill in their `weights`."""
        coordinates = _embed_features(features)
        origins = np.rint(coordinates)
        residuals = coordinates - origins
        ranks = np.zeros(coordinates.shape, np.int16)  # of the residuals, in descending order
        for first, second in combinations(range(len(ranks)), 2):
            is_smaller = residuals[first] < residuals[second]
            ranks[first] += is_smaller
            ranks[second] += ~is_smaller
        keys = np.empty(weights.shape, np.int64)
        _walk_simplices(origins, residuals, ranks, self._key_steps, keys, weights)
        return keys.ravel()

    def _reserve_vertices(self, extra_count: int) -> None:
        """Grow the table so that it is at most half full after `extra_count` insertions."""
        if (required := self._vertex_count + extra_count) > len(self._table.keys):
            keys = self._table.keys[1 : self._vertex_count]
            capacity = 2 << required.bit_length()
            self._table = VertexTable(np.zeros(2 * capacity, np.int32), np.empty(capacity, np.int64))
            _insert_keys(self._table, 1, keys, np.empty(len(keys), np.int32))


def slice_lattice(sums: Floats, simplices: Simplices, channel_count: int) -> Floats:
    """Return the (`channel_count`, N) interpolation of `sums`, a result of `splat_and_blur`, in `simplices`."""
    values = np.empty((channel_count, len(simplices.vertices)), np.float32)
    _slice_values(simplices, sums.ravel(), values, np.empty(BLOCK_POINTS * sums.shape[1], np.float32))
    return values


def _allocate_simplices(dimension: int, point_count: int) -> Simplices:
    shape = (point_count, dimension + 1)
    return Simplices(np.empty(shape, np.int32), np.empty(shape, np.float32))


def _embed_features(features: Array) -> Floats:
    """Map (d, N) `features` into the hyperplane, scaled so that the vertices of remainder 0 are its integer points."""
    coordinates = np.zeros((len(features) + 1, features.shape[1]), np.float32)
    for index in range(len(features), 0, -1):
        # Splatting, blurring and slicing together have the variance 2/3 in these units.
        scaled = features[index - 1] * np.float32(math.sqrt(2 / 3 / (index * (index + 1))))
        coordinates[index] = coordinates[0] - np.float32(index) * scaled
        coordinates[0] += scaled
    return coordinates


@kernel
def _walk_simplices(
    origins: Floats, residuals: Floats, ranks: Indices, key_steps: Indices, keys: Indices, weights: Floats
) -> None:
    """A simplex is a path from its origin that takes one step per direction, by ascending residual."""
    size = len(key_steps)
    for point in range(len(keys)):
        excess = 0  # rounding has moved the origin this far off the hyperplane
        for axis in range(size):
            excess += int(origins[axis, point])
        key = 0
        for axis in range(size):
            rank = ranks[axis, point] + excess
            shift = int(rank < 0) - int(rank >= size)
            step_index = size - 1 - rank - shift * size
            key -= (int(origins[axis, point]) + shift) * key_steps[axis]
            keys[point, step_index] = key_steps[axis]
            weights[point, step_index] = residuals[axis, point] - np.float32(shift)
        previous = weights[point, size - 1] - np.float32(1)
        for vertex in range(size):
            step, residual = keys[point, vertex], weights[point, vertex]
            keys[point, vertex] = key
            weights[point, vertex] = residual - previous
            key += step
            previous = residual


@inline_function
def _find_slot(table: VertexTable, key: int) -> int:
    """Return the slot that holds `key`, or the empty one where it belongs."""
    mask = len(table.slots) - 1
    slot = (key >> 32) & mask
    while table.slots[slot] != ABSENT and table.keys[table.slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def _insert_keys(table: VertexTable, vertex_count: int, keys: Indices, vertices: Indices) -> int:
    """Set `vertices` to the indices of `keys`, adding those that are new. Return the new `vertex_count`."""
    for index in range(len(keys)):
        slot = _find_slot(table, keys[index])
        if table.slots[slot] == ABSENT:
            table.slots[slot] = vertex_count
            table.keys[vertex_count] = keys[index]
            vertex_count += 1
        vertices[index] = table.slots[slot]
    return vertex_count


@kernel
def _find_keys(table: VertexTable, keys: Indices, vertices: Indices) -> None:
    for index in range(len(keys)):
        vertices[index] = table.slots[_find_slot(table, keys[index])]


@kernel
def _splat_values(simplices: Simplices, values: Floats, sums: Floats, block: Floats) -> None:
    vertices, weights = simplices
    width = len(block) // BLOCK_POINTS
    for start in range(0, len(vertices), BLOCK_POINTS):
        count = min(BLOCK_POINTS, len(vertices) - start)
        for channel in range(len(values)):
            for row in range(count):
                block[np.uintp(row * width + channel)] = values[channel, np.uintp(start + row)]
        for row in range(count):
            point = np.uintp(start + row)
            for lane in range(0, width, LANE_COUNT):
                value = load(Lanes8(), block, row * width + lane)
                for corner in range(vertices.shape[1]):
                    index = vertices[point, corner] * width + lane
                    store(sums, index, load(Lanes8(), sums, index) + value * weights[point, corner])


@kernel
def _blur_vertices(following: Indices, preceding: Indices, source: Floats, target: Floats, width: int) -> None:
    """Convolve with (1/2, 1, 1/2) along one direction."""
    for vertex in range(len(following)):
        for lane in range(0, width, LANE_COUNT):
            neighbors = load(Lanes8(), source, following[vertex] * width + lane)
            neighbors += load(Lanes8(), source, preceding[vertex] * width + lane)
            index = vertex * width + lane
            store(target, index, load(Lanes8(), source, index) + neighbors * np.float32(0.5))


@kernel
def _slice_values(simplices: Simplices, sums: Floats, values: Floats, block: Floats) -> None:
    vertices, weights = simplices
    width = len(block) // BLOCK_POINTS
    for start in range(0, len(vertices), BLOCK_POINTS):
        count = min(BLOCK_POINTS, len(vertices) - start)
        for row in range(count):
            point = np.uintp(start + row)
            for lane in range(0, width, LANE_COUNT):
                total = load(Lanes8(), sums, vertices[point, 0] * width + lane) * weights[point, 0]
                for corner in range(1, vertices.shape[1]):
                    total += load(Lanes8(), sums, vertices[point, corner] * width + lane) * weights[point, corner]
                store(block, row * width + lane, total)
        for channel in range(len(values)):
            for row in range(count):
                values[channel, np.uintp(start + row)] = block[np.uintp(row * width + channel)]
