import numpy as np
import scenes
from tasks.segment.photos import matches_labels

import mrfcli


def test_trimap_labels_unknown_region():
    image, expected = scenes.make_disc()
    trimap = np.full(expected.shape, 128, np.uint8)
    trimap[:5] = 0
    trimap[-5:] = 64
    trimap[25:35, 35:45] = 255
    assert matches_labels(mrfcli.segment(image, trimap=trimap) == 255, expected)
