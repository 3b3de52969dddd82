"""Conversion of costs to the integers that the kernels use, with a bound on the rounding error."""
