"""Segment an image or a volume. `pipeline` is the entry point, and `modes` has one module per kind of input."""
