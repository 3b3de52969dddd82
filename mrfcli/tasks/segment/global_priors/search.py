"""Segment under a shape or color prior: build its family of energies, and search it by branch-and-mincut."""

import math
from typing import Any

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.energy.grid import EIGHT_CONNECTED
from mrfcli.energy.model import Energy
from mrfcli.errors import InputError, Option, UnsupportedEnergyError
from mrfcli.imaging.intensity import to_gray
from mrfcli.runtime.memory import require_memory
from mrfcli.solvers.cuts.branch_and_mincut import BranchAndMinCut, CandidateFamily
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.gmm import GaussianMixture, fit_gmm
from mrfcli.tasks.segment.data_terms.records import ZeroTerm
from mrfcli.tasks.segment.global_priors.chan_vese import NODATA_LEVEL, ChanVeseFamily
from mrfcli.tasks.segment.global_priors.mixtures import MixtureFamily
from mrfcli.tasks.segment.global_priors.outline_bounds import FLOW_TABLE_COUNT
from mrfcli.tasks.segment.global_priors.shapes import ShapeFamily
from mrfcli.tasks.segment.global_priors.templates import TemplateTree, generate_templates
from mrfcli.tasks.segment.inputs import CONSTRAINT_OPTIONS, NODATA, SegmentInputs, SegmentProblem
from mrfcli.tasks.segment.modes import MODES
from mrfcli.tasks.segment.modes.base import SegmentModel
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

# The cost per pixel that differs from the template. A data term may override it; edges alone only shift its outline.
HAMMING_WEIGHT, EDGES_ONLY_HAMMING_WEIGHT = 40, 400
BYTES_PER_CANDIDATE = 60  # per template position, if none is pruned


def search_global_prior(
    level: PyramidLevel, inputs: SegmentInputs, problem: SegmentProblem, config: SegmentConfig, is_color: bool
) -> tuple[TaskResult, Mask | None]:
    """Return the result and, for a shape prior, the best template at its position."""
    if config.has_global_terms or config.superpixels or inputs.regions:
        raise InputError("a shape or color prior cannot be combined with higher-order terms, which break its bounds")
    if config.solver.name not in ("auto", "mincut"):
        raise UnsupportedEnergyError(config.solver.name, "one energy, and a shape or color prior has many", "auto")
    if inputs.shapes is not None and config.color_prior:
        raise InputError(
            t"{Option('shapes')} cannot be combined with {Option('color_prior')}; for colors, use {CONSTRAINT_OPTIONS}"
        )
    # A color prior replaces the fitted color models, so a box, a trimap and scribbles then only fix labels.
    uses_mode = inputs.shapes is not None or problem.probabilities is not None
    model = MODES[problem.mode].build_model(level, problem, config) if uses_mode else SegmentModel(level, ZeroTerm())
    base = model.level.build_energy(model.term.compute_costs(model.level, level.full_region))
    if inputs.shapes is not None:
        return _search_shapes(base, isinstance(model.term, ZeroTerm), inputs, config)
    if config.color_prior == "chan-vese":
        return _search_chan_vese(level, base, config, is_color), None
    return _search_mixtures(level, base, config), None


def _run_search(base: Energy, family: CandidateFamily[Any], config: SegmentConfig) -> tuple[TaskResult, Any]:
    """Return the result and the best candidate of `family`."""
    search = BranchAndMinCut(base, family)
    solution = search.solve(config.search.method == "branch-and-mincut")
    return TaskResult(solution.labels, solution, search.build_incumbent_energy()), search.incumbent.candidate


def _search_chan_vese(level: PyramidLevel, base: Energy, config: SegmentConfig, is_color: bool) -> TaskResult:
    lengths = level.lattice.compute_lengths(EIGHT_CONNECTED)
    weights = np.rint(config.chan_vese.length * math.pi / 8 / lengths).astype(np.int32)  # the Cauchy-Crofton formula
    energy = Energy(base.unary, weights * level.find_valid_edges(EIGHT_CONNECTED), offsets=EIGHT_CONNECTED)
    gray = np.rint(to_gray(level.image) if is_color else level.image[..., 0]).astype(np.int16)
    gray = np.where(level.region_labels == NODATA, NODATA_LEVEL, gray)
    result, best = _run_search(energy, ChanVeseFamily(gray, base.get_dense_unary(), config.chan_vese.area), config)
    return result._replace(details={"levels": {"object": best.object[0], "background": best.background[0]}})


def _search_mixtures(level: PyramidLevel, base: Energy, config: SegmentConfig) -> TaskResult:
    if (level.fixed_labels < 0).all():
        raise InputError("the mixtures prior needs fixed pixels: a box smaller than the image, a trimap or scribbles")
    palette = level.palette
    masks = [np.ones(level.shape, bool)]
    if level.region_labels.max() >= 0:  # fit half of the Gaussians inside the box, so that a small object gets its own
        is_background = level.fixed_labels == BACKGROUND
        masks = [mask for mask in (is_background, ~is_background) if mask.any()]
    mixtures = [
        fit_gmm(palette.colors, palette.compute_histogram(mask), (config.search.gaussians + index) // len(masks))
        for index, mask in enumerate(masks)
    ]
    mixture = GaussianMixture(*map(np.concatenate, zip(*mixtures, strict=True)))
    family = MixtureFamily(palette, mixture, base.get_dense_unary(), config.colors.weight)
    result, best = _run_search(base, family, config)
    return result._replace(details={"gaussians": family.describe_candidate(best)})


def _search_shapes(
    base: Energy, is_edges_only: bool, inputs: SegmentInputs, config: SegmentConfig
) -> tuple[TaskResult, Mask]:
    templates, skipped = generate_templates(inputs.shapes or {}, config.templates, base.shape)
    candidate_count = sum(int(np.prod(np.subtract(base.shape, template.mask.shape) + 1)) for template in templates)
    byte_count = candidate_count * BYTES_PER_CANDIDATE + base.node_count * 8 * FLOW_TABLE_COUNT
    require_memory(byte_count, "use fewer templates or a smaller image")
    unary = base.get_dense_unary()
    if is_edges_only:  # the image's border is not an object edge, so an outline along it has the mean edge cost
        border_cost = round(float(base.weights.mean((1, 2))[1:].sum()))
        unary[[0, -1], :, OBJECT] += border_cost
        unary[:, [0, -1], OBJECT] += border_cost
    if (weight := config.templates.weight) is None:
        weight = EDGES_ONLY_HAMMING_WEIGHT if is_edges_only else HAMMING_WEIGHT
    position_costs = None if inputs.shape_costs is None else _round_position_costs(inputs.shape_costs)
    family = ShapeFamily(TemplateTree(templates), unary, base.weights, round(weight), is_edges_only, position_costs)
    result, best = _run_search(base, family, config)
    index, *center = best.minima
    template = family.tree.templates[index]
    row, column = (np.array(center) - template.center - template.corner).tolist()
    pose = {"mirrored": template.mirrored, "scale": template.scale, "rotation": template.rotation}
    details = {"shape": {"template": template.name, "row": row, "column": column, **pose}, "skipped_templates": skipped}
    return result._replace(details=details), family.compute_coverage(best)[0]


def _round_position_costs(costs: Floats) -> Floats:
    if not (costs > -1e12).all():
        raise InputError(t"the values of {Option('shape_costs')} must be greater than -1e12, or inf")
    return np.where(costs < 1e12, np.rint(costs.astype(np.float64)), np.inf)
