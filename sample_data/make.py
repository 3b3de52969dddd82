"""Write this directory's files again, from the images in the scikit-image package."""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from skimage import data

DIRECTORY = Path(__file__).parent


def save_image(name, pixels):
    (DIRECTORY / name).parent.mkdir(exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(DIRECTORY / name, optimize=True)


def add_gaussian_noise(pixels, sigma):
    return np.rint(pixels + np.random.default_rng(0).normal(0, sigma, pixels.shape)).clip(0, 255).astype(np.uint8)


def simulate_camera_noise(photo, photons=80):
    """Photon noise in linear light, seen through a Bayer mosaic. Only the noise is interpolated."""
    light = (photo / 255) ** 2.2
    noise = np.random.default_rng(0).poisson(light * photons + 0.1) / photons - light - 0.1 / photons
    mosaic = (np.indices(photo.shape[:2]) % 2).sum(0)[..., None] == np.arange(3)
    noise = gaussian_filter(noise * mosaic, (0.6, 0.6, 0)) / gaussian_filter(mosaic * 1.0, (0.6, 0.6, 0))
    return np.rint(255 * (light + noise).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)


def draw_scribbles(size, lines):
    image = Image.new("P", size)
    image.putpalette([0, 0, 0, 230, 25, 75, 0, 130, 200, 60, 180, 75] + [0] * 756)
    for label_id, points in lines:
        ImageDraw.Draw(image).line(points, label_id, 5)
    return image


left, right, truth = data.stereo_motorcycle()
save_image("motorcycle_left.png", left)
save_image("motorcycle_right.png", right)
save_image("motorcycle_truth.png", np.rint(np.nan_to_num(truth, posinf=0) * 256).astype(np.uint16))
save_image("camera.png", data.camera())
save_image("camera_noisy.png", add_gaussian_noise(data.camera(), 25))
save_image("astronaut.png", data.astronaut())
Image.fromarray(simulate_camera_noise(data.astronaut())).save(DIRECTORY / "astronaut_high_iso.jpg", quality=92)
save_image("coins.png", data.coins())
person = [
    (180, 60),
    (225, 30),
    (275, 70),
    (225, 120),
    (225, 210),
    (290, 250),
    (200, 300),
    (60, 330),
    (90, 430),
    (200, 440),
]
background_lines = [
    [(20, 20), (50, 200), (10, 260)],
    [(130, 20), (125, 180)],
    [(320, 20), (340, 190), (400, 60), (480, 40), (470, 300), (480, 490)],
]
save_image(
    "astronaut_scribbles.png", draw_scribbles((512, 512), [(1, person), *((2, line) for line in background_lines)])
)
corrections = [(1, [(x, y), (x + 4, y + 4)]) for x, y in ((140, 175), (138, 208), (300, 355), (262, 400), (176, 478))]
corrections.append((2, [(6, 440), (8, 480)]))
save_image("astronaut_dabs.png", draw_scribbles((512, 512), corrections))

horse = np.asarray(Image.fromarray(~data.horse()).convert("L").resize((160, 131), Image.Resampling.BILINEAR)) > 127
save_image("shapes/horse.png", horse)
save_image("shapes/disc.png", np.hypot(*(np.indices((101, 101)) - 50)) < 50)
scene = np.full((200, 280), 100.0)
scene[40:171, 90:250] += 60 * horse[:, ::-1]
scene[:, 140:150], scene[150:156] = 170, 60
save_image("hidden_horse.png", add_gaussian_noise(scene, 25))

sample = data.camera()[60:260:4, 150:350:4].astype(np.int16)
distance = np.minimum(abs(np.subtract.outer(range(8), range(8))), 3)
np.savez_compressed(
    DIRECTORY / "levels.npz",
    unary=abs(sample[..., None] - np.arange(16, 256, 32, np.int16)),
    weights=np.full((2, 50, 50), 12),
    distance=distance,
)
np.savez_compressed(
    DIRECTORY / "threshold.npz",
    unary=abs(sample[..., None] - np.array([200, 20], np.int16)),
    weights=np.full((2, 50, 50), 40),
    distance=1 - np.eye(2, dtype=int),
)

# Simulated logits for the horse: blurred, noisy, and at a twelfth of the size.
animal = np.pad(~data.horse()[::2, ::2], ((8, 8), (8, 8)))
grass = np.linspace((150, 190, 235), (70, 130, 60), len(animal))[:, None] + 0.25 * data.grass()[:180, :216, None] - 30
for name, flip in (("a", np.s_[:]), ("b", np.s_[:, ::-1]), ("c", np.s_[::-1]), ("d", np.s_[::-1, ::-1])):
    mask, rng = animal[flip], np.random.default_rng(ord(name))
    coat = rng.uniform((90, 50, 30), (170, 120, 80)) + 0.3 * data.gravel()[:180, :216, None] - 38
    coverage = mask.reshape(15, 12, 18, 12).mean((1, 3))
    logit = 9 * (gaussian_filter(coverage, 0.5) - 0.4) + rng.normal(0, 0.7, coverage.shape)
    (DIRECTORY / "horses").mkdir(exist_ok=True)
    Image.fromarray(add_gaussian_noise(np.where(mask[..., None], coat, grass), 3)).save(
        DIRECTORY / f"horses/{name}.jpg", quality=88
    )
    save_image(f"horses/{name}_truth.png", mask.astype(np.uint8))
    np.save(DIRECTORY / f"horses/{name}.npy", np.stack([-logit / 2, logit / 2])[None].astype(np.float16))


def make_ellipsoid(center, radii, bend=0):
    """In a scan of 96 x 80 x 24 voxels of 1 x 1 x 3 mm."""
    x, y, z = np.indices((96, 80, 24)) * np.reshape([1, 1, 3], (3, 1, 1, 1)) - np.reshape(center, (3, 1, 1, 1))
    return ((x + bend * (y**2 + z**2)) / radii[0]) ** 2 + (y / radii[1]) ** 2 + (z / radii[2]) ** 2 < 1


organs = np.select(
    [make_ellipsoid((70, 40, 36), (13, 22, 26), 0.015), make_ellipsoid((30, 34, 33), (11, 12, 19))], [1, 2], 3
)
tissues = [
    organs == 1,
    organs == 2,
    make_ellipsoid((48, 20, 36), (6, 6, 99)),
    make_ellipsoid((48, 40, 36), (45, 37, 200)),
]
seeds = np.zeros(organs.shape, np.uint8)
seeds[69, 28:53, 12], seeds[25:36, 34, 11] = 1, 2
seeds[[8, 48, 88], 16:66, 12] = seeds[8:89, [16, 66], 12] = seeds[20:80, 40, [1, 22]] = 3
volume = add_gaussian_noise(gaussian_filter(np.select(tissues, [125.0, 150, 220, 95], 25), (0.7, 0.7, 0.2)), 12)
for name, voxels in (("phantom", volume), ("phantom_seeds", seeds), ("phantom_truth", organs.astype(np.uint8))):
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 1, 3, 1])), DIRECTORY / f"{name}.nii.gz")
