"""Jobs that exceed --max-memory, compared with the same jobs in memory."""

import errno
from pathlib import Path

import dask.array
import ngff_zarr
import numpy as np
import pytest
import rasterio
import scenes
import tifffile
import zarr
from distributed import LocalCluster
from scipy.ndimage import gaussian_filter

import mrfcli
from mrfcli.formats.images.reader import read_raster
from mrfcli.tasks.streaming import run

SMALL = "--max-memory 20MB"
COLORS = np.array([(40, 60, 50), (120, 160, 70), (200, 180, 220)])
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


def make_scene(shape=(530, 600), sigma=10):
    """Return an image of three classes, their labels, and noisy probabilities."""
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.normal(size=(3, *shape)), (0, *[sigma] * len(shape)))
    labels = fields.argmax(0)
    odds = np.exp(3 * np.eye(3)[labels] + rng.normal(size=(*shape, 3)))
    return scenes.add_noise(COLORS[labels], 12), labels, (odds / odds.sum(-1, keepdims=True)).astype(np.float32)


def write_geotiff(name, pixels, **options):
    height, width, count = pixels.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, "EPSG:32633", TRANSFORM, pixels.dtype, **options
    ) as file:
        file.write(np.moveaxis(pixels, -1, 0))


def write_ome_zarr(name, array, dims, version="0.5"):
    types = {"t": {"type": "time"}, "c": {"type": "channel"}}
    axes = [{"name": dim} | types.get(dim, {"type": "space", "unit": "micrometer"}) for dim in dims]
    steps = [
        {"type": "scale", "scale": [2 if dim == "z" else 1 for dim in dims]},
        {"type": "translation", "translation": [7 * (dim == "x") for dim in dims]},
    ]
    ome = {
        "version": version,
        "multiscales": [{"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}],
    }
    group = zarr.create_group(
        name, zarr_format=2 if version == "0.4" else 3, attributes=ome if version == "0.4" else {"ome": ome}
    )
    group.create_array("s0", data=array, chunks=tuple(min(length, 64) for length in array.shape))


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def compare_with_whole(shell, command, limit=SMALL):
    """Return the tiled result and the whole one."""
    report = shell.run_json(f"{command} -o tiled.npy {limit}")
    assert report["tiles"] > 1 and report["lower_bound"] is None
    shell(f"{command} -o whole.npy")
    return np.load("tiled.npy"), np.load("whole.npy")


@pytest.mark.parametrize(
    "layout", [{"tiled": True, "compress": "deflate", "blockxsize": 64, "blockysize": 64}, {"interleave": "band"}]
)
def test_streaming_probabilities_writes_geotiff(shell, layout):
    image, _, probabilities = make_scene()
    image[:300, :200] = 0
    write_geotiff("image.tif", image, nodata=0, **layout)
    write_geotiff("scores.tif", probabilities, **layout)
    assert shell.run_json(f"segment image.tif --probabilities scores.tif -o out.tif {SMALL}")["tiles"] > 1
    shell("segment image.tif --probabilities scores.tif -o whole.tif")
    with rasterio.open("out.tif") as file, rasterio.open("whole.tif") as whole:
        assert (file.crs, file.transform, file.nodata) == ("EPSG:32633", TRANSFORM, 255)
        assert file.overviews(1) == [2] and file.compression.name == "deflate" and file.block_shapes == [(512, 512)]
        assert file.colormap(1)[1] == whole.colormap(1)[1]
        assert (file.read(1) == whole.read(1)).mean() > 0.999 and (file.read(1)[:300, :200] == 255).all()
        assert np.array_equal(read_raster(Path("out.tif")).indices, file.read(1))
    assert sorted(path.name for path in Path().iterdir()) == ["image.tif", "out.tif", "scores.tif", "whole.tif"]


@pytest.mark.parametrize("kind", ["labels_first", "coarse_logits", "rare_class", "classes", "scribbles"])
def test_streaming_segment_matches_whole(shell, kind):
    image, labels, probabilities = make_scene((400, 480))
    labels[-20:-5, -20:-5] = 7 if kind == "rare_class" else labels[-20:-5, -20:-5]
    arrays = {
        "labels_first": np.moveaxis(probabilities, -1, 0),
        "coarse_logits": np.log(probabilities).reshape(200, 2, 240, 2, 3).mean((1, 3)),
        "rare_class": labels.astype(np.uint8),
        "scribbles": ((labels + 1) * (np.arange(480) % 40 == 0)).astype(np.uint8),
    }
    np.save("image.npy", image)
    np.save("input.npy", arrays.get(kind, 0))
    option = {"classes": "--classes 3", "scribbles": "--scribbles input.npy"}.get(kind, "--probabilities input.npy")
    tiled, whole = compare_with_whole(shell, f"segment image.npy {option}")
    # At this limit, the scribbles are propagated on a coarser level than in memory.
    assert (tiled == whole).mean() > (0.985 if kind == "scribbles" else 0.999) and set(np.unique(tiled)) == set(
        np.unique(whole)
    )


@pytest.mark.parametrize("option", ["probabilities", "scribbles"])
def test_streaming_instances_keep_one_id_across_tiles(shell, option):
    rows, columns = np.mgrid[:300, :420]
    distances = np.hypot((rows + 7) % 30 - 15, (columns + 7) % 30 - 15)
    is_object = (distances < 10) & (rows > 22) & (rows < 293) & (columns > 22) & (columns < 413)
    np.save("image.npy", scenes.add_noise(40 + 150 * is_object, 8))
    np.save("probabilities.npy", (0.05 + 0.9 * is_object).astype(np.float32))
    np.save("scribbles.npy", (is_object & (distances < 2)) * ((rows + 7) // 30 * 100 + (columns + 7) // 30))
    tiled, whole = compare_with_whole(
        shell, f"segment image.npy --instances --{option} {option}.npy", "--max-memory 130MB"
    )
    pairs = np.unique(np.stack([tiled[is_object & (distances < 8)], whole[is_object & (distances < 8)]]), axis=1)
    assert pairs.shape[1] == len(np.unique(tiled)) - 1 == len(np.unique(whole)) - 1 == 9 * 13
    assert np.array_equal(*pairs) if option == "scribbles" else tiled.max() == 9 * 13


def test_streaming_denoise_matches_whole(shell):
    clean = COLORS[make_scene((300, 400))[1], 1]
    tifffile.imwrite("noisy.tif", scenes.add_noise(clean, 15), compression="zlib")
    tiled, whole = compare_with_whole(shell, "denoise noisy.tif --preset fast")
    assert scenes.compute_psnr(tiled, clean) > scenes.compute_psnr(whole, clean) - 0.05


@pytest.mark.parametrize("options", ["denoise --preset fast", "segment --classes 2", "segment --box 9,9,90,90"])
def test_streaming_series_reads_time_points_separately(shell, options):
    series = np.stack([make_scene((100, 120))[0][..., 1]] * 40) + np.arange(40, dtype=np.uint8)[:, None, None]
    tifffile.imwrite("series.tif", series, imagej=True, metadata={"axes": "TYX"})
    report = shell.run_json(
        f"{options} series.tif -o out.ome.tif --max-memory {'30MB' if 'denoise' in options else '8MB'}"
    )
    assert report["time_points"] > 1 and report["lower_bound"] <= report["energy"]
    shell(f"{options} series.tif -o whole.npy")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert file.is_ome and file.series[0].axes == "TYX"
        assert np.array_equal(file.asarray(), np.load("whole.npy"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_streaming_volume_keeps_ome_zarr_geometry(shell, version):
    image, labels, _ = make_scene((40, 96, 96), 6)
    write_ome_zarr("in.ome.zarr", image[None, None, ..., 0], "tczyx", version)
    for limit in (SMALL, ""):
        assert ("tiles" in shell.run_json(f"segment in.ome.zarr --classes 3 -o out.ome.zarr {limit}")) == bool(limit)
        (result,) = ngff_zarr.from_ngff_zarr("out.ome.zarr", validate=True).images
        assert list(result.dims) == list("tzyx") and result.scale["z"] == 2 and result.translation["x"] == 7
        assert result.axes_units["x"] == "micrometer" and (np.asarray(result.data)[0] == labels).mean() > 0.97


@pytest.mark.filterwarnings("ignore")
def test_streaming_bytes_do_not_depend_on_threads_or_dask(shell):
    write_ome_zarr("in.zarr", np.moveaxis(make_scene()[0], -1, 0), "cyx")
    command = "segment in.zarr --classes 3"
    shell(f"{command} {SMALL} -o one.zarr --threads 1")
    shell(f"{command} {SMALL} -o two.zarr --threads 2")
    shell(f"{command} -o whole.tif")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        shell(f"{command} {SMALL} -o dask.zarr --scheduler {cluster.scheduler_address}")
        shell(f"{command} -o dask.tif --scheduler {cluster.scheduler_address}")
    assert read_files("one.zarr") == read_files("two.zarr") == read_files("dask.zarr")
    assert Path("whole.tif").read_bytes() == Path("dask.tif").read_bytes()
    full, half = ngff_zarr.from_ngff_zarr("dask.zarr", validate=True).images
    assert np.array_equal(half.data, full.data[::2, ::2]) and half.scale["x"] == 2


@pytest.mark.parametrize(("options", "is_resumed"), [("", True), ("--set smoothness.weight=100", False)])
def test_streaming_rerun_keeps_finished_tiles_of_same_job(shell, monkeypatch, options, is_resumed):
    np.save("image.npy", make_scene()[0])
    command = f"segment image.npy --classes 3 -o out.zarr {SMALL}"
    tile_count = shell.run_json(command)["tiles"]
    expected, solve_part, solved = read_files("out.zarr"), run._solve_part, []

    def fail_on_third_call(*arguments):
        solved.append(arguments[-1])
        if len(solved) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        solve_part(*arguments)

    monkeypatch.setattr(run, "_solve_part", fail_on_third_call)
    assert "No space left" in shell.run_expecting_error(command, 1)
    assert read_files("out.zarr") == expected
    shell(f"{command} {options}")
    assert len(solved) - 3 == tile_count - 2 * is_resumed and not list(Path().glob(".*"))
    assert not is_resumed or read_files("out.zarr") == expected


def test_streaming_rejects_bad_input(shell):
    image = make_scene((400, 400))[0]
    zarr.create_array("in.zarr", data=image, chunks=(100, 100, 3))
    command = f"segment in.zarr --classes 3 {SMALL}"
    assert "--label-cost needs the whole" in shell.run_expecting_error(f"{command} -o out.tif --label-cost 9")
    assert "--preview needs the whole" in shell.run_expecting_error(f"{command} -o out.tif --preview a.png")
    assert "inside the input" in shell.run_expecting_error(f"{command} -o in.zarr/out.zarr")
    scenes.save_image("photos.zarr/a.png", image)
    assert "not an OME-Zarr" in shell.run_expecting_error(f"{command} -o photos.zarr")
    Path("in.zarr/c/2/1/0").write_bytes(b"damaged")
    assert "in.zarr: chunk 2/1/0" in shell.run_expecting_error(f"{command} -o out.tif")
    tifffile.imwrite("cut.tif", image, tile=(64, 64), compression="zlib")
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:-20_000])
    assert "is truncated: chunk" in shell.run_expecting_error(f"segment cut.tif --classes 3 {SMALL} -o out.tif")
    zarr.create_array("huge.zarr", shape=(2**22, 2**22), dtype="u1", chunks=(512, 512))
    assert "the limit is 2^20" in shell.run_expecting_error("denoise huge.zarr -o out.tif")
    assert not Path("out.tif").exists()


def test_streaming_works_in_batch_and_check(shell):
    zarr.create_array("in/a.zarr", data=make_scene((300, 400))[0], chunks=(100, 100, 3))
    job = "{command: segment, image: in/*.zarr, output: 'out/{name}.zarr', classes: 3, max_memory: 20MB}"
    Path("jobs.yaml").write_text(f"jobs: [{job}]")
    for status in ("done", "skipped"):
        assert [job["status"] for job in shell.run_json("batch jobs.yaml")["jobs"]] == [status]
    shell("check jobs.yaml --update")
    zarr.open_array("in/a.zarr")[:100] = 0
    shell("check jobs.yaml", 3)


@pytest.mark.parametrize("wrap", [np.asarray, zarr.array, dask.array.from_array])
def test_segment_streams_python_arrays(wrap):
    image, _, probabilities = make_scene((300, 400))
    outputs = mrfcli.run_segment(wrap(image), probabilities=wrap(probabilities), solver={"max_memory": "20MB"})
    whole = mrfcli.segment(wrap(image), probabilities=wrap(probabilities))
    assert outputs.report["tiles"] > 1 and (outputs.array == whole).mean() > 0.999


def test_streaming_classes_fit_each_class_to_its_own_pixels(shell):
    labels = make_scene((400, 480))[1]
    np.save("image.npy", scenes.add_noise(80 + 40 * labels, 14))
    tiled, whole = compare_with_whole(shell, "segment image.npy --classes 3")
    assert (tiled == labels).mean() > (whole == labels).mean() - 0.005
