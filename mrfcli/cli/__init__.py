"""The command line: options, progress and exit codes. NumPy and Numba are imported only when a command runs."""
