"""Image files: PNG, JPEG, TIFF and the other raster formats."""
