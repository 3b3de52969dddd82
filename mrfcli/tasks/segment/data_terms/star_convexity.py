"""Geodesic star convexity (Gulshan et al., 2010): a label contains the shortest path from each pixel to its seeds.

Each pixel's parent is its predecessor on that path. M * ([x_child != x_parent] + x_child - x_parent) is 2 M if only the
child has the label, and otherwise 0. So the constraint is Potts weights and unary costs, and the energy stays one cut.
"""

import numpy as np

from mrfcli.energy.grid import get_endpoint_regions
from mrfcli.energy.model import Energy
from mrfcli.tasks.segment.data_terms.geodesic import GeodesicGraph
from mrfcli.tasks.segment.pyramid import PyramidLevel

HALF_VIOLATION_COST = 100  # M; it is finite, so that strong evidence keeps a hole or a concavity
PATH_LENGTH_COST, PATH_GRADIENT_THRESHOLD = 1.5, 0.5  # see `GeodesicMetric`
OBSTACLE_COST = np.float32(1000)  # of a path through a pixel that is fixed to the other label


class StarConstraint:
    """The constraint on `label`, one of two, around the pixels of `level` that are fixed to it."""

    def __init__(self, level: PyramidLevel, label: int) -> None:
        self.level = level
        offsets = level.lattice.edge_offsets
        lengths = level.compute_path_costs(PATH_LENGTH_COST, PATH_GRADIENT_THRESHOLD)
        obstacles = (level.fixed_labels == 1 - label) * OBSTACLE_COST
        distance = GeodesicGraph(lengths, offsets).compute_distance(level.fixed_labels == label, obstacles)
        edges = [(index, *get_endpoint_regions(level.shape, offset)) for index, offset in enumerate(offsets)]
        arcs = [(index, tail, *ends) for index, tail, head in edges for ends in ((tail, head), (head, tail))]
        candidates = np.full((len(arcs), *level.shape), np.inf, np.float32)
        for plane, (index, tail, child, parent) in zip(candidates, arcs, strict=True):
            plane[child] = distance[parent] + lengths[index][tail]
        parent_arcs = np.where((level.fixed_labels < 0) & (candidates.min(0) < np.inf), candidates.argmin(0), -1)
        self._unary, self._weights = np.zeros((*level.shape, 2), np.int32), np.zeros(lengths.shape, np.int32)
        for arc, (index, tail, child, parent) in enumerate(arcs):
            costs = (parent_arcs[child] == arc) * np.int32(HALF_VIOLATION_COST)
            self._weights[index][tail] += costs
            self._unary[..., label][child] += costs
            self._unary[..., label][parent] -= costs

    def constrain_energy(self, energy: Energy) -> Energy:
        return energy.replace(unary=energy.get_dense_unary() + self._unary, weights=energy.weights + self._weights)
