"""Stereo calibration files."""
