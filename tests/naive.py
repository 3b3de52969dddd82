"""Brute-force reference implementations, and seeded random models."""

import itertools

import numpy as np

from mrfcli import Energy, terms

EIGHT_CONNECTED = [[0, 1], [1, 0], [1, 1], [1, -1]]


def enumerate_labelings(energy):
    return np.array(list(itertools.product(range(energy.label_count), repeat=energy.node_count)), np.int32)


def list_edges(energy):
    """Return each edge's tail, head, and index in the weights."""
    if energy.offsets is None:
        return [(tail, head, (index,)) for index, (tail, head) in enumerate(energy.edges)]
    return [
        (np.ravel_multi_index(tail, energy.shape), np.ravel_multi_index(head, energy.shape), (group, *tail))
        for group, offset in enumerate(energy.offsets)
        for tail in np.ndindex(energy.shape)
        for head in [tail + offset]
        if (head >= 0).all() and (head < energy.shape).all()
    ]


def evaluate_labelings(energy, labelings):
    """Return the energy of each row of `labelings`."""
    unary = energy.unary.reshape(energy.node_count, -1).astype(float)
    values = unary[np.arange(energy.node_count), labelings].sum(1)
    for tail, head, index in list_edges(energy):
        table = energy.distance[index[: energy.distance.ndim - 2]]
        costs = table[labelings[:, tail], labelings[:, head]].astype(float)
        if weight := energy.weights[index]:
            values[costs != 0] += float(weight) * costs[costs != 0]
    for term in energy.terms:
        values += [term.evaluate(labels.reshape(energy.shape)) for labels in labelings]
    return values


def compute_optimum(energy):
    return evaluate_labelings(energy, enumerate_labelings(energy)).min()


def compute_best_expansion(energy, labels):
    """Return the minimum energy over all expansion moves from `labels`."""
    moves = np.array(list(itertools.product([False, True], repeat=energy.node_count)))
    expansions = (np.where(moves, label, labels.ravel()) for label in range(energy.label_count))
    return min(evaluate_labelings(energy, labelings).min() for labelings in expansions)


def make_random_distance(rng, kind, count):
    gap = abs(np.subtract.outer(range(count), range(count)))
    if kind in ("potts", "linear", "quadratic"):
        return {"potts": 2 * (gap > 0), "linear": np.minimum(2 * gap, 5), "quadratic": np.minimum(gap**2, 7)}[kind]
    if kind == "any":
        return rng.integers(-3, 8, (count, count))
    table = rng.integers(1, 9, (count, count)) * (gap > 0)
    for via in range(count if kind == "metric" else 0):
        table = np.minimum(table, table[:, via, None] + table[via])
    return table


def make_random_energy(seed, kind="potts", label_count=3, form=None, shape=(2, 3), scale=1):
    """Return a small model. By default, `form` cycles with `seed` through 4- and 8-connected grids and graphs."""
    rng = np.random.default_rng(seed)
    form = form or ("four", "eight", "graph")[seed % 3]
    unary = rng.integers(-10, 30, (*shape, label_count)) * scale
    distance = make_random_distance(rng, kind, label_count)
    if form == "graph":
        count = shape[0] * shape[1]
        tails = rng.integers(0, count, 2 * count)
        edges = np.stack([tails, (tails + rng.integers(1, count, len(tails))) % count], 1)
        return Energy(unary.reshape(count, -1), rng.integers(0, 6, len(edges)) * scale, distance, edges=edges)
    all_offsets = [offset for offset in itertools.product((-1, 0, 1), repeat=len(shape)) if offset > (0,) * len(shape)]
    offsets = {
        "four": EIGHT_CONNECTED[:2],
        "eight": EIGHT_CONNECTED,
        "odd": [[-1, 2], [0, -1], [2, 0], [50, 0]],
        "axes": np.eye(len(shape), dtype=int),
        "around": all_offsets,
        "skew": [offset for offset in rng.integers(-2, 3, (5, len(shape))) if offset.any()],
    }[form]
    return Energy(unary, rng.integers(0, 6, (len(offsets), *shape)) * scale, distance, offsets)


def make_frustrated_energy(seed, label_count, scale=1):
    """Return a model with small unary costs and repulsive edges, whose LP relaxation often has a gap."""
    energy = make_random_energy(seed, "any", label_count, ("eight", "graph")[seed % 4 // 2])
    rng = np.random.default_rng(seed)
    distance = 5 * np.eye(label_count, dtype=int) + rng.integers(0, 3, (label_count, label_count))
    if energy.offsets is None:
        distance = np.where(rng.random((len(energy.edges), 1, 1)) < 0.7, distance, 7 - distance)
    return energy.replace(unary=(energy.unary // 4 + 5) * scale, weights=energy.weights * scale, distance=distance)


def make_random_term(seed, kind, node_count, label_count, scale=1):
    rng = np.random.default_rng([seed, 1])
    min_size = 2 if kind == "robust" else 1
    cliques = [rng.choice(node_count, rng.integers(min_size, node_count + 1), replace=False) for _ in range(3)]
    weights = rng.integers(1, 4, sum(map(len, cliques)))
    if kind in ("polynomial", "negative"):
        max_cost = 0 if kind == "negative" else 40
        return terms.Polynomial([(clique, rng.integers(-40, max_cost) * scale) for clique in cliques])
    if kind in ("envelopes", "falling"):
        slopes = rng.integers(-6, 1 if kind == "falling" else 7, 12)
        line_labels = rng.integers(0, label_count, (3, 4))
        offsets = rng.integers(0, 20, 12) - 3 * slopes
        return terms.Envelopes(cliques, line_labels, slopes * scale, offsets * scale, weights)
    if kind == "robust":
        clique_weights = np.split(weights, np.cumsum([len(clique) for clique in cliques[:-1]]))
        half_totals = np.array([part.sum() // 2 for part in clique_weights])
        base = rng.integers(0, 4, label_count) * scale
        return terms.robust_pn(cliques, label_count, 4 * scale, 4 * half_totals * scale, base, weights)
    if kind == "label_costs":
        subsets = [*([label] for label in range(label_count)), rng.choice(label_count, 2, replace=False)]
        return terms.LabelCosts(rng.integers(0, 25, label_count + 1) * scale, subsets)
    if kind == "cooccurrence":
        return terms.Cooccurrence(np.triu(rng.integers(0, 15, (label_count, label_count))) * scale)
    scopes = [clique[:3] for clique in cliques]
    return terms.Factors(scopes, [rng.integers(0, 25, (label_count,) * len(scope)) * scale for scope in scopes])
