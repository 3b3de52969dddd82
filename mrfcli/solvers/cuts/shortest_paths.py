"""Dijkstra's shortest paths on a grid, with edges along its axes."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Mask, ensure_contiguous
from mrfcli.jit import inline_function, kernel


class ShortestPathTree(NamedTuple):
    distance: Floats  # per flat pixel index; inf if unreachable
    parent: Indices  # likewise; -1 at a start
    order: Indices  # the visited pixels, each after its parent


class IndexedHeap(NamedTuple):
    pixels: Indices
    heap_index: Indices  # per pixel: its index in `pixels`, or -1


def find_shortest_paths(
    node_costs: Floats, discounts: Floats, starts: Mask, targets: Mask, target_count: int, max_cost: float = np.inf
) -> ShortestPathTree:
    """Search from `starts` until `target_count` of the `targets` are visited, or distances exceed `max_cost`.

    A step costs its pixel's `node_costs` minus its edge's `discounts`, which has a plane per `make_axis_offsets` row.
    """
    size = node_costs.size
    tree = ShortestPathTree(np.full(size, np.inf), np.full(size, -1, np.int32), np.empty(size, np.int32))
    heap = IndexedHeap(np.empty(size, np.int32), np.full(size, -1, np.int32))
    discounts = ensure_contiguous(discounts, np.float64).reshape(node_costs.ndim, -1)
    costs = ensure_contiguous(node_costs, np.float64).ravel(), discounts, np.array(node_costs.shape[::-1])
    is_target = ensure_contiguous(targets).ravel()
    visited_count = run_dijkstra(tree, heap, *costs, np.flatnonzero(starts), is_target, target_count, float(max_cost))
    return tree._replace(order=tree.order[:visited_count])


@inline_function
def sift_up(heap: IndexedHeap, distance: Floats, index: int, pixel: int) -> None:
    while index and distance[heap.pixels[(index - 1) >> 1]] > distance[pixel]:
        heap.pixels[index] = heap.pixels[(index - 1) >> 1]
        heap.heap_index[heap.pixels[index]] = index
        index = (index - 1) >> 1
    heap.pixels[index], heap.heap_index[pixel] = pixel, index


@inline_function
def remove_min(heap: IndexedHeap, distance: Floats, new_size: int) -> None:
    """Sift the hole at the root down to a leaf, and sift the last entry up from there."""
    index = 0
    while 2 * index + 1 < new_size:
        child = 2 * index + 1
        child += child + 1 < new_size and distance[heap.pixels[child + 1]] < distance[heap.pixels[child]]
        heap.pixels[index] = heap.pixels[child]
        heap.heap_index[heap.pixels[index]] = index
        index = child
    sift_up(heap, distance, index, heap.pixels[new_size])


@inline_function
def relax_edge(tree: ShortestPathTree, heap: IndexedHeap, size: int, pixel: int, neighbor: int, cost: float) -> int:
    """Make `pixel` the parent of `neighbor` if that shortens its path. Return the heap's new `size`."""
    if tree.distance[pixel] + cost < tree.distance[neighbor]:
        if heap.heap_index[neighbor] < 0:
            heap.heap_index[neighbor] = size
            size += 1
        tree.distance[neighbor] = tree.distance[pixel] + cost
        tree.parent[neighbor] = pixel
        sift_up(heap, tree.distance, heap.heap_index[neighbor], neighbor)
    return size


@kernel
def run_dijkstra(
    tree: ShortestPathTree,
    heap: IndexedHeap,
    node_costs: Floats,
    discounts: Floats,
    lengths: Indices,
    starts: Indices,
    is_target: Mask,
    target_count: int,
    max_cost: float,
) -> int:
    size = visited_count = 0
    for start in starts:
        if node_costs[start] < np.inf:
            tree.distance[start] = node_costs[start]
            sift_up(heap, tree.distance, size, start)
            size += 1
    while size and target_count and tree.distance[heap.pixels[0]] <= max_cost:
        pixel = tree.order[visited_count] = heap.pixels[0]
        size -= 1
        visited_count += 1
        target_count -= is_target[pixel]
        remove_min(heap, tree.distance, size)
        stride = 1
        for axis, length in enumerate(lengths):  # the last axis first
            coordinate = pixel // stride % length
            for neighbor, is_inside in ((pixel - stride, coordinate > 0), (pixel + stride, coordinate < length - 1)):
                if is_inside:
                    node_cost = node_costs[neighbor]
                    cost = max(node_cost - discounts[axis, min(pixel, neighbor)], min(node_cost, 1.0))
                    size = relax_edge(tree, heap, size, pixel, neighbor, cost)
            stride *= length
    return visited_count


@kernel
def prune_tree(tree: ShortestPathTree, gains: Floats, is_kept: Mask) -> None:
    """Mark in `is_kept` the subtrees whose `gains` exceed their path costs. `gains` becomes each subtree's net gain."""
    for pixel in tree.order[::-1]:
        parent = tree.parent[pixel]
        if parent >= 0:
            gains[pixel] -= tree.distance[pixel] - tree.distance[parent]
            gains[parent] += max(gains[pixel], 0)
    for pixel in tree.order:
        is_kept[pixel] = tree.parent[pixel] < 0 or (gains[pixel] > 0 and is_kept[tree.parent[pixel]])
