"""`report.html`: one self-contained page about a run."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from acclimate._analysis.domains import MAP_IMAGES, evenly_spaced, flat_map
from acclimate._analysis.metrics import class_shares
from acclimate._data.images import Images
from acclimate._report import plots

_THUMBNAILS = 24
_THUMBNAIL_SIDE = 128
_MOST_CLASSES = 100


@dataclass(frozen=True)
class Evidence:
    """`before` and `after` are probabilities, and every array has a row for each of `images`."""

    headline: str
    explanation: str
    warnings: Sequence[str]
    candidates: Sequence[Mapping[str, Any]]
    score_meaning: str
    images: Images
    classes: Sequence[str]
    before: np.ndarray
    after: np.ndarray
    features: np.ndarray
    history: Sequence[Mapping[str, float]]
    misfits: np.ndarray
    to_label: Sequence[int]
    to_label_file: str
    facts: Mapping[str, Any]


def render_report(evidence: Evidence) -> str:
    images, classes, names = evidence.images, evidence.classes, evidence.images.names
    before, after = evidence.before.argmax(1), evidence.after.argmax(1)
    are_pictures = images.are_pictures

    def cards(indices: Any) -> list[dict[str, Any]]:
        return [
            {
                "path": names[index],
                "name": PurePath(names[index]).name,
                "before": classes[before[index]],
                "after": classes[after[index]],
                "thumbnail": _thumbnail(images, index) if are_pictures else None,
            }
            for index in indices[:_THUMBNAILS]
        ]

    changed = np.flatnonzero(before != after)
    shares = np.stack([class_shares(predicted, len(classes)) for predicted in (before, after)], axis=1)
    shown = np.sort(np.argsort(-shares.max(1), kind="stable")[:_MOST_CLASSES])
    sample = evenly_spaced(len(images), MAP_IMAGES)
    colourings = {"Predictions before": before[sample], "Predictions after": after[sample]}
    environment = Environment(loader=PackageLoader("acclimate._report", ""), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(
        run=evidence,
        changed_count=len(changed),
        # A fair sample, and not the most convincing changes: the reader is meant to judge from it.
        changed=cards(changed[evenly_spaced(len(changed), _THUMBNAILS)]),
        misfits=cards(evidence.misfits[: _THUMBNAILS // 2]),
        to_label=cards(evidence.to_label),
        shares=[(classes[index], *shares[index]) for index in shown],
        largest_share=shares.max(),
        curves=_data_url(plots.loss_curves(evidence.history), "png") if evidence.history else None,
        feature_map=_data_url(plots.feature_map(flat_map(evidence.features[sample]), colourings, classes), "png"),
        mapped=len(sample),
    )


def _thumbnail(images: Images, index: int) -> str:
    picture = images.picture(index, _THUMBNAIL_SIDE // 2)
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85)
    return _data_url(content.getvalue(), "jpeg")


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
