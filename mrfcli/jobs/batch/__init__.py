"""Run many jobs: job files, workers, and the result log that a rerun resumes from."""
