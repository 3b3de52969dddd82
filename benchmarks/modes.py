"""Every mode through the command, `batch` and Python, on inputs of a typical size and of ten times as many samples."""

import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from support import energies
from support.common import measure_time, parse_arguments, print_header, print_row, read_image, select_cases

import mrfcli

BASE_SIZE = 600_000  # pixels, voxels or nodes
BOX = "10%,5%,90%,95%"


class Case(NamedTuple):
    command: str
    options: dict  # as in a job file
    call_python: Callable[[], object]


def read_resized(path, pixel_count, method=Image.BICUBIC):
    image = Image.open(path)
    zoom = (pixel_count / image.width / image.height) ** 0.5
    return image.resize((round(image.width * zoom), round(image.height * zoom)), method)


def write_photo(data_directory, pixel_count, name="image.jpg"):
    read_resized(next((data_directory / "segment/person3").glob("image.*")), pixel_count).save(name, quality=92)
    return read_image(name)


def write_annotation(data_directory, pixel_count, name):
    read_resized(data_directory / f"segment/person3/{name}.png", pixel_count, Image.NEAREST).save(f"{name}.png")
    return read_image(f"{name}.png", None)


def write_volume(data_directory, voxel_count):
    volume = energies.read_volume(data_directory / "volumes/abdomen-ct/image.nii.gz")
    zoom = (voxel_count / volume.size) ** (1 / 3)
    volume = ndimage.zoom(volume, zoom, order=1)
    volume = (volume + np.random.default_rng(0).normal(0, 15, volume.shape)).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), "scan.nii.gz")
    return volume, zoom


def make_stereo_case(data_directory, pixel_count):
    for view in ("left", "right"):
        read_resized(data_directory / f"stereo/cones/{view}.png", pixel_count).save(f"{view}.png", compress_level=1)
    height, width, _ = read_image("left.png").shape
    camera = f"[{width} 0 {width / 2}; 0 {width} {height / 2}; 0 0 1]"
    Path("calib.txt").write_text(f"cam0={camera}\ncam1={camera}\ndoffs=0\nbaseline=100\nwidth={width}\nheight={height}")
    files = {"left": "left.png", "right": "right.png", "calib": "calib.txt", "output": "out.pfm"}
    extra_options = {"depth": "depth.png", "point_cloud": "cloud.ply", "preview": "preview.png"}
    return Case(
        "stereo", files | extra_options, partial(mrfcli.stereo, read_image("left.png"), read_image("right.png"))
    )


def make_box_case(data_directory, pixel_count, **extra_options):
    files = {"image": "image.jpg", "box": BOX, "output": "out.png"}
    return Case(
        "segment", files | extra_options, partial(mrfcli.segment, write_photo(data_directory, pixel_count), box=BOX)
    )


def make_annotated_case(name, data_directory, pixel_count):
    files = {"image": "image.jpg", name: f"{name}.png", "output": "out.png"}
    return Case(
        "segment",
        files,
        partial(
            mrfcli.segment,
            write_photo(data_directory, pixel_count),
            **{name: write_annotation(data_directory, pixel_count, name)},
        ),
    )


def make_correction_case(data_directory, pixel_count):
    command, files, call_python = make_annotated_case("scribbles", data_directory, pixel_count)
    previous = np.roll(
        np.where(write_annotation(data_directory, pixel_count, "truth") > 127, np.uint8(255), np.uint8(0)),
        round(pixel_count**0.5 / 8),
        1,
    )
    Image.fromarray(previous).save("previous.png")
    return Case(command, files | {"previous": "previous.png"}, partial(call_python, previous=previous))


def make_logits_case(data_directory, pixel_count):
    directory = sorted((data_directory / "networks/camvid").glob("*/"))[1]
    read_resized(next(directory.glob("image.*")), pixel_count).convert("RGB").save("image.jpg", quality=92)
    scores = np.load(path := directory / "logits.npy")
    files = {"image": "image.jpg", "probabilities": str(path), "output": "out.png"}
    return Case("segment", files, partial(mrfcli.segment, read_image("image.jpg"), probabilities=scores))


def make_bands_case(data_directory, pixel_count):
    rng = np.random.default_rng(0)
    values = write_photo(data_directory, pixel_count) @ rng.random((3, 10), np.float32) * 20
    values = (values + 50 * rng.random(values.shape, np.float32)).astype(np.uint16)
    tifffile.imwrite("bands.tif", values, photometric="minisblack", planarconfig="contig", compression="zlib")
    files = {"image": "bands.tif", "classes": 5, "output": "out.tif"}
    return Case("segment", files, partial(mrfcli.segment, values, classes=5, axes="YXC"))


def make_seeds_case(data_directory, voxel_count):
    volume, zoom = write_volume(data_directory, voxel_count)
    liver = ndimage.zoom(
        energies.read_volume(data_directory / "volumes/abdomen-ct/network_labels.nii.gz") == 5, zoom, order=0
    )
    seeds, middle = np.zeros(liver.shape, np.uint8), liver.sum((0, 1)).argmax()
    seeds[..., middle] = np.select(
        [
            ndimage.binary_erosion(liver[..., middle], iterations=4),
            ~ndimage.binary_dilation(liver[..., middle], iterations=8),
        ],
        [1, 2],
    )
    nibabel.save(nibabel.Nifti1Image(seeds, np.eye(4)), "seeds.nii.gz")
    files = {"image": "scan.nii.gz", "scribbles": "seeds.nii.gz", "output": "out.nii.gz"}
    return Case("segment", files, partial(mrfcli.segment, volume, scribbles=seeds, axes="XYZ"))


def make_noisy_photo_case(data_directory, pixel_count):
    tile, side = read_image(data_directory / "noise/cc/d800_iso6400_1/noisy.png"), round(pixel_count**0.5)
    Image.fromarray(np.pad(tile, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]).save("in.jpg", quality=95)
    return Case("denoise", {"image": "in.jpg", "output": "out.png"}, partial(mrfcli.denoise, read_image("in.jpg")))


def make_noisy_volume_case(data_directory, voxel_count):
    files = {"image": "scan.nii.gz", "output": "out.nii.gz"}
    return Case("denoise", files, partial(mrfcli.denoise, write_volume(data_directory, voxel_count)[0], axes="XYZ"))


def make_grid_case(data_directory, node_count):
    gray = write_photo(data_directory, node_count)[..., 1:2].astype(np.int32)
    model = energies.make_grid_model(
        abs(gray - np.arange(8, 256, 16)), gray, lambda step, _: 5 + 10 * (step < 64), 1, 3
    )
    np.savez("model.npz", **model)
    files = {"model": "model.npz", "output": "out.npy"}
    return Case("solve", files, lambda: mrfcli.minimize(mrfcli.Energy(**model)))


def make_dimacs_case(data_directory, node_count):
    """A tenth of the nodes, since text takes a line per arc."""
    model = energies.make_mesh_model(
        next((data_directory / "segment/person3").glob("image.*")), node_count // 10, 2, 60
    )
    count, edges, weights = len(model["unary"]), model["edges"] + 3, model["weights"]
    node_ids, terminal = np.arange(count) + 3, np.ones(count, int)
    arcs = [(terminal, node_ids, model["unary"][:, 0]), (node_ids, 2 * terminal, model["unary"][:, 1])]
    table = np.hstack([*arcs, (*edges.T, weights), (*edges.T[::-1], weights)]).T
    np.savetxt(
        "flow.max", table, "a %d %d %d", print_header=f"p max {count + 2} {len(table)}\nn 1 s\nn 2 t", comments=""
    )
    return Case("solve", {"model": "flow.max", "output": "cut.txt"}, lambda: mrfcli.minimize(mrfcli.Energy(**model)))


CASES = {
    "`stereo`, with depth, cloud and preview": make_stereo_case,
    "`--box`": make_box_case,
    "`--box`, with cut-out and preview": partial(make_box_case, cutout="cutout.png", preview="preview.png"),
    "`--scribbles`": partial(make_annotated_case, "scribbles"),
    "`--trimap`": partial(make_annotated_case, "trimap"),
    "`--previous`": make_correction_case,
    "`--probabilities`, 11 labels": make_logits_case,
    "`--classes`, TIFF of 10 bands": make_bands_case,
    "Seeds, NIfTI": make_seeds_case,
    "`denoise`, JPEG to PNG": make_noisy_photo_case,
    "`denoise`, NIfTI": make_noisy_volume_case,
    "`solve`, grid of 16 labels": make_grid_case,
    "`solve`, DIMACS": make_dimacs_case,
}


def format_arguments(case):
    def format_option(key, value):
        return [value] if key in ("left", "right", "image", "model") else [f"--{key.replace('_', '-')}", str(value)]

    return [case.command, *(word for option in case.options.items() for word in format_option(*option))]


def run_cli(*words):
    subprocess.run([sys.executable, "-m", "mrfcli", *words, "--quiet"], check=True)


def time_batch_job(case, count):
    """Return the seconds per job in a batch of `count` copies, including the start of its workers."""
    output_keys = ("output", "depth", "point_cloud", "preview", "cutout")
    jobs = [
        {key: f"{copy}/{value}" if key in output_keys else value for key, value in case.options.items()}
        for copy in range(count)
    ]
    Path("jobs.yaml").write_text(json.dumps({"defaults": {"command": case.command}, "jobs": jobs}))
    return measure_time(partial(run_cli, "batch", "jobs.yaml"), max_runs=1)[1] / count


def time_interfaces(case, copy_count):
    python_seconds = measure_time(case.call_python, 1, 3)[1]
    command_seconds = measure_time(partial(run_cli, *format_arguments(case)), 2, 3)[1]
    return python_seconds, command_seconds, *([time_batch_job(case, copy_count)] if copy_count else [])


if __name__ == "__main__":
    args = parse_arguments(__doc__)
    data_directory = args.data.resolve()
    warnings.simplefilter("ignore")
    print_header(
        "Mode", "Python", "Command", "`batch`, per job of 8", "Ten times: Python", "Command", "Growth in Python"
    )
    for name in select_cases(CASES, args.only):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            (base_case := CASES[name](data_directory, BASE_SIZE)).call_python()  # loads the kernels
            small, large = (
                time_interfaces(base_case, 8),
                time_interfaces(CASES[name](data_directory, 10 * BASE_SIZE), 0),
            )
        print_row(name, *[f"{each:.2f} s" for each in (*small, *large)], f"{large[0] / small[0]:.0f}x")
