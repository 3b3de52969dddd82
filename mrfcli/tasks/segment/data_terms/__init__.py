"""The unary costs of a segmentation: color models, geodesic distances and predictions."""
