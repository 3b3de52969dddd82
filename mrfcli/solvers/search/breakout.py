"""The breakout method (Morris, 1993): local search that raises the weights of violated tables at a local minimum.

In a model that is mostly constraints, annealing leaves a few violated at any temperature. A higher weight moves the
violation to adjacent tables, until it reaches one where it can be resolved.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mrfcli.arrays import Floats, Labels
from mrfcli.jit import inline_function, kernel
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.search.annealing import NOISE_SAMPLE_COUNT, sample_label, set_label
from mrfcli.solvers.search.tables import FactorTables, add_table_row, compute_local_fields, find_entry

ROUND_COUNT = 16  # the added weights are halved after each round
TIE_BREAKING_NOISE = 1e-6  # relative to the violation `gap`


class BreakoutState(NamedTuple):
    labels: Labels
    fields: Floats
    best_labels: Labels
    original_weight: Floats  # per table
    violation_threshold: Floats  # per table: a higher cost is a violation


def run_breakout(tables: FactorTables, labels: Labels, gap: float, big_m: float, work: float, rng: Generator) -> Labels:
    """Return the best labels visited. A table is violated if its cost exceeds its minimum by more than `gap`."""
    weight = tables.weight
    tables = tables._replace(costs=np.minimum(tables.costs, big_m), weight=weight.copy())
    best_labels, best_energy = labels.copy(), tables.evaluate(labels)
    starts, start_indices = np.unique(tables.start, return_inverse=True)
    threshold = np.minimum.reduceat(tables.costs, starts)[start_indices] * weight + gap
    for _ in range(ROUND_COUNT):
        if is_past_deadline():
            break
        fields = compute_local_fields(tables, np.arange(len(labels)), labels, np.inf)
        state = BreakoutState(labels, fields, best_labels, weight, threshold)
        noise = -TIE_BREAKING_NOISE * gap * rng.random(NOISE_SAMPLE_COUNT)
        best_energy = run_breakout_sweeps(tables, state, noise, best_energy, int(work) // ROUND_COUNT)
        tables.weight[:] = (tables.weight + weight) / 2
    return best_labels


@inline_function
def increase_violated_weights(tables: FactorTables, state: BreakoutState) -> float:
    """Add its original weight to each violated table, and return the energy under the original weights."""
    energy = 0.0
    for node in range(len(state.labels)):
        energy += tables.unary[node, state.labels[node]]
    for table in range(len(state.original_weight)):
        entry = find_entry(tables, table, state.labels)
        cost = state.original_weight[table] * tables.costs[entry]
        energy += cost
        if cost > state.violation_threshold[table]:
            scale = state.original_weight[table] / tables.weight[table]
            for scope_index in range(tables.scope_indptr[table], tables.scope_indptr[table + 1]):
                node = tables.node[scope_index]
                add_table_row(tables, scope_index, entry, state.labels[node], scale, np.inf, state.fields[node])
            tables.weight[table] += state.original_weight[table]
    return energy


@kernel
def run_breakout_sweeps(
    tables: FactorTables, state: BreakoutState, noise: Floats, min_energy: float, work: int
) -> float:
    """Keep each local minimum below `min_energy` in `state.best_labels`, and return the new `min_energy`."""
    labels, fields = state.labels, state.fields
    cursor = 0
    while work > 0:
        is_local_minimum = True
        for node in range(len(labels)):
            label, min_cost, cursor = sample_label(fields, node, labels[node], noise, cursor)
            if label != labels[node]:
                is_local_minimum &= fields[node, labels[node]] <= min_cost - noise[cursor]
                work -= set_label(tables, labels, fields, node, label, np.inf)
        work -= 2 * fields.size + is_local_minimum * 3 * len(tables.node)
        energy = increase_violated_weights(tables, state) if is_local_minimum else np.inf
        if energy < min_energy:
            min_energy = energy
            for node in range(len(labels)):
                state.best_labels[node] = labels[node]
    return min_energy
