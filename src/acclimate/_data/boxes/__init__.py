"""Boxes in frames: the files that state them, where those and their frames are, and writing them back."""
