"""A network's output as a data term: its parsing, its statistics, the dense CRF, and pretrained models."""
