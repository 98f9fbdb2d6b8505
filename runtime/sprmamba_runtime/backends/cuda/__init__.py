"""The pipeline on a GPU, and the `cuda` back end."""
