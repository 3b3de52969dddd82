"""Branch-and-MinCut on each family of energies, compared with exhaustive search."""

from functools import partial

import numpy as np
import pytest
import scenes

from mrfcli import Energy, minimize
from mrfcli.energy.grid import EIGHT_CONNECTED
from mrfcli.solvers.cuts import branch_and_mincut
from mrfcli.solvers.cuts.branch_and_mincut import BranchAndMinCut
from mrfcli.tasks.segment.config import TemplateConfig
from mrfcli.tasks.segment.data_terms.gmm import Palette, fit_gmm
from mrfcli.tasks.segment.global_priors.chan_vese import ChanVeseFamily
from mrfcli.tasks.segment.global_priors.mixtures import MixtureFamily
from mrfcli.tasks.segment.global_priors.shapes import ShapeFamily
from mrfcli.tasks.segment.global_priors.templates import TemplateTree, generate_templates

SHAPE = (13, 15)


def make_problem(prior, seed):
    """Return the shared edges and the family. An odd `seed` adds base costs with two hard constraints."""
    rng = np.random.default_rng(seed)
    base_costs = rng.integers(0, 30, (*SHAPE, 2), np.int32)
    if seed % 2:
        base_costs[0, 0, 1] = base_costs[6, 7, 0] = 1 << 30
    else:
        base_costs[:] = 0
    edges = Energy(base_costs, rng.integers(0, 20, (4, *SHAPE)), offsets=EIGHT_CONNECTED)
    if prior == "chan-vese":
        gray = (scenes.make_texture(SHAPE, seed) // 12 + 100).astype(np.uint8)
        return edges, ChanVeseFamily(gray, base_costs, area_cost=seed // 2)
    if prior == "mixtures":
        palette = Palette(scenes.make_texture((*SHAPE, 3), seed))
        mixture = fit_gmm(palette.colors, palette.compute_histogram(np.ones(SHAPE, bool)), 4)
        return edges, MixtureFamily(palette, mixture, base_costs, 20)
    masks = {str(index): scenes.make_texture((7 + index, 11 - index), seed + index) > 110 for index in range(3)}
    tree = TemplateTree(generate_templates(masks, TemplateConfig(mirror=True), SHAPE)[0])
    location_costs = np.where(rng.random(SHAPE) < 0.1, np.inf, rng.integers(-90, 90, SHAPE)) if seed > 1 else None
    return edges, ShapeFamily(tree, base_costs, edges.weights, (10, 25, 90, 40)[seed], seed % 2 == 0, location_costs)


def minimize_from_scratch(edges, aggregate):
    return minimize(edges.replace(unary=aggregate.unary), "mincut", threads=1).energy + aggregate.constant


def search_exhaustively(edges, family, candidates, parent_bounds=(-np.inf, -np.inf)):
    """Return the minimum over `candidates`, and assert that the bounds of every subset are valid and monotonic."""
    cheap_bound = family.compute_cheap_bound(candidates)
    aggregate_bound = minimize_from_scratch(edges, family.aggregate_energy(candidates))
    assert cheap_bound >= parent_bounds[0]
    assert aggregate_bound >= parent_bounds[1]
    bounds = cheap_bound, aggregate_bound
    minima = [search_exhaustively(edges, family, subset, bounds) for subset in family.split_set(candidates)]
    minimum = min(minima, default=aggregate_bound)
    assert cheap_bound <= minimum
    assert family.compute_cut_bound(candidates, np.inf, partial(minimize_from_scratch, edges)) <= minimum
    return minimum


@pytest.mark.parametrize("prior", ["shapes", "chan-vese", "mixtures"])
@pytest.mark.parametrize("seed", range(4))
def test_branch_and_mincut_matches_exhaustive_search(prior, seed, monkeypatch):
    edges, family = make_problem(prior, seed)
    expected = search_exhaustively(edges, family, family.make_root_set(np.inf))
    assert BranchAndMinCut(edges, family).solve(False).energy >= expected  # alternation alone
    for max_open_sets in (1000, 2):
        monkeypatch.setattr(branch_and_mincut, "MAX_OPEN_SETS", max_open_sets)
        actual = BranchAndMinCut(*make_problem(prior, seed)).solve(True)
        assert actual.energy == actual.lower_bound == expected


@pytest.fixture
def expected_mask(shell):
    """Write ten templates, one that is too large, and scene.png, which shows 6.png at row 31 and column 12."""
    rows, columns = np.indices((50, 56))
    angle, radius = np.arctan2(rows - 25, columns - 30), np.hypot(rows - 25, columns - 30)
    templates = [radius < 17 + 4 * np.sin(3 * angle + 0.6 * index) for index in range(10)]
    for index, template in enumerate(templates):
        scenes.save_image(f"shapes/{index}.png", template)
    scenes.save_image("shapes/huge.png", np.ones((300, 300), bool))
    mask = np.pad(templates[6], ((31, 19), (12, 52)))
    scenes.save_image("scene.png", scenes.add_noise(100 + 50 * mask, 20))
    return mask


def test_shapes_finds_planted_template(shell, expected_mask):
    report = shell.run_json("segment scene.png --shapes shapes -o mask.png --preview preview.png")
    assert [report["shape"][key] for key in ("template", "row", "column")] == ["6.png", 31, 12]
    assert ((scenes.load_image("mask.png") > 0) == expected_mask).mean() > 0.995


def test_shapes_cuts_at_most_one_percent_of_candidates(shell, expected_mask):
    report = shell.run_json("segment scene.png --shapes shapes -o mask.png")
    assert report["cuts"] <= report["candidates"] / 100


def test_shapes_skips_oversized_template(shell, expected_mask):
    assert shell.run_json("segment scene.png --shapes shapes -o mask.png")["skipped_templates"] == 1


def test_shapes_saved_model_has_reported_energy(shell, expected_mask):
    expected = shell.run_json("segment scene.png --shapes shapes -o mask.png --save-model model.npz")["energy"]
    assert shell.run_json("solve model.npz")["energy"] == expected


def test_shapes_rejects_empty_directory(shell, expected_mask, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no images" in shell.run_expecting_error("segment scene.png --shapes empty -o mask.png")


@pytest.mark.parametrize("prior", ["--shapes shapes", "--color-prior chan-vese"])
def test_search_returns_incumbent_at_time_limit(shell, expected_mask, prior):
    assert not shell.run_json(f"segment scene.png {prior} -o mask.png --time-limit 0")["converged"]
    assert scenes.load_image("mask.png").any()
