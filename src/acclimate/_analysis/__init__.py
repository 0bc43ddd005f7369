"""Metrics, statistical tests and diagnostics. They work on arrays, and neither read images nor run a network."""
