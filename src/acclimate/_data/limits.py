"""The stated limits on input. Each is checked before the memory for it is taken."""

from acclimate._errors import UsageError

MAX_PIXELS = 250_000_000
MAX_BANDS = 512
MAX_PAGES = 10_000
MAX_IMAGE_BYTES = 2 * 2**30
MAX_TABLE_BYTES = 2**30
MAX_ROWS = 5_000_000
MAX_BOXES = 2_000_000
MAX_FRAMES = 100_000
MAX_YAML_BYTES = 2**20
# Parsed XML takes about ten times the memory of its text.
MAX_XML_BYTES = 256 * 2**20
MAX_SETTINGS_BYTES = 64 * 2**20
MAX_ONNX_BYTES = 2 * 10**9
MAX_CLASSES = 25_000
MAX_ARRAY_BYTES = 8 * 2**30


def check_class_count(count: int, origin: str) -> None:
    """Refuse more than `MAX_CLASSES` classes."""
    if count > MAX_CLASSES:
        raise UsageError(
            f"{origin} has {count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are class names and not one name for each image."
        )


def check_box_count(count: int, origin: object) -> None:
    """Refuse more than `MAX_BOXES` boxes."""
    if count > MAX_BOXES:
        raise UsageError(f"{origin} is past the limit of {MAX_BOXES:,} boxes. Split it into parts.")
