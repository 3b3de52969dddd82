"""Branch-and-MinCut, label costs and QPBO, against their peers."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from PIL import Image
from skimage import data as samples
from skimage.segmentation import chan_vese
from support import energies, models, peers
from support.common import measure_time, print_header, print_row, read_image, run_command, run_tables, select_cases

import mrfcli
from mrfcli.terms import LabelCosts


def compute_iou(mask, truth):
    return ((mask > 0) & truth).sum() / ((mask > 0) | truth).sum()


def find_box(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max(), rows.max()


def time_peer_cut(path, directory, options):
    """PyMaxflow on the winning candidate's energy, whose cut is among the easiest."""
    run_command("segment", image=path, save_model=directory / "model.npz", **options)
    model = dict(np.load(directory / "model.npz"))
    model["unary"] = (model["unary"] - model["unary"].min(2, keepdims=True)).clip(0, 10**4)
    return measure_time(lambda: peers.run_pymaxflow(model), 0.1, 3)[1]


def benchmark_shapes(data_directory, name_filters):
    """The first 60 horses are the templates, and the other 40 the images."""
    masks, images = (sorted((data_directory / "shapes" / kind).iterdir()) for kind in ("mask", "image"))
    columns = "Candidates", "Cuts", "Time", "Proved", "One PyMaxflow cut each", "IoU", "IoU without the prior"
    print_header("Data term", *columns)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "shapes").mkdir()
        for path in masks[:60]:
            left, top, right, bottom = find_box(mask := read_image(path, "L") > 127)
            Image.fromarray(mask[top : bottom + 1, left : right + 1]).save(directory / "shapes" / path.name)
        prior = {"shapes": directory / "shapes", "templates": {"mirror": True, "scales": [0.7, 0.85, 1]}}
        for has_box in (False, True):
            results = []
            for path in select_cases(images[60:], name_filters):
                truth = read_image(masks[images.index(path)], "L") > 127
                box_option = {"box": find_box(truth)} if has_box else {}
                report, mask = run_command(
                    "segment", image=path, time_limit=10 if has_box else None, **prior, **box_option
                )
                baseline_mask = run_command("segment", image=path, **(box_option or {"box": (0, 0, 10**4, 10**4)}))[1]
                cut_seconds = time_peer_cut(path, directory, prior | box_option | {"preset": "fast"})
                results.append(
                    [
                        report["candidates"],
                        report["cuts"],
                        report["seconds"],
                        report["converged"],
                        cut_seconds * report["candidates"],
                        compute_iou(mask, truth),
                        compute_iou(baseline_mask, truth),
                    ]
                )
            candidates, cuts, seconds, proved, peer, with_prior, without_prior = np.mean(results, 0)
            speedup = geometric_mean(result[4] / result[2] for result in results)
            cells = (
                f"{candidates:,.0f}",
                f"{cuts:,.0f}",
                f"{seconds:.2f} s",
                f"{proved:.0%}",
                f"{peer:,.0f} s" + (f" ({speedup:,.0f}x)" if proved == 1 else ""),
            )
            print_row(
                "colors from a box, 10 s at most" if has_box else "edges alone",
                *cells,
                f"{with_prior:.2f}",
                f"{without_prior:.2f}",
            )


def benchmark_levels(data_directory, name_filters):
    print_header("Image, 512 x 512", "scikit-image's local optimum", "The proven optimum", "Cuts")
    paths = select_cases(sorted((data_directory / "denoise/set12").iterdir()), name_filters)
    images = {"camera": samples.camera(), "moon": samples.moon()} | {
        f"set12/{path.stem}": read_image(path, "L") for path in paths
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, image in images.items():
            if image.shape == (512, 512):
                Image.fromarray(image).save(path := Path(directory) / "image.png")
                report, _ = run_command("segment", image=path, color_prior="chan-vese")
                print_row(
                    name,
                    f"{measure_time(lambda image=image: chan_vese(image), 1, 1)[1]:.2f} s",
                    f"{report['seconds']:.2f} s",
                    report["cuts"],
                )


def benchmark_label_costs(data_directory, name_filters):
    reference, others = models.list_metric_models(data_directory)
    print_header("Model", "Cost per label", "bkgco", "`auto`", "Speed-up", "Energy", "Labels used")
    for name in select_cases(["tsukuba", "teddy", "venus-potts-20", "baby-linear-48", "peppers-32"], name_filters):
        model = (reference | others)[name]()
        edges, weights = energies.list_edges(model)
        cost = mrfcli.minimize(mrfcli.Energy(**model)).energy // 100
        terms = [LabelCosts([cost] * model["unary"].shape[2])]
        labels, peer_seconds = measure_time(partial(peers.run_gco_expansion, model, edges, weights, cost), 1, 1)
        solution, seconds = measure_time(
            lambda model=model, terms=terms: mrfcli.minimize(mrfcli.Energy(**model, terms=terms)), 4, 3
        )
        excess = solution.energy / mrfcli.Energy(**model, terms=terms).evaluate(labels) - 1
        cells = f"{peer_seconds:.2f} s", f"{seconds:.2f} s", f"{peer_seconds / seconds:.1f}x", f"{excess:+.2%}"
        print_row(name, f"{cost:,}", *cells, f"{len(np.unique(solution.labels))} against {len(np.unique(labels))}")


def benchmark_qpbo(data_directory, name_filters):
    print_header(
        "Model, 500 x 500",
        "thinqpbo",
        "Its solver alone",
        "`qpbo`, with completion",
        "Undecided",
        "Same decided labels",
    )
    rng, size = np.random.default_rng(0), 500
    edges = mrfcli.Energy(np.zeros((size, size, 2))).list_weighted_edges()[0]
    for fraction, strength in ((0.05, 40), (0.3, 50), (0.5, 80)):
        unary, weights = rng.integers(100, size=(size**2, 2)), rng.integers(1, strength, (len(edges), 1, 1))
        tables = weights * np.where(
            rng.random(weights.shape) < fraction, np.eye(2, dtype=int), 1 - np.eye(2, dtype=int)
        )
        (peer_result, peer_solver_seconds), peer_seconds = measure_time(
            lambda unary=unary, tables=tables: peers.run_thinqpbo(unary, edges, tables)
        )
        solution, seconds = measure_time(
            lambda unary=unary, tables=tables: mrfcli.minimize(
                mrfcli.Energy(unary, distance=tables, edges=edges), "qpbo"
            ),
            9,
            3,
        )
        is_identical = np.array_equal(np.where(solution.persistent, solution.labels, -1), peer_result.clip(-1))
        cells = (
            f"{peer_seconds:.3f} s",
            f"{peer_solver_seconds:.3f} s",
            f"{seconds:.3f} s",
            f"{1 - solution.persistent.mean():.1%}",
        )
        print_row(f"{fraction:.0%} of edges repel, up to {strength}", *cells, "yes" if is_identical else "NO")


if __name__ == "__main__":
    run_tables(__doc__, benchmark_shapes, benchmark_levels, benchmark_label_costs, benchmark_qpbo)
