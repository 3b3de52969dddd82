"""Jobs: a config and input files in, output files and a report out. `batch`, `check` and `tune` run many."""
