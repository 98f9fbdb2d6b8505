"""The files of a live run."""
