"""GrabCut (Rother et al., 2004): alternate graph cuts and color model fits, from a coarse level to full resolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices, Labels, Shape
from mrfcli.energy.model import Energy, Term
from mrfcli.errors import NoSolutionError
from mrfcli.imaging.filters import dilate_mask, find_boundaries
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.settings import SolverSettings
from mrfcli.solvers.solve import solve
from mrfcli.tasks import priors
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.records import CoarseLabels, ColorTerm
from mrfcli.tasks.segment.data_terms.star_convexity import StarConstraint
from mrfcli.tasks.segment.data_terms.unary_costs import ColorEstimate, compute_sample_histograms, fit_mixture_costs
from mrfcli.tasks.segment.inputs import FREE
from mrfcli.tasks.segment.pyramid import PyramidLevel

REFERENCE_PIXELS = 600_000  # the weights are tuned for images up to this size
MAX_FREE_PIXELS = {2: 25_000, 3: 150_000}  # by ndim, on the level where the color models are fitted
STAR_PRIOR_WEIGHT = 2.5  # nats, for differing from a star convex cut away from its boundaries
NARROW_BAND_RADIUS = 2  # reference pixels around the boundaries, in which the full resolution may differ

CutFilter = Callable[[PyramidLevel, Labels], Labels]  # from a level's cut to the labels to sample


class GrabCutPyramid(NamedTuple):
    """Three levels, from fine to coarse. They are the same object if the image is small."""

    full: PyramidLevel
    reference: PyramidLevel  # at most REFERENCE_PIXELS; the full resolution only refines its boundaries
    fit: PyramidLevel  # about MAX_FREE_PIXELS unconstrained pixels; GrabCut iterates here


def build_pyramid(level: PyramidLevel, downsamples_for_fit: bool = True) -> GrabCutPyramid:
    reference = level.downsample(level.lattice.choose_block_shape(level.shape, REFERENCE_PIXELS))
    if not downsamples_for_fit:
        return GrabCutPyramid(level, reference, reference)
    free_count = max(int(np.count_nonzero(reference.fixed_labels == FREE)), 1)
    target_count = math.prod(reference.shape) * MAX_FREE_PIXELS[len(reference.shape)] / free_count
    factors = reference.lattice.choose_block_shape(reference.shape, target_count)
    block_size = float(np.min(np.multiply(factors, reference.lattice.spacing)))
    # Unary sums fall as block_size**ndim and boundary sums as block_size**(ndim - 1), so rescale the latter.
    return GrabCutPyramid(level, reference, reference.downsample(factors, smoothness_scale=1 / block_size))


def solve_coarse(energy: Energy, config: SegmentConfig) -> Labels:
    """Solve an intermediate energy, to which the user's choice of solver does not apply."""
    return solve(energy, SolverSettings(tolerance=0.01, max_memory=config.solver.max_memory)).labels


class GrabCut(NamedTuple):
    ids: list[int]
    config: SegmentConfig
    # Maps a cut to the samples of the next color models; see `ColorEstimate.samples`.
    select_samples: Callable[[PyramidLevel, Labels], Indices | None] = lambda _level, labels: labels
    fit_color_costs: Callable[[Floats, Floats, SegmentConfig], Floats] = fit_mixture_costs
    star: StarConstraint | None = None  # on the level of the iterations

    def run_iterations(
        self, level: PyramidLevel, estimate: ColorEstimate, filter_cut: CutFilter = lambda _level, labels: labels
    ) -> ColorEstimate:
        """Run `colors.rounds` iterations."""
        labels = None
        factors = (1,) * len(level.shape)
        for _ in range(self.config.colors.rounds):
            if is_past_deadline():
                break
            table = self._fit_color_table(level, estimate.samples, factors)
            costs = ColorTerm(table, estimate.bias, factors).compute_costs(level, level.full_region)
            labels = filter_cut(level, self.solve_cut(level, costs))
            estimate = estimate._replace(samples=self.select_samples(level, labels))
        if labels is None or self.star is None:
            return estimate
        differs = np.not_equal.outer(labels, range(len(self.ids))).astype(np.float32)
        nats = STAR_PRIOR_WEIGHT * (np.moveaxis(level.blur(differs), -1, 0) == 1)
        return estimate._replace(bias=estimate.bias + np.rint(nats * self.config.colors.weight).astype(np.int32))

    def build_term(self, pyramid: GrabCutPyramid, estimate: ColorEstimate, freezes_interior: bool = True) -> ColorTerm:
        """Return the data term of `pyramid.full`, from an `estimate` on `pyramid.fit`."""
        full, reference, fit = pyramid
        factors = tuple(np.floor_divide(fit.factors, reference.factors).tolist())
        term = ColorTerm(self._fit_color_table(reference, estimate.samples, factors), estimate.bias, factors)
        if reference is full:
            return term
        labels = self.solve_cut(reference, term.compute_costs(reference, reference.full_region))
        table = self._fit_color_table(full, self.select_samples(reference, labels), reference.factors)
        frozen = ~dilate_mask(find_boundaries(labels), (NARROW_BAND_RADIUS,) * labels.ndim) & freezes_interior
        return ColorTerm(table, estimate.bias, fit.factors, CoarseLabels(labels, frozen, reference.factors))

    def solve_cut(self, level: PyramidLevel, costs: Costs) -> Labels:
        energy = level.build_energy(costs, self.config.is_constrained)
        if self.star is not None and level is self.star.level:
            energy = self.star.constrain_energy(energy)
        terms: list[Term] = [
            *priors.make_constraint_terms(self.config, level.shape, level.factors),
            *priors.make_label_terms(self.config, self.ids, math.prod(level.factors)),
        ]
        try:
            return solve_coarse(energy.with_terms(terms), self.config)
        except NoSolutionError:  # downsampling can close a gap between scribbles
            return solve_coarse(energy, self.config)

    def _fit_color_table(self, level: PyramidLevel, samples: Indices | None, factors: Shape) -> Costs:
        histograms = compute_sample_histograms(level, samples, factors, len(self.ids))
        nats = self.fit_color_costs(level.palette.colors, histograms, self.config)
        return np.asarray(np.rint(nats * self.config.colors.weight), np.int32)
