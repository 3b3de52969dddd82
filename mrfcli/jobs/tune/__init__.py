"""Search for the config values that score best on examples with ground truth."""
