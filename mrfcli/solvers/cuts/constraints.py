"""Enforce tightness and connectivity on a cut: fix shortest paths to the foreground, and cut again from the same flow.

Both problems are NP-hard. A path costs as much as a one-pixel line through the background. For tightness, one path
crosses the box along each axis. For connectivity, one search from the main component reaches all the others, and those
whose gain exceeds their path's cost are connected, so the number of cuts does not grow with the image.
"""

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.energy.components import label_components
from mrfcli.energy.grid import get_endpoint_regions, make_axis_offsets
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import IntegerCosts
from mrfcli.energy.terms import Connected, Tight
from mrfcli.energy.topology import Grid, broadcast_to_edges
from mrfcli.errors import NoSolutionError
from mrfcli.flow.cut import MinCutProblem
from mrfcli.solvers.cuts.shortest_paths import find_shortest_paths, prune_tree

MAX_GAIN_BASED_ROUNDS = 2  # a new cut can create components; later rounds connect only the required ones


class ConstraintEnforcer:
    def __init__(self, energy: Energy, costs: IntegerCosts, cut: MinCutProblem) -> None:
        self.cut = cut
        self.mask = cut.get_source_side()
        self.is_fixed = np.zeros(energy.shape, bool)
        self._ceiling = costs.ceiling
        unary = energy.get_dense_unary()
        self._unary_gain = np.subtract(unary[..., 0], unary[..., 1], dtype=np.float64) * costs.scale
        self._node_costs = np.maximum(-self._unary_gain, 1)
        axis_offsets = make_axis_offsets(len(energy.shape)).tolist()
        self._discounts = np.zeros((len(axis_offsets), *energy.shape))  # per edge along an axis
        assert isinstance(energy.topology, Grid)
        distances = broadcast_to_edges(energy.topology, (costs.distance[..., 0, 1] + costs.distance[..., 1, 0]) / 2)
        for offset, weights, distance in zip(energy.topology.offsets.tolist(), costs.weights, distances, strict=True):
            tail, head = get_endpoint_regions(energy.shape, offset)
            edge_costs = weights[tail] * distance[tail]
            self._node_costs[tail] += edge_costs
            self._node_costs[head] += edge_costs
            if offset in axis_offsets:  # the edges along the path are not cut
                self._discounts[axis_offsets.index(offset)][tail] += 2 * edge_costs

    def compute_node_costs(self) -> Floats:
        return np.where(self.mask, 0, self._node_costs)

    def fix_foreground(self, pixels: Mask) -> None:
        self.cut.excess[pixels & ~self.is_fixed] += 2 * self._ceiling
        self.is_fixed |= pixels
        if (pixels & ~self.mask).any():
            self.mask = self.cut.solve()

    def add_crossing_path(self, term: Tight, axis: int) -> None:
        """Fix to the foreground the shortest path that crosses `term.region` along `axis`."""
        node_costs = self.compute_node_costs()[term.region]
        starts, targets = np.zeros(node_costs.shape, bool), np.zeros(node_costs.shape, bool)
        starts.swapaxes(0, axis)[0] = targets.swapaxes(0, axis)[-1] = True
        tree = find_shortest_paths(node_costs, self._discounts[:, *term.region], starts, targets, 1)
        if not tree.order.size or not targets.flat[pixel := tree.order[-1]]:
            raise NoSolutionError("infeasible tightness constraint: no allowed path crosses the box")
        path = np.zeros_like(self.mask)
        while pixel >= 0:
            path[term.region].flat[pixel] = True
            pixel = tree.parent[pixel]
        self.fix_foreground(path)

    def connect_components(self, include_optional: bool) -> bool:
        """Connect the required and profitable components, and remove the others. Return whether paths were added."""
        components, count = label_components(self.mask)
        if count <= 1:
            return False
        # A component's gain is its excess, plus the part of its unary gains that was clamped at the ceiling.
        gains = np.maximum(self.cut.excess[self.mask], 0) + np.maximum(self._unary_gain[self.mask] - self._ceiling, 0)
        component_gains = np.bincount(components[self.mask], gains, count + 1)
        component_gains[components[self.is_fixed]] = np.inf
        root = 1 + int(component_gains[1:].argmax())
        component_gains[[0, root]] = 0
        if not include_optional:
            component_gains[component_gains < self._ceiling] = 0
        pixels = np.flatnonzero(self.mask)
        representatives = np.zeros(count + 1, np.int64)  # one pixel of each component, which carries its gain
        representatives[components.take(pixels)] = pixels
        gains = np.zeros(self.mask.shape)
        gains.flat[representatives[1:]] = component_gains[1:]
        is_kept = components == root
        target_count, max_cost = int(np.count_nonzero(component_gains)), component_gains.sum()
        node_costs = self.compute_node_costs()
        tree = find_shortest_paths(node_costs, self._discounts, is_kept, gains > 0, target_count, max_cost)
        prune_tree(tree, gains.ravel(), is_kept.ravel())
        if not is_kept.take(representatives[component_gains == np.inf]).all():
            raise NoSolutionError("infeasible connectivity constraint: no allowed path joins all the required pixels")
        paths = is_kept & ~self.mask
        self.mask &= (np.bincount(components[is_kept], minlength=count + 1) > 0)[components]
        self.fix_foreground(paths)
        return bool(paths.any())


def enforce_constraints(energy: Energy, costs: IntegerCosts, cut: MinCutProblem) -> tuple[list[str], Mask]:
    """Return the stages that ran, and a foreground mask that satisfies all constraints. `cut` must be solved."""
    mask = cut.get_source_side()
    if not any(term.evaluate(mask.view(np.int8)) for term in energy.terms if isinstance(term, Connected | Tight)):
        return [], mask
    enforcer = ConstraintEnforcer(energy, costs, cut)
    stages = []
    for term in energy.terms:
        if isinstance(term, Connected):
            points = np.zeros_like(mask)
            points[term.get_point_index(mask.shape)] = True
            enforcer.fix_foreground(points)
        elif isinstance(term, Tight):
            stages = ["tight"]
            enforcer.add_crossing_path(term, 0)
            enforcer.add_crossing_path(term, 1)
    if any(isinstance(term, Connected) for term in energy.terms):
        stages.append("connected")
        round_count = 0  # each round fixes more pixels, so the loop terminates
        while enforcer.connect_components(include_optional=round_count < MAX_GAIN_BASED_ROUNDS):
            round_count += 1
    return stages, enforcer.mask
