"""Maximum flow and minimum cut, independent of labels and images."""
