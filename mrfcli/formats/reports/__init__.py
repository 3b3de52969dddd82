"""Report files: JUnit XML and solver traces."""
