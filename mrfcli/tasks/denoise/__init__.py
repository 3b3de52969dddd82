"""Denoising: noise estimation, NL-Bayes for the data term, and an MRF over intensity levels."""
