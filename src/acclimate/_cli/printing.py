"""Results as text, on standard output."""

import json
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from acclimate._errors import printable
from acclimate._progress import is_first_process

if TYPE_CHECKING:
    from acclimate import Drift, MethodInfo


def show(text: str) -> None:
    """Print a result, once however many processes run, with whatever a terminal would obey spelled out."""
    if is_first_process():
        print(printable(text).removesuffix("\n"))


def show_json(result: Mapping[str, Any]) -> None:
    show(json.dumps(result, indent=2))


def show_table(text: str) -> None:
    """Print rows of CSV. A file or another program gets the names exactly as they are."""
    if sys.stdout.isatty():
        show(text)
    elif is_first_process():
        print(text, end="")


def drift_text(found: "Drift") -> str:
    """What `drift` prints: the verdict, and the figures behind it where it is about a shift."""
    if found.drifted is None or found.surged or found.camera_fault:
        return found.verdict
    lines = [
        found.verdict,
        f"The shift is {found.shift:.2f}, and anything over {found.threshold:.2f} counts as drift. It is how far the "
        f"average image has moved, where 1 is a typical image's distance from its class. Of {found.images} images, "
        f"{found.scenes} were compared, and {found.unusual_share:.0%} of those are outliers.",
    ]
    if found.is_measured:
        lines.append(f"Accuracy: {found.estimated_accuracy:.0%}, as your check measured it at this site.")
    elif found.estimated_accuracy is not None:
        lines.append(
            f"Estimated accuracy: {found.estimated_accuracy:.0%}. This is an estimate made without labels, and not a "
            "measurement."
        )
    if found.only_shares_moved:
        lines.append("These classes changed their share most, from usual to now, with a 95% interval for now:")
        changes = {name: abs(now - was) for name, (was, now) in found.shares.items()}
        for name in sorted(changes, key=lambda name: -changes[name])[:5]:
            was, now = found.shares[name]
            low, high = found.share_intervals[name]
            lines.append(f"  {was:4.0%} → {now:4.0%}  ({low:.0%} to {high:.0%})  {name}")
    lines.append("These images are the most unusual, and a distance over 1 is an outlier:")
    return "\n".join([*lines, *(f"  {distance:.2f}  {name}" for name, distance in found.unusual.items())])


def method_text(info: "MethodInfo") -> str:
    """The entry of one method or plug-in in the list that `methods` prints."""
    lines = [f"{info.name} ({info.kind})", f"  {info.summary}"]
    if info.paper:
        lines.append(f"  Paper: {info.paper}")
    if info.needs:
        lines.append(f"  Needs: {', '.join(info.needs)}")
    for name, (default, meaning) in info.options.items():
        setting = f"{info.name}.{name}={default}"
        lines.append(f"    {setting:<30} {meaning}")
    return "\n".join(lines)
