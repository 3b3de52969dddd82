import numpy as np
import pytest

from mrfcli.energy.model import Energy
from mrfcli.tasks.stereo.matching.cost_volume import allocate_volume
from mrfcli.tasks.stereo.matching.semi_global import run_semi_global_matching


def compute_messages(unary, weights, distance):
    """Return the messages that run along the first axis."""
    messages = np.zeros(unary.shape, int)
    for step in range(1, len(unary)):
        costs = (unary[step - 1] + messages[step - 1])[:, :, None] + weights[step - 1, :, None, None] * distance
        messages[step] = costs.min(1) - costs.min((1, 2))[:, None]
    return messages


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (20, 7, 16), (5, 140, 37)])
def test_semi_global_matching_equals_dynamic_programming(shape):
    rng = np.random.default_rng(0)
    unary = allocate_volume(shape)
    unary[...] = rng.integers(60, size=shape)
    weights = rng.integers(20, size=(2, *shape[:2])).astype(np.int16)
    steps = abs(np.subtract.outer(*[np.arange(shape[2])] * 2))
    distance = np.where(steps > 1, 3, steps)
    beliefs = unary.astype(int)
    for axis in (0, 1):
        costs, edges = unary.swapaxes(0, axis), weights[1 - axis].swapaxes(0, axis)[:-1]
        backward = compute_messages(costs[::-1], edges[::-1], distance)[::-1]
        beliefs += (compute_messages(costs, edges, distance) + backward).swapaxes(0, axis)
    assert np.array_equal(run_semi_global_matching(Energy(unary, weights, distance)), beliefs.argmin(2))
