"""Our solvers against bkgco and PyMaxflow, from arrays to labels."""

import time
from functools import partial
from itertools import starmap
from statistics import geometric_mean, median

import numpy as np
from support import energies, models, peers
from support.common import measure_time, print_header, print_row, run_tables, select_cases

import mrfcli


def time_mrfcli(model, solver, run_count=5, **options):
    def solve():
        return mrfcli.minimize(mrfcli.Energy(**model), solver, **options)

    solve()  # loads or compiles the kernels
    return measure_time(solve, max_runs=run_count)


def time_expansion(model):
    edges, weights = energies.list_edges(model)
    labels, seconds = measure_time(lambda: peers.run_gco_expansion(model, edges, weights))
    return energies.evaluate_labels(model, labels), seconds


def print_metric_table(group, name_filters):
    print_header("Model", "bkgco", "`fastpd`", "Speed-up", "Energy", "`auto`", "Speed-up", "Energy")
    speedups = {"fastpd": [], "auto": []}
    for name in select_cases(group, name_filters):
        model = group[name]()
        peer_energy, peer_seconds = time_expansion(model)
        cells = []
        for solver, ratios in speedups.items():
            solution, seconds = time_mrfcli(model, solver)
            ratios.append(peer_seconds / seconds)
            cells += [
                f"{seconds:.3f} s",
                f"{ratios[-1]:.1f}x",
                f"{energies.evaluate_labels(model, solution.labels) / peer_energy - 1:+.3%}",
            ]
        print_row(name, f"{peer_seconds:.2f} s", *cells)
    if speedups["auto"]:
        print_row(
            "geometric mean",
            "",
            *[cell for ratios in speedups.values() for cell in ("", f"**{geometric_mean(ratios):.1f}x**", "")],
        )


def print_cut_table(group, name_filters):
    print_header("Model", "PyMaxflow", "`mincut`", "Speed-up", "Same value")
    ratios = []
    for name in select_cases(group, name_filters):
        model = group[name]()
        labels, peer_seconds = measure_time(lambda model=model: peers.run_pymaxflow(model))
        solution, seconds = time_mrfcli(model, "mincut")
        ratios.append(peer_seconds / seconds)
        is_equal = energies.evaluate_labels(model, labels) == energies.evaluate_labels(model, solution.labels)
        print_row(name, f"{peer_seconds:.3f} s", f"{seconds:.3f} s", f"{ratios[-1]:.1f}x", "yes" if is_equal else "NO")
    if ratios:
        print_row("geometric mean", "", "", f"**{geometric_mean(ratios):.1f}x**", "")


def print_topology_table(group, name_filters):
    """`auto` against PyMaxflow for two labels, and against bkgco for more."""
    print_header("Model", "Peer", "`auto`", "Speed-up", "Energy")
    ratios = []
    for name in select_cases(group, name_filters):
        model = group[name]()
        is_cut = len(model["distance"]) == 2
        run_count = 201 if model["unary"].size < 10_000 else 5
        peer = (
            partial(peers.run_pymaxflow, model)
            if is_cut
            else partial(peers.run_gco_expansion, model, *energies.list_edges(model))
        )
        labels, peer_seconds = measure_time(peer, max_runs=run_count)
        solution, seconds = time_mrfcli(model, "auto", run_count)
        ratios.append(peer_seconds / seconds)
        excess = energies.evaluate_labels(model, solution.labels) / energies.evaluate_labels(model, labels) - 1
        print_row(
            name, f"{1000 * peer_seconds:.4g} ms", f"{1000 * seconds:.4g} ms", f"{ratios[-1]:.3g}x", f"{excess:+.3%}"
        )
    if ratios:
        print_row("geometric mean", "", "", f"**{geometric_mean(ratios):.3g}x**", "")


def benchmark_chains(data_directory, _):
    print_header("Nodes", "`mincut`", "Against the row above")
    previous = None
    for node_count in (2_000, 16_000, 128_000, 1_024_000):
        _, seconds = time_mrfcli(energies.make_chain(node_count), "mincut")
        print_row(f"{node_count:,}", f"{1000 * seconds:.1f} ms", f"{seconds / previous:.1f}x" if previous else "")
        previous = seconds


def benchmark_batch(data_directory, _):
    """200 grids with 3 labels. "Energy" is their total, and "Models" counts those above and below the peer."""
    print_header("Side", "A loop over bkgco", "`minimize_batch`", "Speed-up", "Energy", "Models above, below")
    for side in (2, 4, 16):
        batch = energies.make_small_grids(200, side)
        grids = [batch | {"unary": unary, "weights": batch["weights"][i]} for i, unary in enumerate(batch["unary"])]
        arguments = [(grid, *energies.list_edges(grid)) for grid in grids]
        labels, peer_seconds = measure_time(lambda a=arguments: list(starmap(peers.run_gco_expansion, a)), 1, 21)
        mrfcli.minimize_batch(**batch)  # loads or compiles the kernels
        result, seconds = measure_time(partial(mrfcli.minimize_batch, **batch), 1, 21)
        expected, actual = (
            np.array(list(map(energies.evaluate_labels, grids, labelings, strict=True)))
            for labelings in (labels, result.labels)
        )
        cells = f"{peer_seconds / seconds:.1f}x", f"{actual.sum() / expected.sum() - 1:+.3%}"
        counts = f"{(actual > expected).sum()}, {(actual < expected).sum()}"
        print_row(side, f"{1000 * peer_seconds:.1f} ms", f"{1000 * seconds:.2f} ms", *cells, counts)


def benchmark_incremental(data_directory, name_filters):
    """Five edits of 12 nodes along each axis, each of which forces another label on them."""
    print_header("Model", "Fresh", "Again, median", "Speed-up", "Slowest edit", "Energy, worst")
    names = ["cut-banana", "cut-106024-8", "volume-brain", "tsukuba", "teddy", "venus", "penguin", "volume-tissues"]
    for name in select_cases(names, name_filters):
        model = models.list_reference_models(data_directory)[name]()
        rng = np.random.default_rng(0)
        solver = mrfcli.Solver(mrfcli.Energy(**model))
        labels = solver.minimize().labels
        count = len(model["distance"])
        times = []
        excess = []
        for _ in range(6):
            index = tuple(
                slice(start_index, start_index + 12) for start_index in rng.integers(np.array(labels.shape) - 12)
            )
            costs = 10_000 * (np.arange(count) != (labels[index].flat[0] + rng.integers(1, count)) % count)
            model["unary"][index] = costs
            start = time.perf_counter()
            solver.set_unary(index, costs)
            solution = solver.minimize()
            times.append(time.perf_counter() - start)
            fresh, seconds = measure_time(lambda model=model: mrfcli.minimize(mrfcli.Energy(**model)), max_runs=1)
            excess.append(solution.energy / fresh.energy - 1)
        median_seconds, slowest = median(times[1:]), max(times[1:])  # the first loads kernels
        cells = f"{seconds / median_seconds:.0f}x", f"{seconds / slowest:.0f}x", f"{max(excess):+.3%}"
        print_row(name, f"{1000 * seconds:.0f} ms", f"{1000 * median_seconds:.1f} ms", *cells)


def benchmark_non_metric(data_directory, name_filters):
    print_header("Model", "`auto`", "Energy", "Certified bound", "Above the bound")
    for name in select_cases(["venus", "penguin", "house"], name_filters):
        model = models.list_reference_models(data_directory)[name]()
        solution, seconds = time_mrfcli(model, "auto")
        bound = mrfcli.minimize(mrfcli.Energy(**model), certify=True, time_limit=20).lower_bound
        print_row(name, f"{seconds:.2f} s", f"{solution.energy:,}", f"{bound:,}", f"{solution.energy / bound - 1:.2%}")


def benchmark_guarantees(data_directory, _):
    """Tsukuba with gray absolute differences, 15 labels and weight 10: energy over the certified bound."""
    left, right = (
        energies.read_image(data_directory / "stereo/tsukuba" / f"{view}.png", "L") for view in ("left", "right")
    )
    columns = np.maximum(np.arange(left.shape[1])[:, None] - np.arange(15), 0)
    unary = abs(left[..., None] - right[:, columns])
    variants = ["pd1", "pd2", "pd3a", "pd3b", "pd3c"]
    print_header("Distance", "Guarantee", *[f"`{name}`" for name in variants], "`auto --certify`", "Its time")
    for name, power, truncation in (("Potts", 1, 1), ("linear, capped at 5", 1, 5), ("quadratic, capped at 5", 2, 5)):
        model = energies.make_grid_model(
            unary, left[..., None], lambda steps, _: np.full(steps.shape, 10), power, truncation
        )
        certified, seconds = time_mrfcli(model, "auto", certify=True)
        ratios = [
            "not a metric"
            if (solver, power) == ("pd2", 2)
            else f"{mrfcli.minimize(mrfcli.Energy(**model), solver).energy / certified.lower_bound:.4f}"
            for solver in variants
        ]
        print_row(name, 2 * truncation, *ratios, f"{certified.ratio:.4f}", f"{seconds:.2f} s")


def benchmark_metric(data_directory, name_filters):
    for group in models.list_metric_models(data_directory):
        print_metric_table(group, name_filters)


def benchmark_cuts(data_directory, name_filters):
    for group in models.list_cut_models(data_directory):
        print_cut_table(group, name_filters)


def benchmark_topologies(data_directory, name_filters):
    for group in models.list_topology_models(data_directory).values():
        print_topology_table(group, name_filters)


if __name__ == "__main__":
    run_tables(
        __doc__,
        benchmark_metric,
        benchmark_cuts,
        benchmark_topologies,
        benchmark_chains,
        benchmark_batch,
        benchmark_incremental,
        benchmark_non_metric,
        benchmark_guarantees,
    )
