"""TRW-S and the primal-dual family (FastPD), on one packed memory layout."""
