"""Results as text, on standard output."""

from typing import TYPE_CHECKING

from acclimate._progress import is_first_process

if TYPE_CHECKING:
    from acclimate import Drift, Evaluation, MethodInfo


def show(text: str) -> None:
    if is_first_process():
        print(text.removesuffix("\n"))


def evaluation_text(result: "Evaluation") -> str:
    width = max(map(len, result.per_class))
    lines = [
        f"  {name:<{width}}  {value:6.1%}  ({_between(result.per_class_intervals[name])})"
        for name, value in result.per_class.items()
    ]
    if result.confusions:
        lines.append("The commonest confusions:")
        lines += [f"  {each.images:>4} {each.label} taken for {each.predicted}" for each in result.confusions]
    lines.append(
        f"Accuracy {result.accuracy:.1%}, balanced {result.balanced_accuracy:.1%}, on {result.images} images. "
        f"The accuracy's 95% interval is {_between(result.interval)}."
    )
    if result.h_score is not None:
        lines.append(
            f"H-score {result.h_score:.1%}: the harmonic mean of the known classes' and the unknowns' accuracy."
        )
    if other := result.against:
        low, high = other.interval
        verdict = "better" if low > 0 else "worse" if high < 0 else "not clearly different on this sample"
        lines.append(
            f"The other model scores {other.accuracy:.1%}. This one is {verdict}: {100 * other.difference:+.1f} points "
            f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}; {other.wins} images won, {other.losses} lost)."
        )
    return "\n".join(lines)


def drift_text(found: "Drift") -> str:
    if found.drifted is None:
        return found.verdict
    lines = [
        found.verdict,
        f"The average image has shifted by {found.shift:.2f}, where over {found.threshold:.2f} is drift. "
        f"Of {found.images} images, {found.scenes} were compared, and {found.unusual_share:.0%} of those are outliers.",
    ]
    if found.estimated_accuracy is not None:
        lines.append(f"Estimated accuracy: {found.estimated_accuracy:.0%}. This is an estimate, not a measurement.")
    if found.only_shares_moved:
        lines.append("The class shares that moved most, as usual and now, with a 95% interval:")
        for name, (was, now) in sorted(found.shares.items(), key=lambda row: -abs(row[1][1] - row[1][0]))[:5]:
            low, high = found.share_intervals[name]
            lines.append(f"  {was:4.0%} → {now:4.0%}  ({low:.0%} to {high:.0%})  {name}")
    lines.append("The most unusual images, where over 1 is an outlier:")
    return "\n".join([*lines, *(f"  {distance:.2f}  {name}" for name, distance in found.unusual.items())])


def _between(interval: tuple[float, float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)


def method_text(info: "MethodInfo") -> str:
    lines = [f"{info.name} ({info.kind})", f"  {info.summary}"]
    lines += [f"  Paper: {info.paper}"] * bool(info.paper) + [f"  Needs: {', '.join(info.needs)}"] * bool(info.needs)
    settings = {f"{info.name}.{name}={default}": meaning for name, (default, meaning) in info.options.items()}
    return "\n".join(lines + [f"    {setting:<30} {meaning}" for setting, meaning in settings.items()])
