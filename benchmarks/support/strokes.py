"""Scans with seeds that enclose an object or with short strokes on three axial slices, and simulated corrections."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

import mrfcli
from mrfcli.formats.images.reader import read_raster

ABDOMINAL_ORGANS = (1, 2, 3, 5)  # in abdomen-ct: the spleen, the kidneys and the liver
OTHER_ORGANS = ((5,), (2, 3), (1, 52), (4, 86, 87))  # also the aorta, the gallbladder and the back muscles
BACKGROUND_ID = 200
TUNING_SCANS = ("hippocampus-001", "hippocampus-007", "hippocampus-015", "tumour-brain1")


class Scan(NamedTuple):
    name: str
    volume: np.ndarray
    spacing: tuple
    seeds: np.ndarray
    truth: np.ndarray  # with the ids of `seeds`, of which the largest is the background

    def segment(self, **inputs):
        return mrfcli.segment(self.volume, axes="ZYX", spacing=self.spacing, **inputs)

    def compute_dices(self, labels):
        return np.array([compute_dice(labels == organ, self.truth == organ) for organ in np.unique(self.seeds)[1:-1]])

    def choose_correction(self, labels, radius):
        """Return a label, and an axial disc of `radius` at the center of the thickest region that should have it."""
        candidates = []
        for label in np.unique(self.truth[labels != self.truth]):
            is_missed = (self.truth == label) & (labels != label)
            (region,) = ndimage.find_objects(is_missed.view(np.uint8))
            depth = ndimage.distance_transform_edt(np.pad(is_missed[region], 1))
            depth = (ndimage.uniform_filter(depth, 3) * (depth > 0))[1:-1, 1:-1, 1:-1]
            center = np.add(np.unravel_index(depth.argmax(), depth.shape), [span.start for span in region])
            candidates.append((depth.max(), label, center.tolist()))
        _, label, (z, y, x) = max(candidates)
        stroke = np.zeros(labels.shape, bool)
        stroke[z] = np.hypot(*np.indices(labels.shape[1:]) - np.reshape([y, x], (2, 1, 1))) <= radius
        return label, stroke & (self.truth == label)


def read_volume(directory, name):
    raster = read_raster(next(directory.glob(f"{name}.*")))
    return np.ascontiguousarray(raster.values[..., 0]), raster.voxel_size


def compute_dice(actual, expected):
    return 2 * (actual & expected).sum() / (actual.sum() + expected.sum())


def draw_stroke(allowed, rng):
    """Return a line of three pixels' width between two distant pixels of the 2-D mask `allowed`, clipped to it."""
    pixels = np.argwhere(allowed)
    ends = max(rng.choice(pixels, (4, 2)), key=lambda pair: np.square(pair[0] - pair[1]).sum())
    stroke = np.zeros_like(allowed)
    stroke[*np.linspace(*ends, 500).round().astype(int).T] = True
    return ndimage.binary_dilation(stroke) & allowed


def simulate_strokes(volume, labels, organs, rng):
    """Return, on three slices, a stroke in each of the `organs` that the slice shows, and two in the background."""
    strokes = np.zeros(labels.shape, np.uint8)
    is_organ = np.isin(labels, organs)
    occupied = np.flatnonzero(is_organ.any((1, 2)))
    is_body = volume > np.quantile(volume, 0.02) + 0.1 * np.ptp(np.quantile(volume, [0.02, 0.98]))
    for z in np.quantile(occupied, np.add([0.2, 0.5, 0.8], rng.uniform(-0.1, 0.1, 3))).astype(int):
        for organ in organs:
            depth = ndimage.distance_transform_edt(labels[z] == organ)
            if depth.max() >= 2:
                strokes[z][draw_stroke(depth > depth.max() / 2, rng)] = organ
        allowed = ndimage.binary_erosion(ndimage.binary_fill_holes(is_body[z]) & ~is_organ[z], iterations=2)
        strokes[z][draw_stroke(allowed, rng) | draw_stroke(allowed, rng)] = BACKGROUND_ID
    return strokes


def list_scans(data_directory, is_held_out):
    """Return the scans with enclosing seeds, and then abdomen-ct with several sets of strokes."""
    scans = []
    for directory in sorted(path.parent for path in data_directory.glob("volumes/*/seeds.*")):
        if (directory.name in TUNING_SCANS) != is_held_out:
            (volume, spacing), (seeds, _), (truth, _) = (
                read_volume(directory, name) for name in ("image", "seeds", "truth")
            )
            scans.append(Scan(directory.name, volume, spacing, seeds, np.where(truth > 0, 1, 2)))
    directory = data_directory / "volumes/abdomen-ct"
    (volume, spacing), (labels, _) = (read_volume(directory, name) for name in ("image", "network_labels"))
    for index, organs in enumerate([ABDOMINAL_ORGANS] * 4 + list(OTHER_ORGANS)):
        seeds = simulate_strokes(volume, labels, organs, np.random.default_rng(index % 4 + 100 * is_held_out))
        truth = np.where(np.isin(labels, np.intersect1d(organs, seeds)), labels, BACKGROUND_ID)
        scans.append(
            Scan("four organs" if organs == ABDOMINAL_ORGANS else "other organs", volume, spacing, seeds, truth)
        )
    return scans
