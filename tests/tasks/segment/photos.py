"""Synthetic photos for the segmentation tests: red objects on green."""

import numpy as np
import scenes

ROWS, COLUMNS = np.indices((150, 200))
RED, GREEN = np.array([200, 50, 40]), np.array([60, 140, 70])
MIN_ACCURACY = 0.99


def make_disc_mask(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def make_photo(alpha, sigma=5):
    return scenes.add_noise(GREEN + alpha[..., None] * (RED - GREEN), sigma)


def matches_labels(actual, expected):
    return np.mean(actual == expected) > MIN_ACCURACY
