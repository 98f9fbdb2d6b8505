"""Running a model on many cases: finding them, sharing out the work, and keeping the results."""
