"""Results as text, on standard output."""

import sys
from typing import TYPE_CHECKING

from acclimate._errors import printable
from acclimate._progress import is_first_process

if TYPE_CHECKING:
    from acclimate import Drift, MethodInfo


def show(text: str) -> None:
    if is_first_process():
        print(printable(text).removesuffix("\n"))


def show_table(text: str) -> None:
    """A file or another program gets the names exactly as they are."""
    if sys.stdout.isatty():
        show(text)
    elif is_first_process():
        print(text, end="")


def drift_text(found: "Drift") -> str:
    if found.drifted is None or found.surged:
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
        for name, (was, now) in sorted(found.shares.items(), key=lambda row: -abs(row[1][1] - row[1][0]))[:5]:
            low, high = found.share_intervals[name]
            lines.append(f"  {was:4.0%} → {now:4.0%}  ({low:.0%} to {high:.0%})  {name}")
    lines.append("These images are the most unusual, and a distance over 1 is an outlier:")
    return "\n".join([*lines, *(f"  {distance:.2f}  {name}" for name, distance in found.unusual.items())])


def method_text(info: "MethodInfo") -> str:
    lines = [f"{info.name} ({info.kind})", f"  {info.summary}"]
    lines += [f"  Paper: {info.paper}"] * bool(info.paper) + [f"  Needs: {', '.join(info.needs)}"] * bool(info.needs)
    settings = {f"{info.name}.{name}={default}": meaning for name, (default, meaning) in info.options.items()}
    return "\n".join(lines + [f"    {setting:<30} {meaning}" for setting, meaning in settings.items()])
