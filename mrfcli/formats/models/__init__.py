"""Model files: .npz, UAI and DIMACS."""
