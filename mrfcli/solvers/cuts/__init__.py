"""Solvers that compute one minimum cut, or a few on one network."""
