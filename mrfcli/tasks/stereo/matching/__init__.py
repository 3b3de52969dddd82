"""Matching costs, and sparse matches."""
