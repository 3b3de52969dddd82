"""Alpha matting, and the RGBA cut-out of a mask."""
