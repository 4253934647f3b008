"""The run directory: writing, resuming and reading."""
