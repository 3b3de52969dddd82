"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983), with Gibbs sampling by the Gumbel-max trick.

The local fields are updated incrementally, so a node that keeps its label costs only one comparison per label.
"""

import numpy as np
from numpy.random import Generator

from mrfcli.arrays import Floats, Labels
from mrfcli.jit import inline_function, kernel
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.search.tables import FactorTables, add_table_row, compute_local_fields, find_entry

TEMPERATURE_COUNT = 32
NOISE_SAMPLE_COUNT = 4093  # a prime, so that the cyclically reused samples fall on other labels in each sweep
FORBIDDEN_COST_FACTOR = 6  # `big_m` over the initial temperature


def sample_cost_gaps(tables: FactorTables, labels: Labels, big_m: float) -> Floats:
    """Return the finite, positive gaps between the two lowest costs in up to 2,000 local fields and unary rows."""
    nodes = np.arange(0, len(labels), 1 + len(labels) // 2000)
    costs = np.minimum(np.vstack([compute_local_fields(tables, nodes, labels, big_m), tables.unary[nodes]]), big_m)
    gaps = np.diff(np.sort(costs)[:, :2]).ravel()
    gaps = gaps[(gaps > 1e-15 * big_m) & (gaps < big_m / 2)]
    return gaps if gaps.size else np.ones(1)


def sample_cost_scale(gaps: Floats, rng: Generator) -> float:
    """Draw log-uniformly from the range of `gaps`: each order of magnitude needs a temperature of its own."""
    return float(np.exp(rng.uniform(*np.log(np.quantile(gaps, (0.15, 0.98))))))


def run_annealing(
    tables: FactorTables, labels: Labels, temperatures: tuple[float, float], work: float, rng: Generator
) -> Labels:
    """Return the labels after cooling geometrically from the first of `temperatures` to the second."""
    labels = labels.copy()
    big_m = FORBIDDEN_COST_FACTOR * temperatures[0]
    fields = compute_local_fields(tables, np.arange(len(labels)), labels, big_m)
    for temperature in np.geomspace(*temperatures, TEMPERATURE_COUNT).tolist():
        if not is_past_deadline():
            noise = temperature * rng.gumbel(size=NOISE_SAMPLE_COUNT)
            run_gibbs_sweeps(tables, labels, fields, noise, big_m, int(work) // TEMPERATURE_COUNT)
    return labels


@inline_function
def set_label(tables: FactorTables, labels: Labels, fields: Floats, node: int, label: int, big_m: float) -> int:
    """Set labels[node] to `label`, update the `fields` of its neighbors, and return the work done."""
    work = 0
    for node_index in tables.scope_indices[tables.node_indptr[node] : tables.node_indptr[node + 1]]:
        table = tables.table[node_index]
        old_entry = find_entry(tables, table, labels)
        new_entry = old_entry + (label - labels[node]) * tables.stride[node_index]
        for scope_index in range(tables.scope_indptr[table], tables.scope_indptr[table + 1]):
            if scope_index != node_index:
                neighbor = tables.node[scope_index]
                add_table_row(tables, scope_index, old_entry, labels[neighbor], -1.0, big_m, fields[neighbor])
                add_table_row(tables, scope_index, new_entry, labels[neighbor], 1.0, big_m, fields[neighbor])
                work += 3 * fields.shape[1] + 15
    labels[node] = label
    return work


@inline_function
def sample_label(fields: Floats, node: int, current_label: int, noise: Floats, cursor: int) -> tuple[int, float, int]:
    """Return the argmin and the minimum of fields[node] less the `noise` after `cursor`, and the new cursor."""
    best_label, min_cost = current_label, np.inf
    for label in range(fields.shape[1]):
        cursor = cursor + 1 if cursor + 1 < len(noise) else 0
        if fields[node, label] - noise[cursor] < min_cost:
            best_label, min_cost = label, fields[node, label] - noise[cursor]
    return best_label, min_cost, cursor


@kernel
def run_gibbs_sweeps(
    tables: FactorTables, labels: Labels, fields: Floats, noise: Floats, big_m: float, work: int
) -> None:
    cursor = 0
    while work > 0:
        for node in range(len(labels)):
            label, _, cursor = sample_label(fields, node, labels[node], noise, cursor)
            if label != labels[node]:
                work -= set_label(tables, labels, fields, node, label, big_m)
        work -= 2 * fields.size
