"""One algorithm a file: an Energy goes in, and progress comes out."""
