"""The interfaces of other libraries, with their names and conventions, so that a program changes only its import."""
