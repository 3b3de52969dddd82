"""Arrays and a config in, arrays out. Each task builds energies, has them minimized, and scores results."""
