"""The one reader of label files, for training, scoring and reports.

An adapter in `forms` reads each kind of file into a `table.LabelTable`, which gives a `Track` for
each case. `cases.read_cases` does that for a file or a folder. `reading.lay` then finds the track's
clock (`rates`), and gives the phase of each second, as an index into `Phases`.
"""
