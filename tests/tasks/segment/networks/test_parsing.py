"""Each encoding and layout of a classifier's output gives the labels that it encodes."""

import numpy as np
import pytest
import scenes
from scipy.ndimage import gaussian_filter, zoom
from scipy.special import expit

from mrfcli import InputError
from mrfcli.assumptions import collect_assumptions
from mrfcli.imaging.raster import as_raster
from mrfcli.tasks.segment.config import PredictionFormatConfig
from mrfcli.tasks.segment.networks.parsing import parse_scores

ROWS, COLUMNS = np.indices((60, 120))
LABELS = np.select([np.hypot(ROWS - 20, COLUMNS - 28) < 15, abs(ROWS - 36) + abs(COLUMNS - 82) < 21], [1, 2])
IMAGE = scenes.add_noise(np.array([[90, 130, 90], [170, 90, 80], [80, 100, 170]])[LABELS], 8)
MASK = LABELS > 0
SOFT = gaussian_filter(MASK * 1.0, 2)
SHARP = gaussian_filter(MASK * 1.0, 0.6)
NOISY = (0.6 * MASK + 0.2 + np.random.default_rng(0).normal(0, 0.1, MASK.shape)).clip(0, 1)
ONE_HOT = gaussian_filter(np.eye(3)[LABELS], (1, 1, 0))
VOC_COLORS = np.array([(0, 0, 0), (128, 0, 0), (192, 128, 128)], np.uint8)


def parse_labels(array, image=IMAGE, axes=None, **config):
    """Return the most probable ids at the image's size, and the assumptions by key."""
    raster = as_raster("image", image, axes)
    with collect_assumptions() as assumptions:
        scores = parse_scores(array, raster, PredictionFormatConfig(**config))
    logits = scores.compute_logits(raster.shape, tuple(slice(0, length) for length in raster.shape))
    return np.array(scores.ids)[logits.argmax(0)], {each.key: each.value for each in assumptions}


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("scale", [100, 255])
@pytest.mark.parametrize("probability", [SOFT, SHARP, NOISY], ids=["soft", "sharp", "noisy"])
def test_parse_scores_infers_scale_of_probabilities(probability, scale, dtype):
    labels, assumptions = parse_labels((scale * probability).round().astype(dtype))
    assert assumptions == {"network.kind": "probabilities", "network.scale": scale}
    assert np.mean(labels == MASK) > 0.99


@pytest.mark.parametrize(
    ("array", "expected_kind", "expected"),
    [
        (255 * SOFT, "probabilities", MASK),
        (np.uint8(np.round(10 * NOISY) * 25.5), "probabilities", MASK),
        (np.uint8(255 * np.dstack([SOFT] * 3)), "probabilities", MASK),
        (np.int8(200 * SOFT - 100), "logits", MASK),
        (np.int8(12 * SOFT - 6), "logits", MASK),
        (np.uint8(60 + 150 * ONE_HOT), "logits", LABELS),
        (np.uint8(255 * ONE_HOT), "probabilities", LABELS),
        (expit(12 * ONE_HOT[..., 1:] - 6), "probabilities", LABELS),
        (12 * ONE_HOT[..., 1:] - 6, "logits", LABELS),
        (np.eye(3, dtype=bool)[LABELS][..., 1:], "probabilities", LABELS),
        (VOC_COLORS[LABELS], "classes", np.array([0, 1, 15])[LABELS]),
        (np.uint8([(7, 9, 9), (70, 70, 70), (128, 64, 128)])[LABELS], "classes", LABELS),
        *(
            (np.array(ids, dtype)[LABELS], "classes", np.array(ids)[LABELS])
            for ids, dtype in [
                ([0, 150, 220], np.uint8),
                ([0, 127, 255], np.uint8),
                ([0, 1002, 2035], np.uint16),
                ([7, 26001, 600_000], np.int32),
            ]
        ),
    ],
)
def test_parse_scores_infers_kind(array, expected_kind, expected):
    labels, assumptions = parse_labels(array)
    assert assumptions["network.kind"] == expected_kind
    assert np.mean(labels == expected) > 0.98


def test_parse_scores_rejects_ambiguous_scale_unless_given():
    array = np.uint8(80 * SOFT)
    with pytest.raises(InputError, match=r'"scale": 100.*"scale": 255'):
        parse_labels(array)
    assert parse_labels(array, scale=100)[0].any()
    assert not parse_labels(array, scale=255)[0].any()


def test_parse_scores_adds_no_background_if_included():
    assert parse_labels(ONE_HOT[..., 1:], background="included")[0].max() == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_parse_scores_reads_masked_entries_as_nodata(dtype):
    array = np.ma.masked_array(np.where(COLUMNS < 9, 255, 100 * SOFT).astype(dtype), COLUMNS < 9)
    scores = parse_scores(array, as_raster("image", IMAGE), PredictionFormatConfig())
    assert scores.scale == 100
    assert np.array_equal(scores.find_missing(MASK.shape), COLUMNS < 9)


@pytest.mark.parametrize(("padding", "rows"), [("none", (0, 0)), ("end", (0, 30)), ("center", (15, 15))])
def test_parse_scores_infers_padding(padding, rows):
    array = np.pad(zoom(SOFT, (1 - sum(rows) / 60, 0.5), order=1), (rows, (0, 0)))
    labels, assumptions = parse_labels(array)
    assert assumptions["network.padding"] == padding
    assert np.mean(labels == MASK) > 0.98
    assert np.mean(parse_labels(array, padding="end" if padding == "none" else "none")[0] == MASK) < 0.9


def test_parse_scores_assumes_no_padding_without_evidence():
    assert parse_labels(np.zeros((32, 32)))[1]["network.padding"] == "none"


@pytest.mark.parametrize("order", ["same", "reversed"])
def test_parse_scores_infers_axis_order_of_cube(order):
    mask = np.zeros((20, 20, 20), bool)
    mask[2:8, 5:15, 10:18] = True
    scan, one_hot = scenes.add_noise(100 + 60 * mask, 12), np.stack([~mask, mask]) * 1.0
    array = one_hot if order == "same" else one_hot.transpose(0, 3, 2, 1)
    labels, assumptions = parse_labels(array, scan, "ZYX")
    assert assumptions["network.axis_order"] == order
    assert np.array_equal(labels, mask)
    assert np.array_equal(parse_labels(array, scan, "ZYX", axis_order="same")[0], array[1])
