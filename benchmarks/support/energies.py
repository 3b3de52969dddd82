"""Energies from images, as the arrays of an `.npz` model, and their value. Nothing here uses mrfcli.

The stereo and restoration energies follow the Middlebury MRF benchmark (Szeliski et al., PAMI 2008).
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage, spatial

FOUR_NEIGHBORS = ((0, 1), (1, 0))
EIGHT_NEIGHBORS = (*FOUR_NEIGHBORS, (1, 1), (1, -1))
SIX_NEIGHBORS = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
TWENTY_SIX_NEIGHBORS = tuple(step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0))

Model = dict[str, np.ndarray]


def read_image(path: Path, mode: str = "RGB") -> np.ndarray:
    return np.asarray(Image.open(path).convert(mode)).astype(np.int32)


def get_edge_slices(shape: tuple[int, ...], offset: tuple[int, ...]) -> tuple[tuple, tuple]:
    """Return the slices of the tails and of the heads of the edges with this offset."""
    tail = tuple(slice(max(0, -shift), length - max(0, shift)) for length, shift in zip(shape, offset, strict=True))
    head = tuple(slice(max(0, shift), length - max(0, -shift)) for length, shift in zip(shape, offset, strict=True))
    return tail, head


def evaluate_labels(model: Model, labels: np.ndarray) -> int:
    unary = model["unary"]
    labels = labels.reshape(unary.shape[:-1]).astype(np.intp)
    total = np.take_along_axis(unary, labels[..., None], -1).sum(dtype=np.int64)
    if "edges" in model:
        return int(
            total + (model["weights"].astype(np.int64) * model["distance"][tuple(labels[model["edges"]].T)]).sum()
        )
    for offset, weight in zip(model["offsets"], model["weights"], strict=True):
        tail, head = get_edge_slices(labels.shape, offset)
        total += (weight[tail].astype(np.int64) * model["distance"][labels[tail], labels[head]]).sum()
    return int(total)


def list_edges(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid's edges as node pairs and weights, for solvers that take a general graph."""
    if "edges" in model:
        return model["edges"], model["weights"]
    shape = model["unary"].shape[:-1]
    node = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    pairs, weights = [], []
    for offset, weight in zip(model["offsets"], model["weights"], strict=True):
        tail, head = get_edge_slices(shape, offset)
        pairs.append(np.stack([node[tail].ravel(), node[head].ravel()], 1))
        weights.append(weight[tail].ravel())
    return np.concatenate(pairs), np.concatenate(weights)


def make_grid_model(
    unary: np.ndarray, image: np.ndarray, compute_weight: Callable, power: int, truncation: int, offsets=FOUR_NEIGHBORS
) -> Model:
    """`compute_weight` maps the squared color step across an edge, and the edge's length, to its weight."""
    weights = np.zeros((len(offsets), *unary.shape[:-1]), np.int32)
    for weight, offset in zip(weights, offsets, strict=True):
        tail, head = get_edge_slices(unary.shape[:-1], offset)
        weight[tail] = np.rint(compute_weight(((image[tail] - image[head]) ** 2).sum(-1), np.linalg.norm(offset)))
    steps = np.arange(unary.shape[-1])
    return {
        "unary": np.ascontiguousarray(unary, np.int32),
        "distance": np.minimum(np.abs(steps[:, None] - steps) ** power, truncation).astype(np.int32),
        "weights": weights,
        "offsets": np.array(offsets),
    }


def compute_half_pixel_range(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(image, ((0, 0), (1, 1), (0, 0)), "edge")
    samples = np.stack([(padded[:, :-2] + image) // 2, image, (padded[:, 2:] + image) // 2])
    return samples.min(0), samples.max(0)


def make_stereo_model(
    directory: Path,
    labels: int,
    data_truncation: int,
    weight: int,
    power: int,
    truncation: int,
    flat_below: int = 0,
    flat_factor: int = 1,
    squared: bool = False,
) -> Model:
    """Birchfield-Tomasi matching costs; edges in flat regions weigh `flat_factor` times more."""
    left, right = read_image(directory / "left.png"), read_image(directory / "right.png")
    (left_min, left_max), (right_min, right_max) = compute_half_pixel_range(left), compute_half_pixel_range(right)
    width = left.shape[1]
    unary = np.full((*left.shape[:2], labels), data_truncation, np.int32)
    for shift in range(labels):
        left_region, right_region = np.s_[:, shift:], np.s_[:, : width - shift]
        left_cost = np.maximum(left[left_region] - right_max[right_region], right_min[right_region] - left[left_region])
        right_cost = np.maximum(
            right[right_region] - left_max[left_region], left_min[left_region] - right[right_region]
        )
        cost = np.minimum(left_cost, right_cost).clip(0) ** (2 if squared else 1)
        unary[:, shift:, shift] = np.minimum(cost.sum(2), data_truncation)
    return make_grid_model(
        unary, left, lambda step, _: weight * np.where(step < 3 * flat_below**2, flat_factor, 1), power, truncation
    )


def make_restoration_model(noisy: np.ndarray, observed: np.ndarray, weight: int, power: int, truncation: int) -> Model:
    unary = (noisy[..., None] - np.arange(256)) ** 2 * observed[..., None]
    return make_grid_model(unary, noisy[..., None], lambda step, _: np.full(step.shape, weight), power, truncation)


def make_middlebury_restoration(directory: Path, name: str, weight: int, truncation: int) -> Model:
    observed = read_image(directory / f"{name}-mask.png", "L") != 0
    return make_restoration_model(read_image(directory / f"{name}-input.png", "L"), observed, weight, 2, truncation)


def make_noisy_restoration(path: Path, seed: int = 0) -> Model:
    clean = read_image(path, "L")[:256, :256]
    noisy = np.rint(clean + np.random.default_rng(seed).normal(0, 20, clean.shape)).clip(0, 255).astype(np.int32)
    return make_restoration_model(noisy, np.ones(clean.shape, bool), 25, 1, 40)


def make_cutout_model(directory: Path, offsets=FOUR_NEIGHBORS, zoom: int = 1) -> Model:
    """The first cut of a box segmentation: color histograms inside and outside the box."""
    photo = Image.open(next(directory.glob("image.*"))).convert("RGB")
    image = np.asarray(photo.resize((photo.width * zoom, photo.height * zoom), Image.BICUBIC)).astype(np.int32)
    x0, y0, x1, y1 = (int(value) * zoom for value in (directory / "box.txt").read_text().split())
    inside = np.zeros(image.shape[:2], bool)
    inside[y0 : y1 + 1, x0 : x1 + 1] = True
    color = (image >> 4) @ np.array([256, 16, 1])
    counts = [np.bincount(color[part], minlength=4096) + 1 for part in (~inside, inside)]
    unary = np.stack([np.rint(-20 * np.log(count / count.sum()))[color] for count in counts], 2)
    unary[~inside, 1] += 10_000
    contrast_scale = 2 * (np.diff(image, axis=1) ** 2).sum(2).mean()
    return make_grid_model(
        unary, image, lambda step, length: 1000 / length * np.exp(-step / contrast_scale), 1, 1, offsets
    )


def read_volume(path: Path, zoom: float = 1) -> np.ndarray:
    volume = np.asarray(nibabel.load(path).dataobj, np.float32)
    return np.ascontiguousarray(volume if zoom == 1 else ndimage.zoom(volume, zoom, order=1))


def make_tissue_model(
    volume: np.ndarray, levels: list[float], noise: float, weight: int, offsets=SIX_NEIGHBORS
) -> Model:
    """Each voxel of a noisy scan takes one of a few gray levels."""
    noisy = volume + np.random.default_rng(0).normal(0, noise, volume.shape).astype(np.float32)
    unary = np.minimum(10 * ((noisy[..., None] - np.float32(levels)) / noise) ** 2, 400).round()
    return make_grid_model(
        unary, noisy[..., None], lambda step, length: weight / length * np.exp(-step / (8 * noise**2)), 1, 1, offsets
    )


def make_seeded_model(volume: np.ndarray, organ: np.ndarray, contrast: float) -> Model:
    """Seeds and edges alone, with no regional term: paths are long, which is the hard case for max-flow."""
    unary = np.zeros((*volume.shape, 2))
    unary[ndimage.binary_erosion(organ, iterations=6), 0] = unary[~ndimage.binary_dilation(organ, iterations=20), 1] = (
        10_000
    )
    return make_grid_model(
        unary, volume[..., None], lambda step, _: 1 + 100 * np.exp(-step / (2 * contrast**2)), 1, 1, SIX_NEIGHBORS
    )


def make_mesh_model(photo: Path, node_count: int, labels: int, weight: int) -> Model:
    """A triangulation of random points on a photo, in no useful order. Each point takes one of a few colors."""
    image, rng = read_image(photo), np.random.default_rng(0)
    points = rng.random((node_count, 2)) * image.shape[:2]
    colors = image[tuple(points.astype(int).T)] + rng.normal(0, 20, (node_count, 3))
    triangles = spatial.Delaunay(points).simplices
    edges = np.unique(np.sort(triangles[:, [[0, 1], [1, 2], [0, 2]]].reshape(-1, 2)), axis=0)
    steps = ((colors[edges[:, 0]] - colors[edges[:, 1]]) ** 2).sum(1)
    return {
        "unary": spatial.distance.cdist(colors, colors[:labels]).clip(max=150).astype(np.int32),
        "distance": 1 - np.eye(labels, dtype=np.int32),
        "weights": np.rint(weight * np.exp(-steps / 8000)).astype(np.int32),
        "edges": edges.astype(np.int32),
    }


def to_graph_model(model: Model) -> Model:
    edges, weights = list_edges(model)
    return {
        "unary": model["unary"].reshape(-1, len(model["distance"])),
        "distance": model["distance"],
        "weights": weights,
        "edges": edges,
    }


def make_chain(node_count: int) -> Model:
    """A two-label chain with strong weights, along which flow has to travel far."""
    signal = np.random.default_rng(0).normal(np.linspace(-100, 100, node_count), 30).astype(np.int32)
    return {
        "unary": np.stack([signal.clip(0), (-signal).clip(0)], 1),
        "weights": np.full(node_count - 1, 10 * node_count, np.int32),
        "distance": 1 - np.eye(2, dtype=np.int32),
        "edges": np.stack([np.arange(node_count - 1), np.arange(1, node_count)], 1).astype(np.int32),
    }


def make_small_grids(count: int, side: int, label_count: int = 3) -> Model:
    """`count` independent grids, as in a training loop. `unary` and `weights` have a leading batch axis."""
    rng, labels = np.random.default_rng(0), np.arange(label_count, dtype=np.int32)
    return {
        "unary": rng.integers(0, 100, (count, side, side, label_count), np.int32),
        "weights": rng.integers(0, 30, (count, 2, side, side), np.int32),
        "distance": abs(labels[:, None] - labels),
        "offsets": np.array(FOUR_NEIGHBORS),
    }
