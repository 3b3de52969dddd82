from itertools import product

import numpy as np
from scipy.sparse import coo_array, csgraph

from mrfcli.tasks.segment.data_terms.geodesic import GeodesicGraph

TWENTY_SIX_CONNECTED = tuple(offset for offset in product((-1, 0, 1), repeat=3) if offset > (0, 0, 0))


def test_geodesic_distance_matches_dijkstra():
    shape = (4, 5, 6)
    lengths = np.random.default_rng(0).uniform(1, 1.5, (13, *shape)).astype(np.float32)
    edges = [
        (lengths[index][tail], np.ravel_multi_index(tail, shape), np.ravel_multi_index(head, shape))
        for index, offset in enumerate(TWENTY_SIX_CONNECTED)
        for tail in np.ndindex(shape)
        if ((head := np.add(tail, offset)) >= 0).all() and (head < shape).all()
    ]
    weights, *endpoints = zip(*edges, strict=True)
    expected = csgraph.dijkstra(coo_array((weights, endpoints), (120, 120)), directed=False, indices=45)
    actual = GeodesicGraph(lengths, TWENTY_SIX_CONNECTED).compute_distance(np.arange(120).reshape(shape) == 45)
    assert np.allclose(actual.ravel(), expected, rtol=1e-5)
