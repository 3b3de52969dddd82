"""The execution context (threads, deadline, memory budget, progress), tiling, and atomic file writes."""
