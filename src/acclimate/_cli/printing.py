"""Results as text, on standard output."""

from typing import TYPE_CHECKING

from acclimate._progress import is_first_process

if TYPE_CHECKING:
    from acclimate import Evaluation, MethodInfo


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
    if other := result.against:
        low, high = other.interval
        verdict = "better" if low > 0 else "worse" if high < 0 else "not clearly different on this sample"
        lines.append(
            f"The other model scores {other.accuracy:.1%}. This one is {verdict}: {100 * other.difference:+.1f} points "
            f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}; {other.wins} images won, {other.losses} lost)."
        )
    return "\n".join(lines)


def _between(interval: tuple[float, float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)


def method_text(info: "MethodInfo") -> str:
    lines = [f"{info.name} ({info.kind})", f"  {info.summary}"]
    lines += [f"  Paper: {info.paper}"] * bool(info.paper) + [f"  Needs: {', '.join(info.needs)}"] * bool(info.needs)
    settings = {f"{info.name}.{name}={default}": meaning for name, (default, meaning) in info.options.items()}
    return "\n".join(lines + [f"    {setting:<30} {meaning}" for setting, meaning in settings.items()])
