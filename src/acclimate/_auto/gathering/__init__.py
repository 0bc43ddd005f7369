"""Asking networks about a target, and putting their opinions in a pool."""
