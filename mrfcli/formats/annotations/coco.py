"""Write label maps as COCO JSON, with run-length encoded masks, and merge such files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mrfcli.arrays import Array


def encode_coco(file_name: str, labels: Array, ids: Iterable[int], are_instances: bool) -> bytes:
    """Annotate each of `ids` in the (H, W) `labels`: as one instance of "object", or as a category with that id."""
    height, width = labels.shape
    pixels = labels.T.ravel()  # COCO's runs follow the columns
    bounds = np.r_[0, np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, pixels.size]
    run_ids = pixels[bounds[:-1]]
    categories = {1: "object"} if are_instances else {}
    annotations: list[dict[str, Any]] = []
    for label_id in ids:
        category_id = 1 if are_instances else label_id
        categories.setdefault(category_id, f"label {label_id}")
        if not (runs := np.flatnonzero(run_ids == label_id)).size:
            continue
        starts, stops = bounds[runs], bounds[runs + 1]
        (first_columns, first_rows), (last_columns, last_rows) = np.divmod(starts, height), np.divmod(stops - 1, height)
        top, bottom = (0, height - 1) if (first_columns < last_columns).any() else (first_rows.min(), last_rows.max())
        box = (first_columns[0], top, last_columns[-1] - first_columns[0] + 1, bottom - top + 1)
        counts = np.trim_zeros(np.diff(np.c_[starts, stops].ravel(), prepend=0, append=pixels.size), "b")
        annotations.append(
            {"id": len(annotations) + 1, "image_id": 1, "category_id": category_id, "iscrowd": 0}
            | {"area": int((stops - starts).sum()), "bbox": list(map(int, box))}
            | {"segmentation": {"size": [height, width], "counts": "".join(_compress_counts(counts.tolist()))}}
        )
    return _encode_document(
        [{"id": 1, "file_name": file_name, "height": height, "width": width}],
        annotations,
        [{"id": category_id, "name": name} for category_id, name in categories.items()],
    )


def _compress_counts(counts: list[int]) -> Iterator[str]:
    """Yield COCO's characters: each count, less that two runs earlier, in signed groups of 5 bits, lowest first."""
    for index, count in enumerate(counts):
        value = count - counts[index - 2] if index > 2 else count
        while not -16 <= value < 16:
            yield chr(48 + 32 + value % 32)
            value >>= 5
        yield chr(48 + value % 32)


def merge_coco(documents: Iterable[tuple[str, bytes]]) -> bytes:
    """Merge pairs of an image's file name and its `encode_coco` output. A category keeps its id, if that is free."""
    images: dict[str, dict[str, Any]] = {}
    annotations: list[dict[str, Any]] = []
    category_ids: dict[str, int] = {}
    for file_name, content in documents:
        document = json.loads(content)
        image = images.setdefault(file_name, document["images"][0] | {"id": len(images) + 1, "file_name": file_name})
        new_ids = {}
        for category in document["categories"]:
            used_ids = category_ids.values()
            free_id = max(used_ids) + 1 if category["id"] in used_ids else category["id"]
            new_ids[category["id"]] = category_ids.setdefault(category["name"], free_id)
        for annotation in document["annotations"]:
            category_id = new_ids[annotation["category_id"]]
            annotations.append(
                annotation | {"id": len(annotations) + 1, "image_id": image["id"], "category_id": category_id}
            )
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    return _encode_document(list(images.values()), annotations, categories)


def _encode_document(images: list[Any], annotations: list[Any], categories: list[Any]) -> bytes:
    return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}).encode()
