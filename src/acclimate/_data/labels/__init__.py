"""Giving images their classes. `open_labelled` is the way in, and `label_sources.py` chooses the reader."""
