"""Compile the kernels by solving tiny problems that together call each one with its common argument types."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from mrfcli.api.solver import Solver, minimize
from mrfcli.api.tasks import denoise, run_segment, run_stereo, segment
from mrfcli.arrays import Costs
from mrfcli.energy.distance import make_truncated_power
from mrfcli.energy.grid import EIGHT_CONNECTED, FOUR_CONNECTED
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.terms import Connected, Cooccurrence, Factors, LabelCosts, Polynomial, robust_pn
from mrfcli.energy.validation.arrays import COST_DTYPES
from mrfcli.formats.models.dimacs import scan_arcs
from mrfcli.formats.models.uai import find_scopes
from mrfcli.imaging.warping import warp_image
from mrfcli.runtime.context import report_progress
from mrfcli.solvers.settings import SolverName

SIDE = 24
SQUARE = (SIDE, SIDE)
CUBE = (SIDE, SIDE, SIDE)
NEIGHBORHOODS = (FOUR_CONNECTED, EIGHT_CONNECTED)
PAIRWISE_WEIGHTS = (3, 3_000, 3 * 10**9)  # need 16, 32 and 64 bits


def _edit_and_solve(energy: Energy) -> None:
    solver = Solver(energy)
    solver.minimize()
    solver.set_unary((0,) * len(energy.shape), np.arange(energy.label_count))
    solver.minimize()


def _generate_model_problems() -> Iterator[Callable[[], object]]:
    rng = np.random.default_rng(0)
    regions = np.arange(SIDE**2).reshape(-1, 4)
    solvers: dict[int, tuple[SolverName, ...]] = {2: ("mincut",), 3: ("trws", "fastpd")}  # by label count
    for label_count, weight, offsets in product(solvers, PAIRWISE_WEIGHTS, NEIGHBORHOODS):
        unary: Costs = rng.integers(100, size=(*SQUARE, label_count))
        potts = make_truncated_power(label_count, 1, 1)
        for dtype, solver in product(COST_DTYPES, solvers[label_count]):
            yield partial(minimize, Energy(unary.astype(dtype), weight, potts, offsets), solver)
        terms: list[Term] = [robust_pn(regions, label_count, 1, 2), LabelCosts([1] * label_count)]
        for term_count in (0, 2):
            yield partial(minimize, Energy(unary, weight, offsets=offsets, terms=terms[:term_count]), "expansion")
    for dtype, weight_type in product((np.int16, np.int32), (np.int16, np.int32, np.int64)):
        unary = rng.integers(1000, size=(*SQUARE, 5)).astype(dtype)
        for term in (LabelCosts([1000] * 5), Cooccurrence(1000 * (1 - np.eye(5)))):
            yield partial(minimize, Energy(unary, np.array(3, weight_type), terms=[term]))
    # A clique whose treewidth is too large for variable elimination, with a leaf on each node that can be eliminated.
    edges = np.vstack([np.argwhere(np.tri(SIDE, k=-1)), np.column_stack([range(SIDE), range(SIDE, 2 * SIDE)])])
    for label_count in (2, 3):
        tables = rng.random((len(edges), label_count, label_count))
        yield partial(minimize, Energy(np.zeros((2 * SIDE, label_count)), distance=tables, edges=edges))
    tables = rng.random((2, 3 * SIDE, 3 * SIDE, 2, 2))
    yield partial(minimize, Energy(np.zeros((3 * SIDE, 3 * SIDE, 2)), distance=tables))
    for label_count, weight, is_graph in product(solvers, PAIRWISE_WEIGHTS[:2], (False, True)):
        volume = Energy(rng.integers(100, size=(*CUBE, label_count), dtype=np.int32), np.int32(weight))
        yield partial(_edit_and_solve, volume.as_graph() if is_graph else volume)
    yield partial(minimize, Energy(rng.integers(100, size=(*CUBE, 5)), 20), tolerance=0.01)
    seeds = np.zeros((3 * SIDE, 3 * SIDE, 3 * SIDE, 2), np.int32)  # large enough for the vectorized sweeps
    seeds[0, ..., 0] = seeds[3:, ..., 1] = 2
    yield from (partial(minimize, Energy(seeds, weight)) for weight in PAIRWISE_WEIGHTS)
    signal = rng.normal(np.linspace(-100, 100, 20_000), 30).astype(np.int32)  # a chain on which max-flow stalls
    yield partial(minimize, Energy(np.outer(signal, [1, 0]), 200_000, offsets=[[1]]).as_graph())
    for shape in (CUBE, (5 * SIDE, 5 * SIDE)):  # large enough for pruning
        pruned = Energy(rng.integers(100, size=(*shape, 10), dtype=np.int32), np.int32(40))
        yield from (partial(minimize, model) for model in (pruned, pruned.as_graph()))
    for offsets, distance in product(NEIGHBORHOODS, (make_truncated_power(2, 1), make_truncated_power(4, 2))):
        yield partial(_edit_and_solve, Energy(rng.integers(100, size=(*SQUARE, len(distance))), 3, distance, offsets))
    for dtype, label_count in product((np.float32, np.float64), solvers):  # only larger models quantize to 32 bits
        yield partial(minimize, Energy(rng.random((160, 160, label_count)).astype(dtype), 0.1))
    for dtype in COST_DTYPES:
        yield partial(minimize, Energy(csr_array(rng.integers(1, 9, (SIDE, 3)).astype(dtype)), edges=[[0, 1]]))
    unary = rng.random((*SQUARE, 2))
    terms = [Polynomial({(0, 1, 2): 1}), robust_pn(regions, 2, 1, 2)]
    terms += [Cooccurrence(np.ones((2, 2))), Factors([[0, 1]], [np.eye(2)])]
    yield partial(minimize, Energy(unary, 0.1, np.eye(2), terms=terms), "dual-decomposition", iterations=2)
    yield partial(minimize, Energy(unary, 0.1, np.eye(2)), "qpbo")
    yield partial(minimize, Energy(unary, 0.01, terms=[Connected()]))
    yield partial(scan_arcs, np.frombuffer(b"\n", np.uint8), 0, np.zeros((1, 3), np.int64), 0)
    yield partial(find_scopes, np.zeros(1), 0, np.zeros(1, np.int64))


def _generate_image_problems() -> Iterator[Callable[[], object]]:
    image = np.random.default_rng(0).integers(256, size=(2 * SIDE, 3 * SIDE, 3)).astype(np.uint8)
    scribbles = np.zeros(image.shape[:2], np.uint8)
    scribbles[0], scribbles[SIDE], scribbles[-1] = 1, 2, 3
    # Two disparities, since the weighted median runs only at a discontinuity.
    right = np.concatenate([np.roll(image[:SIDE], -2, 1), np.roll(image[SIDE:], -8, 1)])
    yield lambda: run_stereo(image, right).confidence
    yield partial(run_stereo, np.ma.masked_equal(image, 0), right, preset="fast", disparities=(0, 15))
    yield partial(run_stereo, image, right, disparities=(0, 39))  # enough labels for wide vectors
    yield partial(run_stereo, image, right, cost="birchfield-tomasi", solver="trws")
    for pixels in (image, image * np.uint16(257)):
        yield partial(warp_image, pixels, None, np.zeros((*image.shape[:2], 2), np.float32))
    yield partial(segment, image, box=(4, 4, 40, 40), connected=True, tight=True, superpixels=True)
    yield partial(segment, image, scribbles=scribbles)
    yield partial(segment, image, probabilities=image[..., 0] / 255, instances=True)
    yield partial(segment, image, probabilities=np.eye(2, 3), network={"kind": "logits"})
    yield lambda: run_segment(image, box=(4, 4, 40, 40)).cutout
    yield lambda: run_segment(image, trimap=np.digitize(image[..., 0], (85, 170)).astype(np.uint8) * 127).cutout
    yield partial(segment, image.repeat(2, 2), classes=2)
    yield partial(segment, image, scribbles=scribbles[..., None].repeat(3, 2) % 3, axes="ZYX", connected=True)
    voxels = np.indices(CUBE).std(0) + image[:SIDE, :SIDE, :1] / 100
    yield partial(segment, voxels, scribbles=np.broadcast_to(scribbles[::2, :SIDE], voxels.shape), axes="ZYX")
    yield partial(denoise, (100 * voxels).astype(np.int16), axes="ZYX")
    large_image = image.repeat(3, 0).repeat(3, 1)
    for weight in (400, 100_000):
        yield partial(segment, large_image, shapes=[np.ones((130, 200))], templates={"weight": weight})
    yield partial(segment, image, color_prior="chan-vese", search={"method": "alternate"})
    for pixels, sigma in product((image, image * np.uint16(257)), (0, 20, 5000)):
        yield partial(denoise, pixels, sigma=sigma)


def compile_all_kernels() -> None:
    problems = [*_generate_image_problems(), *_generate_model_problems()]
    with warnings.catch_warnings(action="ignore"):
        for index, problem in enumerate(problems):
            report_progress("warming up", index / len(problems))
            problem()
