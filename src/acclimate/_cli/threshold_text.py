"""What `threshold --accuracy` prints."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acclimate import Threshold


def threshold_text(found: "Threshold") -> str:
    """The promise, and the trade between accuracy and the share that is automatic."""
    lines = [
        f"At “{found.site}”, predictions with a confidence of {found.confidence:.6g} or more are "
        f"{100 * found.accuracy:g}% accurate, with 90% assurance, going by {found.labels:,} labels.",
        f"About {found.automatic:.0%} of its images are automatic. The rest go to review, as do those of a site that "
        "has no threshold.",
        "",
        "accuracy  automatic  confidence",
    ]
    for point in found.trade:
        if point.confidence is not None:
            outcome = f"{point.automatic:9.0%}  {point.confidence:10.6g}"
        elif point.more_labels:
            outcome = f"takes about {point.more_labels:,} more labels"
        else:
            outcome = "out of reach"
        lines.append(f"{100 * point.accuracy:7g}%  {outcome}")
    return "\n".join([*lines, ""])
