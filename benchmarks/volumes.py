"""Volumes: seeds against scikit-image's random walker, denoising against slice by slice, and a full-size scan."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import fmean, geometric_mean

import nibabel
import numpy as np
from scipy import ndimage
from skimage.segmentation import random_walker
from support import models, peers
from support.common import measure_time, print_header, print_row, run_tables, select_cases
from support.strokes import TUNING_SCANS, compute_dice, list_scans, read_volume

import mrfcli

LIVER = 5


def run_random_walker(volume, seeds, spacing):
    blurred = ndimage.gaussian_filter((volume - volume.min()) / np.ptp(volume), 0.7)
    with warnings.catch_warnings(action="ignore"):
        return random_walker(blurred, seeds, beta=1000, spacing=spacing)


def compare_from_seeds(directory):
    (volume, spacing), (seeds, _), (truth, _) = (read_volume(directory, name) for name in ("image", "seeds", "truth"))
    result, our_seconds = measure_time(lambda: mrfcli.segment(volume, scribbles=seeds, axes="ZYX", spacing=spacing))
    peer_result, peer_seconds = measure_time(lambda: run_random_walker(volume.astype(float), seeds, spacing))
    return compute_dice(peer_result == 1, truth > 0), compute_dice(result == 1, truth > 0), peer_seconds / our_seconds


def benchmark_seeds(data_directory, name_filters):
    directories = select_cases(sorted(path.parent for path in data_directory.glob("volumes/*/seeds.*")), name_filters)
    compare_from_seeds(directories[0])  # starts the libraries
    results = {directory.name: compare_from_seeds(directory) for directory in directories}
    print_header("Scans", "Random walker, Dice (worst)", "mrfcli", "Times as fast (worst)")
    groups = {"tuning": TUNING_SCANS, "held out": results.keys() - TUNING_SCANS, "all": results}
    for group, names in groups.items():
        *dices, speeds = zip(*(results[name] for name in names if name in results), strict=True)
        scores = (f"{fmean(each):.3f} ({min(each):.2f})" for each in dices)
        print_row(group, *scores, f"{geometric_mean(speeds):.0f} ({min(speeds):.0f})")


def benchmark_strokes(data_directory, _name_filters):
    """Short strokes on three axial slices, and then eight discs of radius 3, each on the thickest error."""
    results = {"four organs": [], "other organs": []}
    for scan in (scan for scan in list_scans(data_directory, is_held_out=True) if scan.name in results):
        seeds, labels = scan.seeds.copy(), scan.segment(scribbles=scan.seeds)
        dices = [scan.compute_dices(labels)]
        for _ in range(8):
            label, stroke = scan.choose_correction(labels, 3)
            seeds[stroke] = label
            labels = scan.segment(scribbles=seeds, previous=labels)
            dices.append(scan.compute_dices(labels))
        results[scan.name].append((dices[0].mean(), dices[-1].mean(), -np.diff(dices, axis=0).min()))
    print_header(
        "Four sets of strokes on", "Mean Dice (worst set)", "After eight corrections", "Largest loss of an organ"
    )
    for name, rows in results.items():
        *dices, losses = np.transpose(rows)
        print_row(name, *(f"{each.mean():.3f} ({each.min():.3f})" for each in dices), f"{max(losses.max(), 0):.3f}")


def benchmark_denoise(data_directory, name_filters):
    print_header("Scan", "Slice by slice, dB", "In 3-D, dB")
    for name in select_cases(
        ["mni152", "abdomen-ct", "microct-fiberform", "spinalcord-t1", "tumour-brain1"], name_filters
    ):
        volume = read_volume(data_directory / "volumes" / name, "image")[0]
        clean = volume[tuple(slice(max(side // 2 - 50, 0), side // 2 + 50) for side in volume.shape)].astype(np.float32)
        noisy = clean + np.random.default_rng(0).normal(0, 0.05 * np.ptp(clean), clean.shape).astype(np.float32)
        errors = (np.mean((mrfcli.denoise(noisy, axes=axes) - clean) ** 2) for axes in ("TYX", "ZYX"))
        scores = (f"{10 * np.log10(np.ptp(clean) ** 2 / error):.2f}" for error in errors)
        print_row(name, *scores)


def benchmark_large(data_directory, name_filters):
    """The abdomen at 512 x 512 x 300, with noise, and seeds for its liver on three slices at right angles."""
    volume, labels = (
        read_volume(data_directory / "volumes/abdomen-ct", name)[0] for name in ("image", "network_labels")
    )
    liver = labels == LIVER
    seeds = np.zeros(volume.shape, np.uint8)
    for axis, middle in enumerate(np.median(np.argwhere(liver), 0).astype(int)):
        inside, outside = (ndimage.distance_transform_edt(part.take(middle, axis)) for part in (liver, ~liver))
        np.moveaxis(seeds, axis, 0)[middle] = np.select([inside > inside.max() / 2, outside.round() == 5], [1, 2])
    zoom = np.divide((300, 512, 512), volume.shape)
    large_volume = ndimage.zoom(volume.astype(np.float32), zoom, order=1)
    large_volume += 15 * np.random.default_rng(0).standard_normal(large_volume.shape, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        for name, voxels in (("x", large_volume.astype(np.int16)), ("s", ndimage.zoom(seeds, zoom, order=0))):
            nibabel.save(
                nibabel.Nifti1Image(voxels.T, np.diag([*3 / zoom[::-1], 1])), Path(directory) / f"{name}.nii.gz"
            )
        command = [
            sys.executable,
            "-m",
            "mrfcli",
            *["segment", "x.nii.gz", "--scribbles", "s.nii.gz", "-o", "o.nii.gz", "-q"],
        ]
        seconds = measure_time(lambda: subprocess.run(command, cwd=directory, check=True), 10, 3)[1]
        actual = read_volume(Path(directory), "o")[0] == 1
    model = models.list_reference_models(data_directory)["volume-brain"]()
    print_header("The whole command, 79 million voxels", "Dice", "PyMaxflow on volume-brain, 9 million")
    score = compute_dice(actual, ndimage.zoom(liver, zoom, order=0))
    print_row(f"{seconds:.1f} s", f"{score:.2f}", f"{measure_time(lambda: peers.run_pymaxflow(model))[1]:.1f} s")


if __name__ == "__main__":
    run_tables(__doc__, benchmark_seeds, benchmark_strokes, benchmark_denoise, benchmark_large)
