"""Sparse label sets against bkgco, and instances against watersheds. Only the even-numbered nuclei were tuned on."""

import time

import bkgco
import numpy as np
from scipy import ndimage, sparse, spatial
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed
from support.common import measure_time, print_header, print_row, read_image, run_tables

import mrfcli
from mrfcli.metrics.instances import score_instances


def make_view_selection(face_count, view_count, candidate_count=12):
    """Return a mesh in which each face is seen by some of its nearest cameras."""
    rng = np.random.default_rng(0)
    vertices = rng.random((face_count // 2, 2))
    mesh = spatial.Delaunay(vertices)
    centers = vertices[mesh.simplices].mean(1)
    faces, sides = np.nonzero(mesh.neighbors > np.arange(len(centers))[:, None])
    edges = np.stack([faces, mesh.neighbors[faces, sides]], 1).astype(np.int32)
    distances, views = spatial.KDTree(rng.random((view_count, 2))).query(centers, candidate_count)
    occlusion = np.sin(40 * (centers[:, None] * rng.normal(size=(view_count, 2))[views]).sum(2) + views)
    is_visible = (occlusion < 0.8) | (np.arange(candidate_count) == 0)
    quality = np.exp(-(distances**2) * view_count / 4) * rng.uniform(0.5, 1, view_count)[views]
    quality *= rng.lognormal(0, 0.3, views.shape)
    costs = np.rint(100 * (1 - np.minimum(quality / np.quantile(quality, 0.995), 1))).astype(np.int32) + 1
    indices = np.nonzero(is_visible)[0], views[is_visible]
    unary = sparse.csr_array((costs[is_visible], indices), (len(centers), view_count))
    return {"unary": unary, "edges": edges, "weights": np.full(len(edges), 100, np.int32)}


def run_sparse_gco(unary, edges, weights):
    columns = unary.tocsc()
    with bkgco.GCO(num_sites=unary.shape[0], num_labels=unary.shape[1]) as solver:
        for label in np.flatnonzero(np.diff(columns.indptr)).tolist():
            span = slice(*columns.indptr[label : label + 2])
            solver.set_data_cost_sparse(label, columns.indices[span], columns.data[span])
        solver.set_neighbors(edges, weights)
        solver.expansion()
        return solver.compute_energy()


def benchmark_views(*_):
    print_header("Faces", "Views", "Seconds", "bkgco's seconds", "Speedup", "Energy against bkgco")
    mrfcli.minimize(mrfcli.Energy(**make_view_selection(20_000, 50)))
    for sizes in ((150_000, 400), (1_000_000, 2000)):
        model = make_view_selection(*sizes)
        solution, seconds = measure_time(lambda model=model: mrfcli.minimize(mrfcli.Energy(**model)))
        energy, peer_seconds = measure_time(lambda model=model: run_sparse_gco(**model), max_runs=1)
        times = f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}x"
        print_row(*sizes, *times, f"{solution.energy / energy - 1:+.3%}")


def read_nuclei(directory):
    """Return the image, the ground truth, a simulated probability, and a marker at each nucleus's deepest pixel."""
    image, truth = (read_image(directory / name, None) for name in ("image.png", "truth.png"))
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 1.5)
    logits = 10 * (ndimage.gaussian_filter((truth > 0) * 1.0, 1.5) - 0.5) + noise / noise.std()
    markers = np.zeros(truth.shape, np.int32)
    for index, box in enumerate(ndimage.find_objects(truth), 1):
        if box:
            depth = ndimage.distance_transform_edt(np.pad(truth[box] == index, 1))[1:-1, 1:-1]
            markers[box][np.unravel_index(depth.argmax(), depth.shape)] = index
    return image, truth, (1 / (1 + np.exp(-logits))).astype(np.float32), markers


def split_by_watershed(mask, markers=None):
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    if markers is None:
        peaks = peak_local_max(depth, min_distance=6, threshold_abs=2, exclude_border=False)
        markers = np.zeros(mask.shape, np.int32)
        markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-depth, markers, mask=mask)


def benchmark_nuclei(data_directory, *_):
    scores = []
    for directory in sorted((data_directory / "nuclei").glob("*/"))[1::2]:
        image, truth, probabilities, markers = read_nuclei(directory)
        blurred = ndimage.gaussian_filter(image * 1.0, 1)
        results = (
            mrfcli.segment(image, probabilities=probabilities, instances=True),
            split_by_watershed(probabilities > 0.5),
            mrfcli.segment(image, scribbles=markers, instances=True),
            split_by_watershed(blurred > threshold_otsu(blurred), markers),
        )
        scores.append([score_instances(result, truth, truth >= 0).values["f1"] for result in results])
    print_header("Input", "F1", "Watershed", "Worst difference")
    for name, (actual, peer) in zip(("Probabilities", "Points"), np.transpose(scores).reshape(2, 2, -1), strict=True):
        print_row(name, f"{actual.mean():.3f}", f"{peer.mean():.3f}", f"{min(actual - peer):+.3f}")


def benchmark_scaling(data_directory, *_):
    image, _, probabilities, _ = read_nuclei(data_directory / "nuclei" / "550450e4")
    mrfcli.segment(image, probabilities=probabilities, instances=True)
    print_header("Objects", "Seconds")
    for repeats in ((2, 1), (4, 5)):
        start = time.perf_counter()
        ids = mrfcli.segment(np.tile(image, repeats), probabilities=np.tile(probabilities, repeats), instances=True)
        print_row(ids.max(), f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    run_tables(__doc__, benchmark_views, benchmark_nuclei, benchmark_scaling)
