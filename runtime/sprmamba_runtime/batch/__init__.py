"""Running a model on files: one, many, or on a Ray cluster."""
