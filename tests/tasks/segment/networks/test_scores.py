"""Parsing a classifier's output, and refining it with the dense CRF."""

import numpy as np
import pytest
import scenes
import tifffile
from PIL import Image
from scipy.special import softmax

import mrfcli

ROWS, COLUMNS = np.indices((72, 96))
LABELS = np.select([np.hypot(ROWS - 30, COLUMNS - 28) < 19, abs(ROWS - 40) + abs(COLUMNS - 72) < 21], [1, 2])
IMAGE = scenes.add_noise(np.array([[90, 130, 90], [170, 90, 80], [80, 100, 170]])[LABELS], 8)
LOGITS = 8 * np.eye(3)[LABELS].reshape(9, 8, 12, 8, 3).mean((1, 3)).transpose(2, 0, 1) - 3  # (3, 9, 12)


def compute_accuracy(actual, expected=LABELS):
    return (actual == expected).mean()


@pytest.mark.parametrize(
    ("array", "expected_kind", "expected_shape"),
    [
        (LOGITS[None].astype(np.float16), "logits", "(1, L=3, 9, 12)"),
        (LOGITS.transpose(1, 2, 0), "logits", "(9, 12, L=3)"),
        (np.log(softmax(LOGITS, 0)), "logits", "(L=3, 9, 12)"),
        (softmax(LOGITS, 0), "probabilities", "(L=3, 9, 12)"),
        (100 * softmax(LOGITS, 0), "probabilities", "(L=3, 9, 12)"),
    ],
)
def test_parse_scores_gives_same_labels_for_every_encoding(shell, array, expected_kind, expected_shape):
    scenes.save_image("i.png", IMAGE)
    np.save("p.npy", array)
    np.savez("p.npz", logits=array, image=IMAGE, step=3)
    tifffile.imwrite("p.tif", array, photometric="minisblack")
    expected = mrfcli.segment(IMAGE, probabilities=LOGITS)
    for name in ("p.npy", "p.npz", "p.tif"):
        report = shell.run_json(f"segment i.png --probabilities {name} -o o.npy")
        assert report["probabilities"]["read_as"] == expected_kind
        assert name == "p.tif" or report["probabilities"]["shape"] == expected_shape
        assert compute_accuracy(np.load("o.npy"), expected) > 0.999


@pytest.mark.parametrize("label_axis", [0, 2])
def test_parse_scores_finds_label_axis_of_cube_by_variation(label_axis):
    absent_logits = np.random.default_rng(0).normal(-9, 0.1, (6, 9, 9)) - np.arange(6)[:, None, None] % 2 * 9
    logits = np.moveaxis(np.concatenate([LOGITS[:, :, :9], absent_logits]), 0, label_axis)
    assert compute_accuracy(mrfcli.segment(IMAGE[:, :72], probabilities=logits), LABELS[:, :72]) > 0.99


def test_parse_scores_rejects_ambiguous_label_axis():
    with pytest.raises(mrfcli.InputError, match="labels_axis"):
        mrfcli.segment(IMAGE[:, :72], probabilities=np.random.default_rng(0).normal(0, 3, (9, 9, 9)))


def test_parse_scores_rejects_transposed_aspect_ratio():
    with pytest.raises(mrfcli.InputError, match="proportions"):
        mrfcli.segment(IMAGE, probabilities=LOGITS.repeat(3, 1).repeat(3, 2).swapaxes(1, 2))


def test_probabilities_archive_with_two_maps_needs_array_name(shell):
    scenes.save_image("i.png", IMAGE)
    np.savez("p.npz", a=LOGITS, b=LOGITS)
    assert "network.array" in shell.run_expecting_error("segment i.png --probabilities p.npz -o o.npy")
    shell("segment i.png --probabilities p.npz --set network.array=b -o o.npy")


@pytest.mark.parametrize("name", ["gray.png", "palette.png", "ids.npy"])
def test_class_map_is_restored_with_its_ids(shell, name):
    expected = np.array([0, 15, 7])[LABELS]
    is_mislabeled = np.random.default_rng(0).random(LABELS.shape) < 0.1
    class_map = np.select([is_mislabeled, abs(COLUMNS - 30) < 3], [7, 255], expected)
    if name == "ids.npy":
        np.save(name, class_map)
    else:
        image = Image.fromarray(class_map.astype(np.uint8))
        if name == "palette.png":
            image.putpalette(np.random.default_rng(0).bytes(768))
        image.save(name)
    scenes.save_image("i.png", IMAGE)
    assert shell.run_json(f"segment i.png --probabilities {name} -o o.npy")["probabilities"]["read_as"] == "classes"
    assert compute_accuracy(np.load("o.npy"), expected) > 0.99


def test_dense_crf_aligns_boundaries_with_image_edges():
    assert compute_accuracy(mrfcli.segment(IMAGE, probabilities=LOGITS, smoothness={"weight": 0})) < 0.99
    for image in (IMAGE, IMAGE[..., 1], IMAGE.repeat(2, 2)):
        assert compute_accuracy(mrfcli.segment(image, probabilities=LOGITS)) > 0.997


def test_dense_crf_preserves_confident_thin_line():
    expected = abs(ROWS - COLUMNS / 3 - 20) < 1.2
    actual = mrfcli.segment(scenes.add_noise(120 - 40 * expected, 12), probabilities=np.where(expected, 0.9, 0.1)) > 0
    assert (actual & expected).sum() > 0.9 * (actual | expected).sum()


def test_dense_crf_refines_low_resolution_logits_of_volume():
    scan, expected = (array[:, :36, :45] for array in scenes.make_ball()[:2])
    logits = 10 * (expected.reshape(1, 1, 10, 3, 12, 3, 15, 3).mean((3, 5, 7)) - 0.3)
    unrefined = mrfcli.run_segment(scan, probabilities=logits, axes="ZYX", smoothness={"weight": 0})
    refined = mrfcli.run_segment(scan, probabilities=logits, axes="ZYX", smoothness={"weight": 160})
    assert (refined.array != expected).sum() < (unrefined.array != expected).sum() / 3
    assert compute_accuracy(refined.probabilities.argmax(-1), refined.array) > 0.999


def test_dense_crf_class_bias_enlarges_class():
    actual = mrfcli.segment(np.zeros_like(IMAGE), probabilities=LOGITS, dense={"class_bias": [0, 4, 0]})
    assert (actual == 1).sum() > 1.1 * (LABELS == 1).sum()


def test_dense_crf_rejects_wrong_number_of_class_weights():
    with pytest.raises(mrfcli.InputError, match="3 labels"):
        mrfcli.segment(IMAGE, probabilities=LOGITS, dense={"class_weights": [1, 1]})


@pytest.fixture
def report(shell):
    """Segment with an inactive label 1, and write the labels, the refined probabilities and the model."""
    scenes.save_image("i.png", IMAGE)
    np.save("p.npy", np.insert(LOGITS, 1, -20, 0))
    return shell.run_json("segment i.png --probabilities p.npy -o o.npy --refined r.npy --save-model m.npz")


def test_inactive_label_does_not_shift_ids(report):
    assert compute_accuracy(np.load("o.npy"), np.array([0, 2, 3])[LABELS]) > 0.997


def test_probabilities_output_agrees_with_labels(report):
    refined = np.load("r.npy")
    assert refined.shape == (*LABELS.shape, 4)
    assert np.allclose(refined.sum(2), 1, atol=1e-5)
    assert compute_accuracy(refined.argmax(2), np.load("o.npy")) > 0.999


def test_save_model_gives_reported_energy(report):
    with np.load("m.npz") as model:
        assert mrfcli.Energy(**model).evaluate(np.load("o.npy")) == report["energy"] >= report["lower_bound"]


def test_probabilities_output_requires_probabilities(shell):
    scenes.save_image("i.png", IMAGE)
    assert "--probabilities" in shell.run_expecting_error("segment i.png --classes 2 -o o.npy --refined r.npy")
