import numpy as np
import pytest
import scenes
from tasks.segment.photos import COLUMNS, ROWS, make_disc_mask, make_photo

import mrfcli


@pytest.mark.parametrize("name", ["rough.png", "rough.jpg", "cutout.png"])
def test_rough_mask_loses_95_percent_of_its_errors(shell, name):
    mask = make_disc_mask(75, 100, 55)
    image = make_photo(mask)
    rough = 255 * make_disc_mask(77, 98, 56).astype(np.uint8)
    scenes.save_image("in.png", image)
    scenes.save_image(name, np.dstack([image, rough]) if "cutout" in name else rough)
    shell(f"segment in.png --previous {name} -o out.png")
    expected = 255 * mask
    assert (scenes.load_image("out.png") != expected).sum() < 0.05 * (rough != expected).sum()


def test_rough_mask_keeps_all_ids_of_label_map(shell):
    atlas = (ROWS // 30 * 8 + COLUMNS // 25).astype(np.uint8)
    np.save("atlas.npy", atlas)
    scenes.save_image("in.png", atlas * 37 % 251)
    shell("segment in.png --previous atlas.npy -o out.npy")
    assert len(np.unique(np.load("out.npy"))) == 40


def test_rough_mask_keeps_ids_across_time_points():
    left, right = make_disc_mask(75, 45, 25), make_disc_mask(75, 155, 25)
    series = np.stack([make_photo(left), make_photo(left | right)])
    actual = mrfcli.segment(series, previous=np.stack([left * 1, left + 2 * right]), axes="TYXC")
    assert actual[:, 75, 45].tolist() == [1, 1]
