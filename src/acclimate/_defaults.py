"""Defaults that the command line shows without importing torch."""

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_TEACHER = "facebook/dinov2-small"
DEFAULT_NAMER = "google/siglip-base-patch16-224"
DEFAULT_BUDGET = 5.0
