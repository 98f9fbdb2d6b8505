"""The one reader of label files, for training, scoring and reports.

`cases.read_cases` gives each case's `Track`, a `Phases` turns its words into a model's labels, and
`clock.per_second` lays it on the case's clock. `truth.read_truth` does all three for one case.
"""
