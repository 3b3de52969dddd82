"""Run `segment` and `denoise` on data that does not fit in memory: read a tile, solve it, write it."""
