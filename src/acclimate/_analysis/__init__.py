"""Metrics and diagnostics on plain arrays."""
