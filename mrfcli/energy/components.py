"""The connected components of a mask."""

from itertools import product

import numpy as np

from mrfcli.arrays import Indices, Mask
from mrfcli.energy.grid import make_axis_offsets
from mrfcli.energy.topology import Grid
from mrfcli.jit import inline_function, kernel


def label_components(mask: Mask, diagonal: bool = False) -> tuple[Indices, int]:
    """Return each node's component id, from 1 and with 0 outside `mask`, and the component count.

    `diagonal` connects diagonal neighbors too. Importing SciPy for this would take as long as segmenting a photo.
    """
    all_offsets = [offset for offset in product((-1, 0, 1), repeat=mask.ndim) if offset > (0,) * mask.ndim]
    padded = np.pad(mask, 1)  # so that no flat offset wraps around into the mask
    grid = Grid(padded.shape, np.array(all_offsets) if diagonal else make_axis_offsets(mask.ndim))
    component_ids = np.empty(padded.shape, np.int32)
    count = run_union_find(padded.ravel(), grid.to_flat_topology().flat_offsets, component_ids.ravel())
    return component_ids[(slice(1, -1),) * mask.ndim].copy(), count


def select_components(mask: Mask, seeds: Mask) -> Mask:
    """Return the diagonally connected components of `mask` that contain one of `seeds`."""
    components, count = label_components(mask, diagonal=True)
    is_seeded = np.zeros(count + 1, bool)
    is_seeded[components[seeds & mask]] = True
    return np.asarray(is_seeded[components])


@inline_function
def find_root(parent: Indices, pixel: int) -> int:
    while parent[pixel] != pixel:
        parent[pixel] = parent[parent[pixel]]
        pixel = parent[pixel]
    return pixel


@kernel
def run_union_find(mask: Mask, flat_offsets: Indices, parent: Indices) -> int:
    """Fill `parent` with component ids, and return their count. Parents precede children, so one pass assigns ids."""
    for pixel in range(len(mask)):
        if not mask[pixel]:
            continue
        root = parent[pixel] = pixel
        for offset in flat_offsets:
            if mask[pixel - offset]:
                neighbor_root = find_root(parent, pixel - offset)
                parent[max(root, neighbor_root)] = min(root, neighbor_root)
                root = min(root, neighbor_root)
    count = 0
    for pixel in range(len(mask)):
        if not mask[pixel]:
            parent[pixel] = 0
        elif parent[pixel] == pixel:
            count += 1
            parent[pixel] = count
        else:
            parent[pixel] = parent[parent[pixel]]
    return count
