import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, minimize_batch
from mrfcli.energy.distance import make_truncated_power

CYCLE = [[0, 1], [1, 2], [2, 3], [3, 0], [1, 1]]
TOPOLOGIES = [
    ((2, 3), (2, 2, 3), {}),
    ((2, 2), (3, 2, 2), {"offsets": [[0, 1], [-1, 0], [1, -1]]}),
    ((4,), (5,), {"edges": CYCLE}),
]


def make_costs(model_count, shape, edge_shape, label_count):
    rng = np.random.default_rng(0)
    return rng.integers(0, 100, (model_count, *shape, label_count)), rng.integers(0, 30, (model_count, *edge_shape))


def evaluate_batch(result, unary, weights, **shared):
    """Check the reported energies, and return each model with its optimum."""
    models = [Energy(*costs, **shared) for costs in zip(unary, weights, strict=True)]
    expected = [model.evaluate(labels) for model, labels in zip(models, result.labels, strict=True)]
    assert result.labels.shape == unary.shape[:-1]
    assert result.energy == pytest.approx(expected, rel=1e-12)
    return models, np.array(list(map(naive.compute_optimum, models)))


@pytest.mark.parametrize(("shape", "edge_shape", "topology"), TOPOLOGIES)
@pytest.mark.parametrize("kind", ["potts", "tables-per-edge"])
def test_minimize_batch_equals_brute_force(kind, shape, edge_shape, topology):
    label_count = 2 if kind == "potts" else 3
    unary, weights = make_costs(35, shape, edge_shape, label_count)
    distance = None if kind == "potts" else np.random.default_rng(1).integers(0, 5, (*edge_shape, 3, 3))
    result = minimize_batch(unary, weights, distance, **topology)
    _, optima = evaluate_batch(result, unary, weights, distance=distance, **topology)
    assert result.energy.dtype == np.int64
    assert result.energy.tolist() == optima.tolist()


@pytest.mark.parametrize(("shape", "edge_shape", "topology"), TOPOLOGIES)
def test_minimize_batch_is_near_brute_force_on_metric(shape, edge_shape, topology):
    unary, weights = make_costs(70, shape, edge_shape, 3)
    distance = make_truncated_power(3, 1)
    result = minimize_batch(unary, weights, distance, **topology)
    _, optima = evaluate_batch(result, unary, weights, distance=distance, **topology)
    assert result.energy.sum() <= 1.0005 * optima.sum()


def test_minimize_batch_solves_models_of_very_different_scales():
    unary, weights = make_costs(6, (2, 3), (2, 2, 3), 2)
    scales = np.array([1e-9, 1e9, 0.3] * 2).reshape(-1, 1, 1, 1)
    unary, weights = unary * scales, weights * scales
    unary[0, 0, 0, 0] = np.inf
    result = minimize_batch(unary, weights)
    assert result.energy == pytest.approx(evaluate_batch(result, unary, weights)[1], rel=1e-9, abs=0)


def test_minimize_batch_is_independent_of_threads():
    unary, weights = make_costs(400, (16, 16), (2, 16, 16), 3)
    expected, actual = (minimize_batch(unary, weights, threads=threads) for threads in (1, 3))
    assert np.array_equal(actual.labels, expected.labels)
    assert actual.energy[-1] == Energy(unary[-1], weights[-1]).evaluate(actual.labels[-1])


def test_minimize_batch_converts_tensors_and_shares_weights():
    unary, weights = make_costs(3, (2, 3), (2, 2, 3), 2)

    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return unary.astype(np.float16)

    expected = minimize_batch(unary, np.stack([weights[0]] * 3))
    assert minimize_batch(Tensor(), weights[0].tolist()).energy.tolist() == expected.energy.tolist()


@pytest.mark.parametrize(
    ("unary_shape", "weights", "message"),
    [
        ((2, 3), 1, r"unary must have the shape \(B, N, L\)"),
        ((3, 2, 2), [[1], [1]], r"weights must have the shape \(3, 1\) or \(1,\), not \(2, 1\)"),
        ((3, 2, 2), [[1], [1], [-1]], r"in model 2, weights\[0\] is -1"),
    ],
)
def test_minimize_batch_rejects_invalid_arrays(unary_shape, weights, message):
    with pytest.raises(InputError, match=message):
        minimize_batch(np.zeros(unary_shape), weights, edges=[[0, 1]])
