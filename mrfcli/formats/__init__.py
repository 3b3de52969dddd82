"""File readers and encoders: files to arrays and back."""
