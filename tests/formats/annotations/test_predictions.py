import numpy as np
import pytest
import scenes
import tifffile


@pytest.mark.parametrize("label_count", [2, 3, 4, 6])
@pytest.mark.parametrize("label_axis", [0, 2])
@pytest.mark.parametrize("suffix", ["tif", "npy"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_predictions_accept_labels_on_first_or_last_axis(shell, label_count, label_axis, suffix):
    image, mask = scenes.make_disc()
    scenes.save_image("disc.png", image)
    expected = mask * (label_count - 1)
    probabilities = np.moveaxis(np.eye(label_count, dtype=np.float32)[expected] * 0.8 + 0.02, 2, label_axis)
    (np.save if suffix == "npy" else tifffile.imwrite)(f"p.{suffix}", probabilities)
    shell(f"segment disc.png --probabilities p.{suffix} -o o.npy")
    assert np.array_equal(np.load("o.npy"), expected)


@pytest.mark.parametrize("name", ["tagged.tif", "transparent.png"])
def test_predictions_keep_declared_nodata(shell, name):
    image, mask = scenes.make_disc()
    scenes.save_image("disc.png", image)
    is_nodata = np.indices(mask.shape)[1] < 4
    levels = np.where(is_nodata, 255, 20 + 200 * mask).astype(np.uint8)
    tifffile.imwrite("tagged.tif", levels, extratags=[(42113, "s", 0, "255", True)])
    scenes.save_image("transparent.png", np.dstack([levels, np.uint8(255) * ~is_nodata]))
    shell(f"segment disc.png --probabilities {name} -o o.npy")
    assert np.array_equal(np.load("o.npy"), np.where(is_nodata, 255, mask))
