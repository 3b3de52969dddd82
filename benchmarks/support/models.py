"""The reference energies, and variations of them that no parameter was chosen on."""

from functools import partial

import numpy as np
from scipy import ndimage
from support import energies

LIVER = 5


def list_reference_models(data_directory):
    """Return the models on which parameters were chosen, each as a function that builds it."""
    brain, abdomen = data_directory / "volumes/mni152/image.nii.gz", data_directory / "volumes/abdomen-ct"
    return {
        "tsukuba": lambda: energies.make_stereo_model(data_directory / "stereo/tsukuba", 16, 765, 20, 1, 2, 8, 2),
        "venus": lambda: energies.make_stereo_model(data_directory / "stereo/venus", 20, 256, 50, 2, 7, squared=True),
        "teddy": lambda: energies.make_stereo_model(data_directory / "stereo/teddy", 60, 48, 10, 1, 1, 10, 3),
        "penguin": lambda: energies.make_middlebury_restoration(
            data_directory / "denoise/middlebury-mrf", "penguin", 25, 200
        ),
        "house": lambda: energies.make_middlebury_restoration(
            data_directory / "denoise/middlebury-mrf", "house", 5, 255**2
        ),
        "motorcycle": lambda: energies.make_stereo_model(
            data_directory / "stereo/motorcycle-q", 70, 48, 6, 1, 4, 10, 2
        ),
        "cameraman": lambda: energies.make_noisy_restoration(data_directory / "denoise/set12/01.png"),
        "cut-banana": lambda: energies.make_cutout_model(data_directory / "segment/banana1"),
        "cut-banana-8": lambda: energies.make_cutout_model(
            data_directory / "segment/banana1", energies.EIGHT_NEIGHBORS
        ),
        "cut-106024-8": lambda: energies.make_cutout_model(data_directory / "segment/106024", energies.EIGHT_NEIGHBORS),
        "cut-106024-large": lambda: energies.make_cutout_model(
            data_directory / "segment/106024", energies.FOUR_NEIGHBORS, 4
        ),
        "volume-brain": lambda: energies.make_tissue_model(energies.read_volume(brain), [150, 215], 30, 40),
        "volume-brain-26": lambda: energies.make_tissue_model(
            energies.read_volume(brain, 0.5), [150, 215], 30, 10, energies.TWENTY_SIX_NEIGHBORS
        ),
        "volume-liver": lambda: energies.make_seeded_model(
            energies.read_volume(abdomen / "image.nii.gz", 2),
            ndimage.zoom(energies.read_volume(abdomen / "network_labels.nii.gz") == LIVER, 2, order=0),
            10,
        ),
        "volume-tissues": lambda: energies.make_tissue_model(
            energies.read_volume(brain, 0.5), [0, 70, 165, 220], 25, 20
        ),
        "graph-banana": lambda: energies.to_graph_model(
            energies.make_cutout_model(data_directory / "segment/banana1", energies.EIGHT_NEIGHBORS)
        ),
        "graph-cut": lambda: energies.make_mesh_model(
            next((data_directory / "segment/flower").glob("image.*")), 500_000, 2, 60
        ),
        "graph-20": lambda: energies.make_mesh_model(
            next((data_directory / "segment/flower").glob("image.*")), 100_000, 20, 25
        ),
        "graph-300": lambda: energies.make_mesh_model(
            next((data_directory / "segment/flower").glob("image.*")), 10_000, 300, 25
        ),
    }


def list_metric_models(data_directory):
    stereo = data_directory / "stereo"

    def make_restoration(name, step, weight, truncation):
        clean = energies.read_image(data_directory / "denoise/set12" / name, "L")[:256, :256]
        noisy = np.rint(clean + np.random.default_rng(1).normal(0, 25, clean.shape)).astype(np.int32)
        unary = (noisy[..., None] - np.arange(0, 256, step)) ** 2 // 8
        return energies.make_grid_model(
            unary, noisy[..., None], lambda steps, _: np.full(steps.shape, weight), 1, truncation
        )

    reference = {
        name: list_reference_models(data_directory)[name] for name in ("tsukuba", "teddy", "motorcycle", "cameraman")
    }
    return reference, {
        "venus-potts-20": lambda: energies.make_stereo_model(stereo / "venus", 20, 60, 25, 1, 1, 8, 2),
        "tsukuba-heavy-8": lambda: energies.make_stereo_model(stereo / "tsukuba", 8, 100, 60, 1, 3),
        "cones-light-60": lambda: energies.make_stereo_model(stereo / "cones", 60, 40, 3, 1, 3, 10, 2),
        "art-potts-80": lambda: energies.make_stereo_model(stereo / "art", 80, 48, 14, 1, 1, 10, 3),
        "baby-linear-48": lambda: energies.make_stereo_model(stereo / "baby1", 48, 30, 4, 1, 8),
        "wood-potts-80": lambda: energies.make_stereo_model(stereo / "wood1", 80, 30, 5, 1, 1, 6, 2),
        "peppers-32": lambda: make_restoration("03.png", 8, 30, 6),
        "starfish-potts-6": lambda: make_restoration("04.png", 48, 120, 1),
    }


def list_cut_models(data_directory):
    segment = data_directory / "segment"
    reference = {
        name: build for name, build in list_reference_models(data_directory).items() if name.startswith("cut-")
    }
    return reference, {
        "cut-flower": lambda: energies.make_cutout_model(segment / "flower"),
        "cut-person3-8": lambda: energies.make_cutout_model(segment / "person3", energies.EIGHT_NEIGHBORS),
        "cut-69020": lambda: energies.make_cutout_model(segment / "69020"),
        "cut-grave-large": lambda: energies.make_cutout_model(segment / "grave", energies.FOUR_NEIGHBORS, 2),
    }


def list_topology_models(data_directory):
    """Return a group of models for each table: reference models first, then held-out ones."""

    def read_volume(name, zoom=1):
        return energies.read_volume(data_directory / "volumes" / name / "image.nii.gz", zoom)

    def make_organ_model(label, contrast):
        labels = energies.read_volume(data_directory / "volumes/abdomen-ct/network_labels.nii.gz")
        return energies.make_seeded_model(
            read_volume("abdomen-ct", 2), ndimage.zoom(labels == label, 2, order=0), contrast
        )

    def make_mesh(photo, *sizes):
        return energies.make_mesh_model(next((data_directory / "segment" / photo).glob("image.*")), *sizes)

    def select_reference(*names):
        return {name: list_reference_models(data_directory)[name] for name in names}

    return {
        "volume-cuts": select_reference("volume-brain", "volume-brain-26", "volume-liver")
        | {
            "volume-bone": lambda: energies.make_tissue_model(read_volume("abdomen-ct", 2), [30, 250], 60, 25),
            "volume-head-26": lambda: energies.make_tissue_model(
                read_volume("mni152", 0.4), [0, 120], 70, 6, energies.TWENTY_SIX_NEIGHBORS
            ),
            "volume-spleen": lambda: make_organ_model(1, 15),
        },
        "volume-labels": select_reference("volume-tissues")
        | {
            "volume-abdomen-6": lambda: energies.make_tissue_model(
                read_volume("abdomen-ct"), [-1000, -400, -100, 40, 150, 400], 50, 15
            )
        },
        "graph-cuts": select_reference("graph-banana", "graph-cut")
        | {
            "mesh-cut-200k": lambda: make_mesh("banana1", 200_000, 2, 100),
            "graph-person3": lambda: energies.to_graph_model(
                energies.make_cutout_model(data_directory / "segment/person3")
            ),
        },
        "graph-labels": select_reference("graph-20", "graph-300")
        | {
            "mesh-8": lambda: make_mesh("grave", 150_000, 8, 35),
            "mesh-100": lambda: make_mesh("106024", 20_000, 100, 20),
        },
        "small-cuts": {
            f"{photo}-500": partial(make_mesh, photo, 500, 2, 60) for photo in ("flower", "grave", "banana1")
        },
        "small-labels": {
            f"{photo}-500": partial(make_mesh, photo, 500, 5, 25) for photo in ("flower", "grave", "banana1")
        },
    }
