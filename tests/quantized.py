"""Random models for the tests of quantization, and the integer energy that the kernels minimize."""

import naive
import numpy as np

from mrfcli.energy.quantization.integer import quantize_cost

SEEDS = range(24)


def make_model(seed, scale=1):
    """Return a small model. `seed` selects the topology, the distance, and a table for all, per offset or per edge."""
    energy = naive.make_random_energy(seed, ("potts", "linear", "quadratic", "any")[seed % 4], scale=scale)
    rng = np.random.default_rng(seed)
    leading_shape = ((), energy.weights.shape[:1], energy.weights.shape)[seed // 4 % 3]
    return energy.replace(distance=energy.distance * rng.integers(1, 4, (*leading_shape, 1, 1)))


def make_float_model(seed, scale=1.0):
    """Return `make_model` with costs that no scale makes integers."""
    energy = make_model(seed, scale)
    rng = np.random.default_rng(seed)
    unary = energy.unary * rng.uniform(0.5, 1, energy.unary.shape)
    weights = energy.weights * rng.uniform(0.5, 1, energy.weights.shape)
    return energy.replace(unary=unary, weights=weights, distance=energy.distance * np.pi)


def evaluate_integer_energies(energy, costs):
    """Return the exact integer energy of every labeling under `costs`, and the sum of the unary minima."""
    unary = energy.unary.reshape(energy.node_count, -1)
    integers = [[int(quantize_cost(cost, row.min(), costs.scale, costs.ceiling)) for cost in row] for row in unary]
    labelings = naive.enumerate_labelings(energy)
    values = np.array(integers, object)[np.arange(energy.node_count), labelings].sum(1)
    for tail, head, index in naive.list_edges(energy):
        table = costs.distance[index[: costs.distance.ndim - 2]].astype(object)
        values += int(costs.weights[index]) * table[labelings[:, tail], labelings[:, head]]
    return values, unary.min(1).sum().item()


def evaluate_all(energy):
    return naive.evaluate_labelings(energy, naive.enumerate_labelings(energy))
