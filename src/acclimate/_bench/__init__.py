"""`bench`: adaptation methods, measured on data sets whose true labels are known.

Start at `command.py`, which looks a suite up in `suites/`. A suite makes its `cases` from the `datasets`, has the
`runner` adapt a model for each of the `variants`, and lays its `scores` and `records` out as `tables`.

The suites work through the public API. What that API does not offer is kept in five modules: `image_sets` (sets that
can be split and joined), `networks` (loaded teachers and cached passes), `answers` (a simulated owner), `replay` (the
evidence that a run saved) and `variants` (a row's options, checked before any work).
"""
