"""Derive jobs from a directory that has no job file: a stereo data set, or plain images."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mrfcli.errors import InputError
from mrfcli.formats.images.reader import ITK_SUFFIXES, NIFTI_SUFFIXES, list_images, read_header
from mrfcli.formats.images.writer import TIFF_SUFFIXES
from mrfcli.jobs.batch.patterns import JobOptions, LiteralPath, match_pattern
from mrfcli.jobs.job import Job, flatten_paths
from mrfcli.runtime.files import get_stem, get_suffix, is_zarr_store


class DatasetLayout(NamedTuple):
    """The file names of a stereo data set. `{}` stands for what the wildcards of the views' patterns match."""

    left_pattern: str
    right_pattern: str
    sidecars: Mapping[str, tuple[str, ...]]  # per optional input, its candidate paths relative to the left view
    output_name: str = "{}.pfm"


def _make_scene_layout(left: str, right: str, truth_names: tuple[str, ...], root: str = "") -> DatasetLayout:
    sidecars = {"calib": ("calib.txt",), "truth": truth_names}
    return DatasetLayout(f"{root}*/{left}.png", f"{root}*/{right}.png", sidecars)


_IM0_TRUTH_NAMES = ("disp0GT.pfm", "disp0.pfm", "../../two_view_training_gt/{}/disp0GT.pfm")
_NON_KITTI_LAYOUTS = (
    _make_scene_layout("im0", "im1", _IM0_TRUTH_NAMES),
    _make_scene_layout("im2", "im6", ("disp2.png",)),
    _make_scene_layout("view1", "view5", ("disp1.png",)),
    _make_scene_layout("left", "right", ("disp0GT.pfm", "disp0.pfm", "disp.pfm")),
    _make_scene_layout("im0", "im1", _IM0_TRUTH_NAMES, root="two_view_training/"),  # ETH3D
    _make_scene_layout("im0", "im1", _IM0_TRUTH_NAMES, root="two_view_test/"),
    DatasetLayout("left/*", "right/*", {}),
    DatasetLayout("*_left.*", "*_right.*", {}),
)
_KITTI_CAMERAS = (("image_2", "image_3"), ("colored_0", "colored_1"), ("image_0", "image_1"))
_KITTI_RAW_CAMERAS = (("image_02/data", "image_03/data"), ("image_00/data", "image_01/data"))


def _generate_kitti_benchmark_layouts(root: str, output_root: str = "") -> Iterator[DatasetLayout]:
    sidecars = {
        "truth": ("../disp_occ_0/{}_10.png", "../disp_occ/{}_10.png"),
        "calib": ("../calib/{}.txt", "../calib_cam_to_cam/{}.txt"),
    }
    for left, right in _KITTI_CAMERAS:
        yield DatasetLayout(f"{root}{left}/*_10.png", f"{root}{right}/*_10.png", sidecars, output_root + "{}_10.png")


def _generate_kitti_sequence_layouts() -> Iterator[DatasetLayout]:
    """Yield the layouts of KITTI's odometry sequences and raw drives, up to two directories deep."""
    sidecars = {"calib": ("../calib.txt", "../../../calib_cam_to_cam.txt", "../../calib_cam_to_cam.txt")}
    for root in ("", "*/", "*/*/"):
        for left, right in (*_KITTI_CAMERAS, *_KITTI_RAW_CAMERAS):
            yield DatasetLayout(f"{root}{left}/*.png", f"{root}{right}/*.png", sidecars, "{}.png")


def find_directory_jobs(directory: Path, output: Path, command: str | None, cutouts: bool) -> list[JobOptions]:
    """Return a job's options per image or stereo pair. `directory` and `output` are absolute directories."""
    if cutouts and command != "segment":
        raise InputError("--cutouts needs --command segment")
    if command in (None, "stereo"):
        if jobs := _find_stereo_jobs(directory, output):
            return jobs
        raise InputError(
            f"{directory}: matches no stereo layout (Middlebury, ETH3D, KITTI, or left/ and right/); "
            "for plain images add --command denoise or segment"
        )
    if not (images := sorted([*list_images(directory), *filter(is_zarr_store, directory.glob("[!.]*.zarr"))])):
        raise InputError(f"{directory}: contains no images")
    jobs = []
    for image in images:
        paths = {"image": image, "output": output / _choose_output_name(image, command)}
        if cutouts:
            suffix = ".png" if _choose_output_name(image, "denoise").endswith(".png") else ".tif"
            paths["cutout"] = output / f"{get_stem(image)}_cutout{suffix}"
        jobs.append(_make_job_options(command, paths))
    return jobs


def _make_job_options(command: str, paths: Mapping[str, Path]) -> JobOptions:
    return {"command": command} | {key: LiteralPath(path) for key, path in paths.items()}


def _choose_output_name(image: Path, command: str) -> str:
    """Return a PNG's name, unless `image` may have a data type, axes or metadata that PNG cannot store."""
    suffix = get_suffix(image)
    if suffix in (*NIFTI_SUFFIXES, *ITK_SUFFIXES):
        return get_stem(image) + {".nhdr": ".nrrd", ".mhd": ".mha", ".dcm": ".nii.gz"}.get(suffix, suffix)
    header = read_header(image)
    needs_tiff = header is not None and header.needs_tiff
    if suffix in (".npy", ".zarr") or (suffix in (*TIFF_SUFFIXES, ".pfm") and (needs_tiff or command == "denoise")):
        return image.name
    return f"{image.stem}.tif" if needs_tiff else f"{image.stem}.png"


def _find_stereo_jobs(directory: Path, output: Path) -> list[JobOptions]:
    def match_first(layouts: Iterable[DatasetLayout]) -> list[JobOptions]:
        """Use only the first layout that matches, since KITTI's camera pairs all show the same scenes."""
        return next(filter(None, (_match_layout(layout, directory, output) for layout in layouts)), [])

    splits = [split for split in ("training/", "testing/") if match_first(_generate_kitti_benchmark_layouts(split))]
    if jobs := match_first(_generate_kitti_benchmark_layouts("")):
        return jobs
    for split in splits:
        jobs += match_first(_generate_kitti_benchmark_layouts(split, output_root=split if len(splits) > 1 else ""))
    if jobs := jobs or match_first(_generate_kitti_sequence_layouts()):
        return jobs
    jobs = [job for layout in _NON_KITTI_LAYOUTS for job in _match_layout(layout, directory, output)]
    # A scene's directory may match several layouts; keep the first. Other duplicate outputs are reported later.
    return list({(job["output"], Path(job["left"]).parent): job for job in reversed(jobs)}.values())[::-1]


def _match_layout(layout: DatasetLayout, directory: Path, output: Path) -> list[JobOptions]:
    left_files = match_pattern(layout.left_pattern, directory)
    right_files = match_pattern(layout.right_pattern, directory)
    if not (left_files and right_files):
        return []
    if unpaired := left_files.keys() ^ right_files.keys():
        raise InputError(f"{directory / (left_files | right_files)[min(unpaired)]}: has no matching other view")
    jobs = []
    for name in sorted(left_files):
        paths = {"left": directory / left_files[name], "right": directory / right_files[name]}
        paths["output"] = output / layout.output_name.format(name)
        for key, templates in layout.sidecars.items():
            candidates = (paths["left"].parent / template.format(name) for template in templates)
            if path := next(filter(Path.exists, candidates), None):
                paths[key] = _normalize_path(path)
        jobs.append(_make_job_options("stereo", paths) | _infer_truth_scale(paths.get("truth")))
    return jobs


def _infer_truth_scale(truth: Path | None) -> JobOptions:
    """Infer the scale from the width: Middlebury's 8-bit ground truth stores full-resolution disparities."""
    if truth is None or truth.name not in ("disp1.png", "disp2.png") or not (header := read_header(truth)):
        return {}
    width = header.size.width
    if truth.name == "disp1.png":  # the 2005 and 2006 sets, whose full widths are about 1330
        return {"truth_scale": max(round(1330 / width), 1)}
    return {"truth_scale": 1800 // width if width in (450, 900, 1800) else 8}  # the 2003 set, or else 2001


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def find_unused_files(directory: Path, output: Path, jobs: Sequence[Job]) -> list[str]:
    """Return the non-hidden files in `directory` that no job uses. An entirely unused subdirectory is one entry."""
    used = {_normalize_path(path) for job in jobs for path in flatten_paths(job.inputs) + flatten_paths(job.outputs)}
    used_directories = {parent for path in used for parent in path.parents}
    used |= {_normalize_path(output), _normalize_path(output) / "results.jsonl"}
    root = _normalize_path(directory)

    def walk_unused(parent: Path) -> Iterator[str]:
        for path in sorted(parent.iterdir()):
            if not path.name.startswith(".") and path not in used:
                name = path.relative_to(root).as_posix() + ("/" if path.is_dir() else "")
                yield from walk_unused(path) if path in used_directories else [name]

    return list(walk_unused(root))
