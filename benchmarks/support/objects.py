"""Photos with one marked object, and the simulated user who clicks on them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from support.common import read_image, select_cases

UNSCORED = 128
BOX_MARGIN = 0.04  # of the object's size, on each side
DATA_SETS = {"GrabCut": "segment", "Berkeley": "objects/berkeley", "COCO": "objects/coco", "Horses": "shapes/image"}
HORSE_COUNT = 40


class Sample(NamedTuple):
    image: np.ndarray
    truth: np.ndarray  # 255 on the object
    box: tuple

    @classmethod
    def from_truth(cls, image, truth):
        corners = np.argwhere(truth == 255)[:, ::-1]
        return cls(image, truth, (*corners.min(0), *corners.max(0))).with_margins(BOX_MARGIN)

    def find_errors(self, mask):
        return (mask != (self.truth == 255)) & (self.truth != UNSCORED)

    def compute_iou(self, mask):
        return (mask & (self.truth == 255)).sum() / ((mask & (self.truth != UNSCORED)) | (self.truth == 255)).sum()

    def compute_box_error(self, mask):
        return 100 * self.find_errors(mask)[self.make_box_mask() & (self.truth != UNSCORED)].mean()

    def make_box_mask(self):
        left, top, right, bottom = self.box
        rows, columns = np.ogrid[: self.truth.shape[0], : self.truth.shape[1]]
        return (top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right)

    def with_margins(self, fractions):
        """Return a copy whose box is enlarged on each side by `fractions` of its size."""
        corners = np.array(self.box)
        growth = np.ceil(np.multiply(fractions, np.tile(corners[2:] - corners[:2], 2))).astype(int)
        moved = corners + growth * (-1, -1, 1, 1)
        return self._replace(box=tuple(moved.clip(0, np.tile(self.truth.shape[::-1], 2) - 1).tolist()))

    def choose_click(self, mask):
        """Return the (row, column) of the deepest wrong pixel of `mask`, and whether it belongs to the object."""
        candidates = [(0, (0, 0), False)]
        for is_object in (True, False):
            for region in ndimage.find_objects((errors := self.find_errors(mask) & (mask != is_object)).view(np.uint8)):
                depth = ndimage.distance_transform_edt(np.pad(errors[region], 1))[1:-1, 1:-1]
                pixel = np.add(np.unravel_index(depth.argmax(), depth.shape), [span.start for span in region])
                candidates.append((depth.max(), tuple(pixel.tolist()), is_object))
        return max(candidates)[1:]


def read_sample(path):
    if path.is_file():
        mask = read_image(next(path.parents[1].glob(f"mask/{path.stem}.*")), "L") > 127
        return Sample.from_truth(read_image(path), 255 * mask.astype(np.uint8))
    sample = Sample.from_truth(read_image(next(path.glob("image.*"))), read_image(path / "truth.png", "L"))
    box_path = path / "box.txt"
    return sample._replace(box=tuple(map(int, box_path.read_text().split()))) if box_path.exists() else sample


def read_data_sets(data_directory, is_held_out, name_filters=None):
    """Return the samples by data set. Every other photo is held out; COCO's objects are grouped by their photo."""
    data_sets = {}
    for name, directory in DATA_SETS.items():
        paths = sorted((data_directory / directory).iterdir())[: HORSE_COUNT if name == "Horses" else None]
        keys = [path.name.rpartition("_")[2] if name == "COCO" else path.name for path in paths]
        photos = sorted(set(keys))[is_held_out::2]
        selected = select_cases([path for path, key in zip(paths, keys, strict=True) if key in photos], name_filters)
        if selected:
            data_sets[name] = list(map(read_sample, selected))
    return data_sets


def make_synthetic_samples(masks, rng):
    """Return product shots: each of `masks`, a ring or a disc, in one shaded color on a plain background."""
    samples = []
    rows, columns = np.mgrid[:200, :260]
    for index, horse in enumerate(masks):
        radii = np.hypot(rows - rng.uniform(85, 115), columns - rng.uniform(85, 175)) / rng.uniform(15, 80)
        mask = (horse, (radii < 1) & (radii > rng.uniform(0.6, 0.95)), radii < 1)[index % 3]
        alpha = ndimage.gaussian_filter(mask * 1.0, 0.6)[..., None]
        background = rng.uniform(20, 245, 3)
        shading = 1 + rng.uniform(0, 0.25) * np.sin(np.indices(mask.shape).sum(0) / 30)[..., None]
        color = (background + rng.uniform(50, 200, 3)) % 240 * shading
        image = alpha * color + (1 - alpha) * background + rng.normal(0, rng.uniform(1, 10), (*mask.shape, 3))
        sample = Sample.from_truth(image.clip(0, 255).astype(np.uint8), 255 * mask.astype(np.uint8))
        samples.append(sample.with_margins(rng.uniform(0, rng.choice([0.1, 1]), 4)))
    return samples
