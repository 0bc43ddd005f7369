"""Defaults that the command line shows without importing torch."""

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_TEACHER = "facebook/dinov2-small"
DEFAULT_NAMER = "google/siglip-base-patch16-224"
DEFAULT_BUDGET = 5.0
# The hub's `main` may move on, and with it every stored profile and measured figure would lose its meaning.
PINNED_REVISIONS = {
    DEFAULT_TEACHER: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    DEFAULT_NAMER: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
