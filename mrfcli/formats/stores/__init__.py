"""Formats that are read and written one window at a time."""
