"""Files that annotate each pixel of an image: scribbles, masks, label maps and predictions."""
