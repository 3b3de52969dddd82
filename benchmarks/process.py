"""Whole processes, as a shell sees them: start-up, first runs, peak memory, large images and batches."""

import hashlib
import heapq
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
import tifffile
import zarr
from distributed import LocalCluster
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import energies, models
from support.common import (
    add_gaussian_noise,
    measure_time,
    print_header,
    print_row,
    read_image,
    run_tables,
    select_cases,
)

import mrfcli
from mrfcli.runtime.threads import map_parallel

MRFCLI = [sys.executable, "-m", "mrfcli"]
ONE_KERNEL = "import numba\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\ndouble(1)\n"


class ProcessResult(NamedTuple):
    report: dict
    seconds: float
    peak_bytes: int  # of the process and its children together, sampled


def run_cli(line, *paths):
    """Run the command `line`, in which each {} stands for one of `paths`."""
    remaining = iter(paths)
    start = time.perf_counter()
    peak = 0
    words = [str(next(remaining)) if word == "{}" else word for word in line.split()]
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([*MRFCLI, *words, "--json", "--quiet"], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
                process.wait(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        return ProcessResult(json.load(output), seconds, peak)


def save_image(pixels, name):
    Image.fromarray(pixels).save(name, compress_level=1)


def benchmark_start_up(data_directory, name_filters):
    def time_process(words, max_runs=9, **environment):
        options = {"env": os.environ | environment, "check": True, "capture_output": True}
        return measure_time(lambda: subprocess.run(words, **options), 9, max_runs)[1]

    Path("one_kernel.py").write_text(ONE_KERNEL)
    for view in ("left", "right"):
        save_image(read_image(data_directory / "stereo/tsukuba" / f"{view}.png")[120:168, 160:224], f"{view}.png")
    np.savez("model.npz", unary=np.random.default_rng(0).integers(20, size=(16, 16, 4)))
    baseline = time_process([sys.executable, "one_kernel.py"])
    print_header("Command, on 64 x 48 pixels", "Warm cache", "First run ever")
    print_row("a script that calls one cached kernel", f"{baseline:.2f} s", "")
    for line in (
        "stereo left.png right.png -o out.pfm",
        "segment left.png --box 8,8,50,40 -o out.png",
        "denoise left.png --sigma 20 -o out.png",
        "solve model.npz",
    ):
        words, cache = [*MRFCLI, *line.split()], {"MRFCLI_CACHE_DIR": line.split()[0]}
        first, warm = time_process(words, 1, **cache), time_process(words, **cache)
        print_row(
            f"`{line.split()[0]}`", *[f"{duration:.2f} s ({duration / baseline:.1f}x)" for duration in (warm, first)]
        )


def benchmark_large(data_directory, name_filters):
    aloe = [next((data_directory / "stereo/aloe-full").glob(f"{view}.*")) for view in ("left", "right")]
    for path in aloe:
        save_image(np.asarray(Image.fromarray(read_image(path)).resize((2640, 2280))), f"{path.stem}.png")
    photo = Image.fromarray(read_image(next((data_directory / "segment/flower").glob("image.*")))).resize((4000, 3000))
    photo.save("photo.jpg", quality=92)
    camera = read_image(data_directory / "noise/cc/d800_iso6400_1/noisy.png")
    for name, (height, width) in {"0.25": (500, 500), "12": (3000, 4000), "50": (5800, 8660)}.items():
        mirrored = np.pad(camera, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
        Image.fromarray(mirrored).save(f"{name}.jpg", quality=95)
    box = np.array((data_directory / "segment/flower/box.txt").read_text().split(), int) * 20 // 3
    print_header("Job", "Time", "Peak memory", "Bytes per pixel and disparity")
    for name, cell_count, line, paths in (
        ("`stereo`, aloe-full, 224 disparities", 1282 * 1110 * 224, "stereo {} {} --disparities 0:223", aloe),
        (
            "`stereo`, 6 megapixels, 300 disparities",
            2640 * 2280 * 300,
            "stereo left.png right.png --disparities 80:379",
            (),
        ),
        ("`segment --box`, 12 megapixels", None, "segment photo.jpg --box {}", [",".join(map(str, box))]),
        *((f"`denoise`, {size} megapixels in color", None, f"denoise {size}.jpg", ()) for size in (0.25, 12, 50)),
    ):
        if not select_cases([name], name_filters):
            continue
        report, _, peak = run_cli(f"{line} -o out.{'pfm' if cell_count else 'png'}", *paths)
        print_row(
            name, f"{report['seconds']:.1f} s", f"{peak / 1e9:.2f} GB", f"{peak / cell_count:.1f}" if cell_count else ""
        )


def benchmark_batch(data_directory, name_filters):
    def write_images(count, size):
        directory = Path(f"{count}-{size}")
        directory.mkdir()
        for index in range(count):
            save_image(add_gaussian_noise(clean[:size, :size], 25, index), directory / f"{index}.png")
        return directory

    def run_batch(directory, options=""):
        return run_cli(f"batch {directory} --command denoise -o out/{directory} --force {options}")

    clean = read_image(data_directory / "denoise/set12/09.png", "L")
    images_100, images_200, images_1000, large_images = (
        write_images(100, 64),
        write_images(200, 64),
        write_images(1000, 64),
        write_images(100, 384),
    )
    run_batch(images_100)  # fills the cache
    loop_seconds = sum(
        run_cli("denoise {} -o {}", path, Path("alone") / path.name).seconds for path in images_200.iterdir()
    )
    batch_seconds = run_batch(images_200).seconds
    is_identical = all(
        path.read_bytes() == Path("out", images_200, path.name).read_bytes() for path in Path("alone").iterdir()
    )
    peaks = [run_batch(directory).peak_bytes / 1e6 for directory in (images_100, images_1000)]
    one_worker, two_workers = (run_batch(large_images, f"--jobs {workers} --threads 1").seconds for workers in (1, 2))
    print_header("`denoise` jobs", "First", "Second", "Ratio")
    summary = f"{loop_seconds / batch_seconds:.0f}x, {'the same' if is_identical else 'OTHER'} bytes"
    print_row(
        "200 of 64 x 64: a loop of commands, and `batch`", f"{loop_seconds:.0f} s", f"{batch_seconds:.1f} s", summary
    )
    print_row(
        "Peak memory for 100, and for 1,000", *[f"{peak:.0f} MB" for peak in peaks], f"{peaks[1] / peaks[0]:.2f}x"
    )
    print_row(
        "100 of 384 x 384: one single-threaded worker, and two",
        f"{one_worker:.1f} s",
        f"{two_workers:.1f} s",
        f"{one_worker / two_workers:.2f}x",
    )


def make_periodic_labels(shape, label_count, sigma):
    """Return smooth random regions that wrap around, so that copies of them join without seams."""
    rng = np.random.default_rng(0)
    fields = [gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap") for _ in range(label_count)]
    return np.argmax(fields, 0).astype(np.uint8)


def write_repeated_tiff(name, block, side):
    """Write `side` x `side` pixels of copies of the square `block`, as Deflate tiles."""
    count, period = -(-side // 512), len(block) // 512
    tiles = block.reshape(period, 512, period, 512, -1).swapaxes(1, 2)
    encoded = [[zlib.compress(tile.tobytes(), 1) for tile in row] for row in tiles]
    segments = (encoded[row % period][column % period] for row, column in np.ndindex(count, count))
    layout = {
        "shape": (side, side, block.shape[-1]),
        "dtype": block.dtype,
        "tile": (512, 512),
        "planarconfig": "contig",
    }
    tifffile.imwrite(
        name, segments, **layout, compression="zlib", photometric="rgb" if "image" in name else "minisblack"
    )


def benchmark_tiled_map(data_directory, name_filters):
    rng = np.random.default_rng(1)
    truth = make_periodic_labels((2048, 2048), 6, 12)
    image = add_gaussian_noise(rng.integers(40, 215, (6, 3)).astype(np.uint8)[truth], 20, 0)
    odds = np.exp(2.5 * np.eye(6, dtype=np.float32)[truth] + rng.standard_normal((*truth.shape, 6), np.float32))
    scores = np.rint(255 * odds / odds.sum(-1, keepdims=True)).astype(np.uint8)
    print_header("Pixels", "`--max-memory`", "Tiles", "Peak memory", "Time", "Per pixel", "Errors", "Equal to whole")
    whole = None
    for side, limit in ((2048, "4GB"), (2048, "400MB"), (3472, "1GB"), (10980, "1GB")):
        write_repeated_tiff("image.tif", image, side)
        write_repeated_tiff("scores.tif", scores, side)
        report, _, peak = run_cli(f"segment image.tif --probabilities scores.tif -o out.tif --max-memory {limit}")
        labels, repeats = tifffile.imread("out.tif"), (-(-side // 2048),) * 2
        whole = labels if whole is None else whole
        errors = (labels != np.tile(truth, repeats)[:side, :side]).mean()
        times = f"{report['seconds']:.1f} s", f"{1e9 * report['seconds'] / side**2:.0f} ns"
        equal = f"{(labels == whole).mean():.3%}" if side == 2048 else ""
        print_row(
            f"{side:,} x {side:,}",
            limit,
            report.get("tiles", "whole"),
            f"{peak / 1e6:.0f} MB",
            *times,
            f"{errors:.3%}",
            equal,
        )


def benchmark_tiled_volume(data_directory, name_filters):
    truth = make_periodic_labels((64, 250, 250), 3, 6)
    block = np.random.default_rng(1).normal(1000 + 600 * truth.astype(int), 200).astype(np.uint16)
    volume = zarr.create_array("in.zarr", shape=(320, 500, 500), dtype=block.dtype, chunks=(64, 128, 128))
    for start in range(0, 320, 64):
        volume[start : start + 64] = np.tile(block, (1, 2, 2))
    print_header(
        "80 million voxels, `--classes 3 --max-memory 700MB`", "Tiles", "Peak memory", "Time", "Errors", "SHA-256"
    )
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        for name, option in (("local", ""), ("two Dask workers", f"--scheduler {cluster.scheduler_address}")):
            report, _, peak = run_cli(
                f"segment in.zarr --axes ZYX --classes 3 -o out.ome.zarr --max-memory 700MB {option}"
            )
            errors = (zarr.open_array("out.ome.zarr/0")[...] != np.tile(truth, (5, 2, 2))).mean()
            files = sorted(filter(Path.is_file, Path("out.ome.zarr").rglob("*")))
            digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]
            print_row(
                name, report["tiles"], f"{peak / 1e6:.0f} MB", f"{report['seconds']:.1f} s", f"{errors:.3%}", digest
            )


def benchmark_tiled_photos(data_directory, name_filters):
    print_header("Job on a photo", "Tiles", "Tiled against whole")
    for scene in ("aloe-full",):
        clean = read_image(next((data_directory / "stereo" / scene).glob("left.*")))
        np.save("color.npy", clean)
        np.save("noisy.npy", add_gaussian_noise(clean[..., 1], 25, 0))
        for line in ("denoise noisy.npy", "segment color.npy --classes 4"):
            run_cli(f"{line} -o whole.npy")
            tile_count = run_cli(f"{line} -o tiled.npy --max-memory 120MB").report["tiles"]
            tiled, whole = np.load("tiled.npy"), np.load("whole.npy")
            errors = [np.square(result - clean[..., 1].astype(float)).mean() for result in (whole, tiled)]
            gain = f"{10 * np.log10(errors[0] / errors[1]):+.3f} dB"
            print_row(f"`{line}`", tile_count, gain if "denoise" in line else f"{(tiled == whole).mean():.3%} equal")


def time_sections(run):
    """Return the CPU seconds of `run` on one thread, and those of the tasks of each outermost parallel section."""
    sections = []
    is_nested = False

    def map_timed(function, items):
        nonlocal is_nested
        items = list(items)
        if is_nested or len(items) < 2:
            return list(map(function, items))
        is_nested = True
        results, durations = [], []
        try:
            for item in items:
                start = time.thread_time()
                results.append(function(item))
                durations.append(time.thread_time() - start)
        finally:
            is_nested = False
        sections.append(durations)
        return results

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("mrfcli.") and vars(module).get("map_parallel") is map_parallel:
                stack.enter_context(mock.patch.object(module, "map_parallel", map_timed))
        start = time.thread_time()
        run(threads=1)
        return time.thread_time() - start, sections


def compute_makespan(durations, thread_count):
    finish_times = [0.0] * thread_count
    for duration in durations:
        heapq.heapreplace(finish_times, finish_times[0] + duration)
    return max(finish_times)


def print_parallel_table(cases, name_filters):
    """`cases` maps a name to a function that builds the inputs and returns `run(threads=)`."""
    print_header("Case", "One thread", "Serial fraction", "2 threads, measured", "16 threads, predicted")
    speedups = []
    for name in select_cases(cases, name_filters):
        run = cases[name]()
        run(threads=1)  # loads or compiles the kernels
        one, two = (measure_time(partial(run, threads=threads), 1, 3)[1] for threads in (1, 2))
        total, sections = time_sections(run)
        serial = total - sum(map(sum, sections))
        predicted = total / (serial + sum(compute_makespan(durations, 16) for durations in sections))
        speedups.append(one / two)
        print_row(name, f"{one:.3f} s", f"{serial / total:.0%}", f"{one / two:.2f}x", f"{predicted:.1f}x")
    if speedups:
        print_row("geometric mean", "", "", f"**{geometric_mean(speedups):.2f}x**", "")


def benchmark_solver_threads(data_directory, name_filters):
    reference = models.list_reference_models(data_directory)

    def make_case(name, solver):
        model = reference[name]()
        return lambda threads: mrfcli.minimize(mrfcli.Energy(**model), solver, threads=threads)

    def make_batch_case():
        return partial(mrfcli.minimize_batch, **energies.make_small_grids(2000, 16))

    names = {
        "auto": ["tsukuba", "teddy", "cameraman", "venus", "volume-tissues", "graph-20"],
        "trws": ["tsukuba"],
        "fastpd": ["tsukuba"],
        "expansion": ["tsukuba"],
        "mincut": ["cut-banana-8", "cut-106024-large", "volume-brain", "volume-liver", "graph-banana", "graph-cut"],
    }
    cases = {f"`{solver}`, {name}": partial(make_case, name, solver) for solver in names for name in names[solver]}
    print_parallel_table(cases | {"`minimize_batch`, 2,000 of 16 x 16": make_batch_case}, name_filters)


def benchmark_task_threads(data_directory, name_filters):
    def make_stereo_case():
        views = (read_image(data_directory / "stereo/motorcycle-q" / f"{view}.png") for view in ("left", "right"))
        return partial(mrfcli.stereo, *views)

    def read_photo():
        return read_image(next((data_directory / "segment/banana1").glob("image.*")))

    def make_box_case():
        box = tuple(map(int, (data_directory / "segment/banana1/box.txt").read_text().split()))
        return partial(mrfcli.segment, read_photo(), box=box)

    cases = {
        "`stereo`": make_stereo_case,
        "`segment --box`": make_box_case,
        "`segment --classes 5`": lambda: partial(mrfcli.segment, read_photo(), classes=5),
        "`denoise`": lambda: partial(mrfcli.denoise, add_gaussian_noise(read_photo(), 25, 0)),
    }
    print_parallel_table(cases, name_filters)


if __name__ == "__main__":
    run_tables(
        __doc__,
        benchmark_solver_threads,
        benchmark_task_threads,
        benchmark_start_up,
        benchmark_large,
        benchmark_batch,
        benchmark_tiled_map,
        benchmark_tiled_volume,
        benchmark_tiled_photos,
    )
