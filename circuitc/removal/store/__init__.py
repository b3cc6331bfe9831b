"""A certified model on disk, in one SQLite file."""
