"""Regression checks of a job file against its baseline."""
