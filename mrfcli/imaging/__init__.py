"""In-memory images: the raster, filters, resampling and previews. Independent of file formats and tasks."""
