"""Stereo matching: disparity and depth from two views. Side 0 is the left view, and side 1 the right."""
