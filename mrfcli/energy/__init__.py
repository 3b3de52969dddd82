"""The energy model, independent of every solver."""
