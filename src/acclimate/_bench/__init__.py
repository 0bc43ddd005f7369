"""Benchmarks: data sets, their runs, and their tables."""
