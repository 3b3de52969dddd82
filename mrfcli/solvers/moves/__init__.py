"""Move-making solvers: alpha-expansion, fusion, label removal and ICM."""
