"""Solvers for a sparse unary, whose time and memory follow its stored entries."""
