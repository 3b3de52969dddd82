"""Solve a model of small width by bucket elimination, or eliminate the narrow parts of a wider one."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Labels
from mrfcli.energy.factor_graph import FactorGraph
from mrfcli.energy.model import Energy
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.errors import NoSolutionError
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun
from mrfcli.solvers.search.elimination import BucketElimination, Submodel, extract_submodel
from mrfcli.solvers.search.ordering import OrderingHeuristic
from mrfcli.solvers.search.tables import FactorTables

STAGE = "elimination"
ORDERING_WORK_PER_NODE = 30_000  # in one attempt
MAX_ORDERING_ATTEMPTS = 20
MIN_ELIMINATED_FRACTION = 0.1  # of the nodes; eliminating fewer does not justify building a reduced model
RELATIVE_ROUNDING_ERROR = 2.0**-50


class ReducedModel(NamedTuple):
    energy: Energy  # of the remaining nodes: the original energy, minimized over the eliminated ones
    expand_labels: Callable[[Labels], Labels]  # returns the labels of all nodes that attain that minimum


def extract_full_submodel(tables: FactorTables) -> Submodel:
    labels = tables.unary.argmin(1).astype(np.int32)
    return extract_submodel(tables, labels, np.arange(len(labels)), tables.unary < np.inf)


def compute_max_table_size(model: Submodel) -> float:
    log_sizes = model.scopes.sum_by_group(np.log2(model.candidates.sizes[model.scopes.members]))
    return float(np.exp2(log_sizes).max(initial=0)) + 0.5  # the 0.5 covers the rounding of the logarithms


def find_cheapest_elimination(model: Submodel, max_work: float, max_bytes: int) -> BucketElimination | None:
    """Try several orders, and return the cheapest that eliminates all nodes within `max_work` and `max_bytes`.

    A forest is exempt from `max_work`, since eliminating it takes about as long as reading its tables.
    """
    rng = np.random.default_rng(0)
    node_count = len(model.nodes)
    max_bucket_size = max(min(max_work / 8, max_bytes / 32), compute_max_table_size(model))
    best = None
    for attempt in range(MAX_ORDERING_ATTEMPTS):
        # Min-size comes first, then the nodes' own order, which suits a grid, and then randomized min-fill.
        size_weight, fill_weight = ((1.0, 0.0), (0.0, 0.0), (0.3, 1.0))[min(attempt, 2)]
        heuristic = OrderingHeuristic(max_bucket_size, size_weight=size_weight, fill_weight=fill_weight)
        jitter = np.arange(node_count, dtype=np.float64) if attempt == 1 else rng.random(node_count)
        elimination = BucketElimination(model, heuristic, jitter)
        if not elimination.is_remaining.any() and elimination.byte_count <= max_bytes:
            if elimination.widths.max(initial=0) <= 1:
                return elimination
            if elimination.work <= max_work:
                best, max_work = elimination, elimination.work
        if (attempt + 1) * node_count * ORDERING_WORK_PER_NODE > max_work:
            break
    return best


def run_elimination(energy: Energy, tables: FactorTables, elimination: BucketElimination, start: Progress) -> SolverRun:
    """Minimize `energy` exactly. Until the optimum is known, progress carries the labels of `start`."""
    for fraction in elimination.compute_messages(np.inf):
        yield start._replace(stage=STAGE, fraction_done=fraction, is_final=fraction == 1)
    labels = elimination.decode_labels().reshape(energy.shape)
    if (optimum := energy.evaluate(labels)) == np.inf:
        raise NoSolutionError("every labeling is forbidden")
    bound = optimum - bound_rounding_error(energy, tables, optimum)
    yield Progress(STAGE, labels.copy, optimum, bound, fraction_done=1, is_final=True, is_exact=True)
    return OPTIMAL


def bound_rounding_error(energy: Energy, tables: FactorTables, total: float) -> float:
    """Bound the float error of a sum of costs near `total`. Negative costs add to the magnitude of its terms."""
    negative_sum = float(tables.costs.min(initial=0)) * tables.weight.sum() + tables.unary.min(1).clip(max=0).sum()
    magnitude = abs(total) - 2 * float(negative_sum)
    if energy.is_integral and magnitude < 2**52:
        return 0
    return RELATIVE_ROUNDING_ERROR * magnitude * float(np.sqrt(len(tables.node) + 1))


def reduce_model(energy: Energy, model: Submodel, start: Progress) -> Generator[Progress, None, ReducedModel | None]:
    """Eliminate the nodes whose messages are no larger than the tables of `model`. Return None if those are few."""
    label_counts = model.candidates.sizes
    max_width = max(int(model.scopes.sizes.max(initial=0)), 2)
    heuristic = OrderingHeuristic(compute_max_table_size(model) * float(label_counts.max()), max_width)
    elimination = BucketElimination(model, heuristic, np.zeros(len(model.nodes)))
    is_remaining = elimination.is_remaining
    if not 0 < is_remaining.mean() < 1 - MIN_ELIMINATED_FRACTION:
        return None
    for fraction in elimination.compute_messages(np.inf):
        yield start._replace(stage=STAGE, fraction_done=fraction)
    scopes, costs = elimination.extract_remaining_tables()
    # The unary costs become tables too: on one node if it remains, and constant if it has a single candidate.
    has_table = is_remaining | (label_counts == 1)
    unary_costs = RaggedArray(model.candidates.indptr, model.candidate_costs).select_groups(has_table).members
    members = np.concatenate([(is_remaining.cumsum() - 1)[scopes.members], np.arange(is_remaining.sum())])
    scopes = RaggedArray.from_sizes(np.concatenate([scopes.sizes, is_remaining[has_table]]), members)
    graph = FactorGraph(label_counts[is_remaining], scopes, np.concatenate([costs, unary_costs]))

    def expand_labels(labels: Labels) -> Labels:
        choices = np.zeros(len(is_remaining), np.int64)
        choices[is_remaining] = np.minimum(labels, label_counts[is_remaining] - 1)
        return elimination.decode_labels(choices).reshape(energy.shape)

    return ReducedModel(graph.to_energy({}), expand_labels)
