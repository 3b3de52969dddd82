"""The tools that we compare with, as black boxes from arrays to arrays. Each is imported on first use."""

import time

import numpy as np
lazy import bkgco
lazy import bm3d
lazy import cv2
lazy import maxflow
lazy import thinqpbo
lazy from pydensecrf import densecrf

from mrfcli.tasks.stereo.refinement.postprocessing import fill_occlusions


def run_gco_expansion(model, edges, weights, label_cost=0):
    """The edge list is made beforehand, outside the peer's time."""
    unary = model["unary"].reshape(-1, model["unary"].shape[-1])
    with bkgco.GCO(num_sites=len(unary), num_labels=unary.shape[1]) as solver:
        solver.set_data_cost(unary)
        solver.set_smooth_cost(model["distance"])
        solver.set_neighbors(edges, weights)
        if label_cost:
            solver.set_label_cost(label_cost)
        solver.expansion()
        return solver.get_labeling()


def run_pymaxflow(model):
    unary = model["unary"]
    graph = maxflow.Graph[int](unary[..., 0].size, model["weights"].size)
    nodes = graph.add_grid_nodes(unary.shape[:-1])
    if "edges" in model:
        graph.add_edges(*model["edges"].T, model["weights"], model["weights"])
    for offset, weights in zip(model.get("offsets", ()), model["weights"], strict=False):
        structure = np.zeros((3,) * len(offset), int)
        structure[tuple(1 + offset)] = 1
        graph.add_grid_edges(nodes, weights, structure, symmetric=True)
    graph.add_grid_tedges(nodes, unary[..., 1], unary[..., 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def run_thinqpbo(unary, edges, tables):
    """Return the labels, with -1 where undecided, and the seconds of the solver without the per-term calls."""
    graph = thinqpbo.QPBOInt(len(unary), len(edges))
    graph.add_node(len(unary))
    for node, costs in enumerate(unary.tolist()):
        graph.add_unary_term(node, *costs)
    for ends, table in zip(edges.tolist(), tables.reshape(-1, 4).tolist(), strict=True):
        graph.add_pairwise_term(*ends, *table)
    start = time.perf_counter()
    graph.solve()
    seconds = time.perf_counter() - start
    return np.array([graph.get_label(node) for node in range(len(unary))]), seconds


def run_sgbm(left, right, max_disparity):
    """Mode HH with the left edge padded, and holes filled from the farther row neighbor."""
    count = -(-(max_disparity + 1) // 16) * 16
    matcher = cv2.StereoSGBM_create(0, count, 3, 216, 864, 1, 0, 10, 100, 2, cv2.STEREO_SGBM_MODE_HH)
    padded = [cv2.copyMakeBorder(view, 0, 0, count, 0, cv2.BORDER_REPLICATE) for view in (left, right)]
    disparity = matcher.compute(*padded)[:, count:] / np.float32(16)
    return fill_occlusions(disparity, disparity >= 0)


def run_sgbm_3way(left, right):
    """The mode that real-time programs use, on gray views with 128 disparities."""
    return cv2.StereoSGBM_create(0, 128, 3, 72, 288, 1, 0, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY).compute(
        left, right
    )


def run_grabcut(image, seeds):
    """`seeds` holds OpenCV's four classes."""
    cv2.setRNGSeed(0)
    mask = cv2.grabCut(image, seeds.astype(np.uint8), None, None, None, 5, cv2.GC_INIT_WITH_MASK)[0]
    return (mask & 1) > 0


def run_bm3d(noisy, sigma):
    return (bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d)(noisy / 255, sigma / 255).clip(0, 1) * 255


def run_dense_crf(image, probabilities, weight, spatial_sigma, color_sigma):
    """Ten iterations, with a Gaussian kernel and a bilateral one. `probabilities` is (L, H, W)."""
    model = densecrf.DenseCRF2D(image.shape[1], image.shape[0], len(probabilities))
    model.setUnaryEnergy(-np.log(probabilities.clip(1e-8)).reshape(len(probabilities), -1))
    model.addPairwiseGaussian(1, 3)
    model.addPairwiseBilateral(spatial_sigma, color_sigma, image.copy(), weight)
    return np.argmax(model.inference(10), 0).reshape(image.shape[:2])
