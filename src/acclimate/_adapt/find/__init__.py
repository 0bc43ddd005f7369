"""The strategy for a rare class: a ranking, with a threshold for the allowed false alarms.

Start at `strategy.run_search`, and at `_core/ranking.py` for the formulas. The *sought* classes are the positive ones,
and a *find* is an image of one. The *guide* is a first guess at the finds, which needs no labels.
"""
