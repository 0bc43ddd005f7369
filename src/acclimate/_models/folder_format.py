"""The names of a model folder's files, and the version of its format. This needs no torch."""

import hashlib
from pathlib import Path

from acclimate._errors import UsageError
from acclimate._version import __version__

MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PROFILE_FILE = "profile.safetensors"
SITES_FILE = "sites.safetensors"
BACKBONE_FILES = "backbone-*.safetensors"
FORMAT_VERSION = 2
# Only a model with a `review` column has this one, so that an earlier release refuses it and does not drop the column.
FORMAT_WITH_REVIEW = 3


def check_format(version: object, origin: Path) -> None:
    """Raise UsageError for a model or a run that a newer acclimate wrote."""
    if isinstance(version, int) and version > FORMAT_WITH_REVIEW:
        raise UsageError(
            f"{origin} has format version {version}, from a newer acclimate. This one ({__version__}) reads up to "
            f"version {FORMAT_WITH_REVIEW}. Upgrade acclimate to open it."
        )


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
