"""Refine a classifier's scores by mean-field inference in a dense CRF (Krähenbühl and Koltun, 2011).

All pairs of pixels are coupled by a Gaussian of their distance in space and in color. Let q be a label's fraction
under that bilateral kernel around a pixel, and p its fraction under the spatial kernel alone. The label's cost is

    agreement * (1 - q)  -  appearance * log(q / p)

The first term is the standard Potts term, which favors large regions over small ones. The second is the negative
log-likelihood of the pixel's color under the label's local color distribution. It moves boundaries to image edges
regardless of region size, and so preserves thin structures.

The sums are computed on permutohedral lattices, which can be sliced at any pixel, so the iterations need only a sample
of the pixels. All costs are in nats.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Mask
from mrfcli.imaging.filters import compute_softmax
from mrfcli.imaging.permutohedral import PermutohedralLattice, Simplices, slice_lattice
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import DenseCrfConfig
from mrfcli.tasks.segment.inputs import FREE
from mrfcli.tasks.segment.pyramid import PyramidLevel

SAMPLES_PER_KERNEL = 150  # in a square or cube whose side is the spatial sigma
MIN_SAMPLING_STEP = 2
PSEUDOCOUNT = np.float32(0.01)  # added to q and p
INVERSE_TEMPERATURE = np.float32(3)  # sharpens the beliefs toward the most likely label before they are summed
GAMMA = 0.5  # applied to the colors, so that shadows have as much contrast as highlights
CHROMA_GAIN = np.float32(2)  # hue separates objects better than brightness does


class DenseCrf(NamedTuple):
    """The mean-field messages to a pixel, as a function of its position and its color. Arrays have a row per label."""

    spatial_sigma: float
    color_sigma: float
    appearance: np.float32
    agreement: Floats  # (L, 1)
    penalties: Floats  # (L, 1)
    lattices: tuple[PermutohedralLattice, ...] = ()  # the bilateral one and the spatial one
    sums: tuple[Floats, ...] = ()  # the blurred beliefs on each lattice

    @classmethod
    def from_config(
        cls, config: DenseCrfConfig, strength: float, length_scale: float, class_weights: Floats, penalties: Floats
    ) -> DenseCrf:
        """`strength` scales all weights, and `length_scale` scales `config.reach`."""
        scale = np.float32(strength)
        agreement = scale * config.agreement * class_weights[:, None]
        sigmas = config.reach * length_scale, config.contrast
        return cls(*sigmas, scale * config.appearance, agreement, scale * penalties[:, None])

    def compute_features(self, level: PyramidLevel, region: Region, is_selected: Mask) -> tuple[Floats, Floats]:
        """Return the (d, N) bilateral and spatial features of the pixels of `region` that `is_selected` marks."""
        axes = zip(region, np.nonzero(is_selected), level.lattice.spacing, strict=True)
        positions = [(np.r_[pixels] * size / self.spatial_sigma).take(indices) for pixels, indices, size in axes]
        table = (255 * np.linspace(0, 1, 256) ** GAMMA / self.color_sigma).astype(np.float32)
        colors = table.take(level.image[region][is_selected].T)
        colors += (CHROMA_GAIN - 1) * (colors - colors.mean(0))
        features = np.vstack([*positions, colors], dtype=np.float32)
        return features, features[: len(region)]

    def compute_messages(self, level: PyramidLevel, region: Region, is_selected: Mask) -> Floats:
        """Return the (L, N) terms to add to the logits of the pixels of `region` that `is_selected` marks."""
        features = self.compute_features(level, region, is_selected)
        return self.slice_messages(list(map(PermutohedralLattice.find_simplices, self.lattices, features, strict=True)))

    def slice_messages(self, simplices: list[Simplices]) -> Floats:
        pairs = zip(self.sums, simplices, strict=True)
        bilateral, spatial = (slice_lattice(*pair, len(self.penalties)) for pair in pairs)
        spatial /= spatial.sum(0) + np.float32(1e-6)
        # For a color that is not in the sample, q falls back to p.
        bilateral = (bilateral + np.float32(1e-3) * spatial) / (bilateral.sum(0) + np.float32(1e-3))
        log_likelihoods = np.log((bilateral + PSEUDOCOUNT) / (spatial + PSEUDOCOUNT))
        return np.asarray(self.appearance * log_likelihoods - self.agreement * (1 - bilateral) - self.penalties)


def run_mean_field(
    crf: DenseCrf,
    level: PyramidLevel,
    labels: Indices,
    compute_logits: Callable[[PyramidLevel, Region], tuple[Floats, Mask]],
    iteration_count: int,
) -> DenseCrf:
    """Return `crf` with its final beliefs. `compute_logits` gives those of `labels`, and the frozen pixels."""
    sample = _choose_sample(level, crf.spatial_sigma)
    logits, is_frozen = compute_logits(level, sample)
    fixed_labels = level.fixed_labels[sample]
    features = crf.compute_features(level, sample, np.ones(is_frozen.shape, bool))
    crf = crf._replace(lattices=tuple(map(PermutohedralLattice, features)))
    # A pixel that is NODATA has no belief in any label.
    beliefs = np.equal.outer(labels, np.where(fixed_labels == FREE, labels[logits.argmax(0)], fixed_labels).ravel())
    beliefs = beliefs.astype(np.float32)
    free_points = np.flatnonzero(~is_frozen & (fixed_labels == FREE))
    free_logits = logits.reshape(len(labels), -1).take(free_points, 1)
    simplices = [lattice.simplices.select_points(free_points) for lattice in crf.lattices]
    for iteration in range(iteration_count):
        messages = crf.slice_messages(simplices) if iteration else -crf.penalties
        beliefs[:, free_points] = compute_softmax((free_logits + messages) * INVERSE_TEMPERATURE)
        crf = crf._replace(sums=tuple(lattice.splat_and_blur(beliefs) for lattice in crf.lattices))
        if is_past_deadline():
            break
    return crf


def _choose_sample(level: PyramidLevel, spatial_sigma: float) -> Region:
    """Return the strided region of the pixels on which mean field iterates."""
    distance = max(spatial_sigma / SAMPLES_PER_KERNEL ** (1 / len(level.shape)), MIN_SAMPLING_STEP)
    steps = np.minimum(level.lattice.to_pixel_counts(distance), np.maximum(np.floor_divide(level.shape, 16), 1))
    return tuple(slice(step // 2, length, step) for step, length in zip(steps.tolist(), level.shape, strict=True))
