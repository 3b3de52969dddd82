"""The adapters of `mrfcli.interfaces` against the native call and the libraries that they replace, and the viewer."""

import time
from functools import partial
from pathlib import Path

import maxflow as peer_maxflow
import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage
from support import energies, models, objects
from support.common import measure_time, print_header, print_row, run_tables, select_cases
lazy import napari
lazy from qtpy.QtCore import QEventLoop
lazy from qtpy.QtWidgets import QApplication

import mrfcli
from mrfcli.interfaces import gco, maxflow, pygco
from mrfcli.viewer.session import EditSession
lazy from mrfcli.viewer.widget import EditorWidget

LIVER_ID = 5


def solve_natively(model):
    return mrfcli.minimize(mrfcli.Energy(**model)).labels


def solve_grid_graph(module, model):
    graph = module.Graph[int]()
    nodes = graph.add_grid_nodes(model["unary"].shape[:-1])
    for offset, weights in zip(model["offsets"], model["weights"], strict=True):
        structure = np.zeros((3, 3))
        structure[*1 + offset] = 1
        graph.add_grid_edges(nodes, weights, structure, symmetric=True)
    graph.add_grid_tedges(nodes, model["unary"][..., 1], model["unary"][..., 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def solve_single_calls(module, unary, edges):
    graph = module.Graph[int]()
    graph.add_nodes(len(unary))
    for node, (sink, source) in enumerate(unary):
        graph.add_tedge(node, source, sink)
    for tail, head, capacity in edges:
        graph.add_edge(tail, head, capacity, capacity)
    return graph.maxflow()


def print_times(name, reference, adapter):
    adapter()  # loads the kernels
    reference_seconds, seconds = (measure_time(function, 2, 9)[1] for function in (reference, adapter))
    print_row(
        name, f"{1000 * reference_seconds:.1f} ms", f"{1000 * seconds:.1f} ms", f"{seconds / reference_seconds:.2f}x"
    )


def benchmark_native(data_directory, name_filters):
    print_header("Adapter and model", "Native call", "Adapter", "Ratio")
    for name in select_cases(cuts := models.list_cut_models(data_directory)[1], name_filters):
        model = cuts[name]()
        print_times(
            f"`maxflow.Graph`, {name}", partial(solve_natively, model), partial(solve_grid_graph, maxflow, model)
        )
    for name in select_cases(["tsukuba-heavy-8", "peppers-32"], name_filters):
        model = models.list_metric_models(data_directory)[1][name]()
        unary, table, (horizontal, vertical) = model["unary"], model["distance"], model["weights"]
        adapters = {
            "gco.cut_grid_graph": partial(gco.cut_grid_graph, unary, table, vertical[:-1], horizontal[:, :-1]),
            "pygco.cut_simple_vh": partial(pygco.cut_simple_vh, unary, table, vertical, horizontal),
            "maxflow.aexpansion_grid": partial(maxflow.aexpansion_grid, unary, table * horizontal[0, 0]),
        }
        for function_name, adapter in adapters.items():
            print_times(f"`{function_name}`, {name}", partial(solve_natively, model), adapter)


def benchmark_single_calls(data_directory, name_filters):
    print_header("100,000 single calls", "PyMaxflow", "Adapter", "Ratio")
    for name in select_cases(["flower", "grave", "banana1"], name_filters):
        model = energies.make_mesh_model(next((data_directory / "segment" / name).glob("image.*")), 25_000, 2, 60)
        calls = model["unary"].tolist(), np.column_stack([model["edges"], model["weights"]]).tolist()
        print_times(
            f"A mesh on {name}", *(partial(solve_single_calls, module, *calls) for module in (peer_maxflow, maxflow))
        )


def wait_until_shown(editor):
    """Process events until the result layer is current, and then draw the canvas."""
    QApplication.processEvents()
    while editor.status.text() == "Solving…":
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    editor.window().findChild(napari.qt.QtViewer).canvas.native.repaint()


def time_corrections(path, sample, axes=None):
    """Draw a box, and then correct the deepest error by clicks and dabs in turn. `sample` has a lower resolution."""
    viewer = napari.Viewer()
    viewer.window.add_dock_widget(editor := EditorWidget(viewer, EditSession(Path(path), axes=axes)))
    layers, zoom = editor.layers, np.divide(editor.session.image.shape, sample.truth.shape)
    low, high = (np.reshape(sample.box, (2, -1))[:, ::-1] + 0.5) * zoom
    corners = [low[-2:], (low[-2], high[-1]), high[-2:], (high[-2], low[-1])]
    layers["boxes"].add_rectangles(
        [[(*end[:-2], *corner) for corner in corners] for end in (low, high)[: len(zoom) - 1]]
    )
    wait_until_shown(editor)
    grid = [
        ((np.arange(length) + 0.5) * factor).astype(int)
        for length, factor in zip(sample.truth.shape, zoom, strict=True)
    ]
    rows = []
    for index in range(11):
        pixel, is_object = sample.choose_click(layers["result"].data[np.ix_(*grid)] > 0)
        pixel = [axis[position] for axis, position in zip(grid, pixel, strict=True)]
        viewer.dims.set_current_step(range(len(pixel) - 2), pixel[:-2])
        wait_until_shown(editor)
        start = time.perf_counter()
        if index % 2:
            layers["scribbles"].paint(pixel, 1 if is_object else 2)
        else:
            layers["object clicks" if is_object else "background clicks"].add(pixel)
        wait_until_shown(editor)
        rows.append(time.perf_counter() - start)
        assert editor.session.step.result.result().previous, "the hint was not a correction"
    editor.session = None  # so that closing does not offer to save
    viewer.close()
    return f"{np.median(rows[1:]):.2f} s", f"{max(rows[1:]):.2f} s"  # the first correction loads kernels


def benchmark_viewer(data_directory, name_filters):
    """Needs a display, such as that of xvfb-run."""
    print_header("From a hint to the drawn mask", "Median of 10", "Slowest")
    for name in select_cases(["flower", "person1", "banana1"], name_filters):
        sample = objects.read_sample(data_directory / "segment" / name)
        Image.fromarray(sample.image).resize((4000, 3000), Image.Resampling.BICUBIC).save("photo.bmp")
        print_row(f"{name}, enlarged to 12 megapixels", *time_corrections("photo.bmp", sample))
    for name in select_cases(["abdomen-ct"], name_filters):
        paths = (data_directory / "volumes" / name / f"{stem}.nii.gz" for stem in ("image", "network_labels"))
        image, labels = (np.asarray(nibabel.load(path).dataobj).T for path in paths)
        np.save("volume.npy", ndimage.zoom(image, np.divide(256, image.shape), order=1))
        corners = np.argwhere(labels == LIVER_ID)[:, ::-1]
        sample = objects.Sample(image, 255 * (labels == LIVER_ID), (*corners.min(0), *corners.max(0)))
        print_row(f"The liver of {name}, enlarged to 256³", *time_corrections("volume.npy", sample, "ZYX"))


if __name__ == "__main__":
    run_tables(__doc__, benchmark_native, benchmark_single_calls, benchmark_viewer)
