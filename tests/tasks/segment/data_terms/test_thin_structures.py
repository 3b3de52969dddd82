import numpy as np
import pytest
from tasks.segment.photos import COLUMNS, ROWS, make_disc_mask, make_photo

import mrfcli
from mrfcli.imaging.filters import dilate_mask
from mrfcli.tasks.segment.data_terms import grabcut


@pytest.mark.parametrize("mode", ["scribbles", "trimap"])
def test_thin_structures_survive_downsampling(monkeypatch, mode):
    monkeypatch.setattr(grabcut, "REFERENCE_PIXELS", 2000)
    spoke = (abs(ROWS - 75 - (COLUMNS - 50) / 5) < 1) & (COLUMNS > 50) & (COLUMNS < 180)
    expected = make_disc_mask(75, 50, 30) | spoke
    inputs = {
        "scribbles": np.select([make_disc_mask(75, 50, 6), abs(ROWS - 75) == 60], [1, 2]),
        "trimap": np.select([make_disc_mask(75, 50, 20), dilate_mask(expected, 15)], [255, 128]).astype(np.uint8),
    }
    actual = np.isin(mrfcli.segment(make_photo(expected), **{mode: inputs[mode]}), (1, 255))
    assert (actual != expected).sum() < 10
