"""The subproblems of dual decomposition. Each is minimized exactly, with its own part of the unary costs."""
