import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mrfcli.formats.annotations.coco import encode_coco, merge_coco

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # from pycocotools


def write_squares(name):
    image = np.random.default_rng(0).integers(20, 40, (40, 70, 3), np.uint8)
    image[10:30, 8:28] += 150
    image[12:26, 45:60, 0] += 150
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(name)


def read_json(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("seed", range(6))
def test_encode_coco_agrees_with_pycocotools(tmp_path, seed):
    coco, masks = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.mask")
    labels = np.random.default_rng(seed).integers(0, 9, (4, 5)).repeat(1 + 9 * seed, 0).repeat(1 + 7 * seed, 1)
    (tmp_path / "a.json").write_bytes(encode_coco("a.png", labels, range(10), are_instances=False))
    dataset = coco.COCO(tmp_path / "a.json")
    assert [annotation["category_id"] for annotation in dataset.anns.values()] == np.unique(labels).tolist()
    for annotation in dataset.anns.values():
        expected = labels == annotation["category_id"]
        assert np.array_equal(dataset.annToMask(annotation), expected)
        assert annotation["area"] == expected.sum()
        assert annotation["bbox"] == masks.toBbox(annotation["segmentation"]).tolist()


def test_merge_coco_keeps_categories_with_one_id_apart():
    parts = [("a.png", encode_coco("a.png", np.eye(2, dtype=int), [1], kind)) for kind in (True, False)]
    document = json.loads(merge_coco(parts))
    assert document["categories"] == [{"id": 1, "name": "object"}, {"id": 2, "name": "label 1"}]
    assert [(each["image_id"], each["category_id"]) for each in document["annotations"]] == [(1, 1), (1, 2)]


def test_annotations_have_one_object_per_box(shell):
    write_squares("a.png")
    shell("segment a.png --box 4,5,33,35 --box 40,6,65,32 -o ids.png --annotations a.json")
    document = read_json("a.json")
    assert document["images"] == [{"id": 1, "file_name": "a.png", "height": 40, "width": 70}]
    assert [each["bbox"] for each in document["annotations"]] == [[8, 10, 20, 20], [45, 12, 15, 14]]
    assert document["categories"] == [{"id": 1, "name": "object"}]


def test_annotations_reject_a_volume(shell):
    np.save("a.npy", np.zeros((6, 20, 20)))
    assert "--annotations" in shell.run_expecting_error("segment a.npy --classes 2 -o b.npy --annotations a.json")


def test_batch_gathers_annotations_of_skipped_jobs_and_not_of_failed_ones(shell):
    line = "batch images --box 4,5,33,35 -o out --annotations all.json -j 1"
    for name in "ab":
        write_squares(f"images/{name}.png")
    shell(line)
    write_squares("images/c.png")
    Path("images/b.png").write_bytes(b"truncated")
    assert shell.run_json(line, status=1)["counts"] == {"skipped": 1, "failed": 1, "done": 1}
    document = read_json("all.json")
    assert [(image["id"], image["file_name"]) for image in document["images"]] == [(1, "a.png"), (2, "c.png")]
    assert [(each["id"], each["image_id"], each["area"]) for each in document["annotations"]] == [
        (1, 1, 400),
        (2, 2, 400),
    ]
