"""Build the float32 unary energies and pairwise features of a `DenseCRF`, with the names of `pydensecrf.utils`."""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Array, Floats


def unary_from_labels(labels: Array, n_labels: int, gt_prob: float, zero_unsure: bool = True) -> Floats:
    """Give each of `labels` the probability `gt_prob`. With `zero_unsure`, they count from 1, and 0 is unknown."""
    if not 0 < gt_prob < 1:
        raise AssertionError(f"gt_prob must lie strictly between 0 and 1, but is {gt_prob}")
    labels = np.ravel(labels).astype(np.intp)
    energy = np.full((n_labels, len(labels)), -np.log((1 - gt_prob) / (n_labels - 1)), np.float32)
    energy[labels - bool(zero_unsure), np.arange(len(labels))] = -np.log(gt_prob)
    if zero_unsure:
        energy[:, labels == 0] = np.log(n_labels)
    return energy


def unary_from_softmax(sm: Floats, scale: float | None = None, clip: float | None = 1e-5) -> Floats:
    """Return -log of the (L, ...) probabilities `sm`, mixed with 1 - `scale` of a uniform distribution."""
    if scale is not None:
        if not 0 < scale <= 1:
            raise AssertionError(f"scale must be above 0 and at most 1, but is {scale}")
        sm = scale * sm + (1 - scale) / len(sm)
    return np.ascontiguousarray(-np.log(sm if clip is None else np.clip(sm, clip, 1)).reshape(len(sm), -1), np.float32)


def compute_unary(labels: Array, M: int, GT_PROB: float = 0.5) -> Floats:
    """The former name of `unary_from_labels`."""
    return unary_from_labels(labels, M, GT_PROB)


def softmax_to_unary(sm: Floats, GT_PROB: float = 1) -> Floats:
    """The former name of `unary_from_softmax`."""
    return unary_from_softmax(sm, GT_PROB, None)


def create_pairwise_gaussian(sdims: Sequence[float], shape: Sequence[int]) -> Floats:
    """Return the (len(`shape`), N) coordinates of a grid, each divided by its entry of `sdims`."""
    return _scale_rows(np.indices(shape, np.float32), sdims)


def create_pairwise_bilateral(
    sdims: Sequence[float], schan: float | Sequence[float], img: Array, chdim: int = -1
) -> Floats:
    """Append the channels of `img` over `schan` to `create_pairwise_gaussian`. A `chdim` of -1 means one channel."""
    channels = img[None] if chdim == -1 else np.moveaxis(img, chdim, 0)
    return np.vstack([create_pairwise_gaussian(sdims, channels.shape[1:]), _scale_rows(channels, schan)])


def _scale_rows(planes: Array, divisors: float | Sequence[float]) -> Floats:
    """Flatten and divide `planes`. As in pydensecrf, those past the end of a sequence of `divisors` stay unscaled."""
    rows = np.array(planes, np.float32, order="C").reshape(len(planes), -1)
    column = np.asarray(divisors, np.float32).reshape(-1, 1)
    rows[: len(column) if np.ndim(divisors) else None] /= column
    return rows
