"""Noise models, and their estimation from a single image."""
