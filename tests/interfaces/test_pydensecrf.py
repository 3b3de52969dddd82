import numpy as np
import pytest
import scenes
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mrfcli.interfaces.pydensecrf import densecrf, utils

HEIGHT, WIDTH, LABEL_COUNT = 18, 22, 3
UNARY = np.random.default_rng(0).uniform(0, 3, (LABEL_COUNT, HEIGHT * WIDTH)).astype(np.float32)
IMAGE = scenes.add_noise(np.indices((HEIGHT, WIDTH, 3)).sum(0) * 4, 5)


def make_random_model(module, seed):
    rng = np.random.default_rng(seed)
    model = module.DenseCRF2D(WIDTH, HEIGHT, LABEL_COUNT)
    model.setUnaryEnergy(UNARY)
    compatibilities = [2, *(rng.normal(size=(LABEL_COUNT,) * ndim).astype(np.float32) for ndim in (1, 2))]
    gaussian, bilateral, general = (compatibilities[index] for index in rng.permutation(3))
    model.addPairwiseGaussian(tuple(rng.uniform(1, 4, 2)), gaussian)
    model.addPairwiseBilateral(rng.uniform(5, 30), tuple(rng.uniform(5, 20, 3)), IMAGE, bilateral)
    features = rng.normal(0, 3, (1 + seed, HEIGHT * WIDTH)).astype(np.float32)
    model.addPairwiseEnergy(features, general / 20, seed % 3, seed % 4)
    return model


@pytest.mark.parametrize("seed", range(8))
def test_inference_matches_pydensecrf(seed):
    peer, model = (make_random_model(module, seed) for module in (pytest.importorskip("pydensecrf.densecrf"), densecrf))
    expected, actual = peer.inference(4), model.inference(4)
    assert np.abs(actual - np.array(expected)).mean() < 1e-3
    assert model.klDivergence(actual) == pytest.approx(peer.klDivergence(expected), abs=1)


def test_inference_approximates_exact_mean_field():
    model = densecrf.DenseCRF(HEIGHT * WIDTH, LABEL_COUNT)
    model.setUnaryEnergy(UNARY)
    features = utils.create_pairwise_bilateral((3, 3), 15, IMAGE[..., 0])
    model.addPairwiseEnergy(features, 3)
    kernel = np.exp(-0.5 * cdist(features.T, features.T, "sqeuclidean"))
    kernel /= np.sqrt(np.outer(kernel.sum(0), kernel.sum(0)))
    expected = softmax(-UNARY, 0)
    for _ in range(3):
        expected = softmax(3 * expected @ kernel - UNARY, 0)
    assert np.abs(model.inference(3) - expected).mean() < 0.01 < np.abs(model.inference(0) - expected).mean() / 3


def test_step_inference_equals_inference():
    model = make_random_model(densecrf, 0)
    marginals, *workspaces = model.startInference()
    for _ in range(2):
        model.stepInference(marginals, *workspaces)
    assert np.array_equal(marginals, model.inference(2))


def test_logistic_unary_multiplies_features():
    model = densecrf.DenseCRF(HEIGHT * WIDTH, 2)
    model.setUnary(densecrf.LogisticUnary(np.eye(2, 3, dtype=np.float32), UNARY))
    assert np.allclose(model.inference(1), softmax(-UNARY[:2], 0))


@pytest.mark.parametrize(
    ("method", "arguments", "expected"),
    [
        ("setUnaryEnergy", (UNARY.T,), "Bad shape for unary energy"),
        ("setUnaryEnergy", (UNARY.astype(float),), "dtype mismatch"),
        ("addPairwiseEnergy", (UNARY[:, 1:], 1), "Bad shape for pairwise energy"),
        ("addPairwiseEnergy", (UNARY * np.nan, 1), "finite"),
        ("addPairwiseGaussian", (1, np.ones(2, np.float32)), "Bad shape for compat"),
        ("addPairwiseBilateral", (1, 1, IMAGE.swapaxes(0, 1), 1), "Bad shape for pairwise bilateral"),
    ],
)
def test_dense_crf_rejects_invalid_array(method, arguments, expected):
    with pytest.raises(ValueError, match=expected):
        getattr(densecrf.DenseCRF2D(WIDTH, HEIGHT, LABEL_COUNT), method)(*arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("unary_from_labels", (IMAGE.astype(int) % 4, 3, 0.7)),
        ("unary_from_labels", (IMAGE.astype(int) % 4, 4, 0.7, False)),
        ("compute_unary", (IMAGE.astype(int) % 4, 3)),
        ("unary_from_softmax", (softmax(9 * UNARY, 0),)),
        ("unary_from_softmax", (softmax(UNARY, 0), 0.6, None)),
        ("softmax_to_unary", (softmax(UNARY, 0), 0.6)),
        ("create_pairwise_gaussian", ((1, 2, 3), (4, 5, 6))),
        ("create_pairwise_bilateral", ((2, 3), (4, 5, 6), IMAGE, 2)),
        ("create_pairwise_bilateral", ((2, 3), (4,), IMAGE, 2)),
        ("create_pairwise_bilateral", ((2, 3, 4), 5, IMAGE)),
    ],
)
def test_utils_match_pydensecrf(name, arguments):
    expected = getattr(pytest.importorskip("pydensecrf.utils"), name)(*arguments)
    np.testing.assert_allclose(getattr(utils, name)(*arguments), expected, atol=1e-5, strict=True)
