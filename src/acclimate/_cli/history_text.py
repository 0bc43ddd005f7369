"""A model's history as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acclimate import History

_STATUS = {
    "served": "served",
    "left": "no longer served, since the model was adapted away from it",
    "seen": "seen, but never adapted to",
}
_ACTIONS = {
    "train": "trained",
    "import": "imported",
    "classes": "given other classes",
    "threshold": "given another threshold",
    "export": "exported without its history",
}


def history_text(found: "History") -> str:
    lines = [f"Model {found.id}"]
    if found.sites:
        lines += ["", "Sites:", *(f"  {_site_text(site)}" for site in found.sites)]
    lines += ["", "Steps, the oldest first:", *(f"  {line}" for step in found.steps for line in _step_lines(step)), ""]
    if found.others:
        lines += ["Other models kept here:", *(f"  {each}  in {folder}" for each, folder in found.others.items()), ""]
    if found.go_back:
        lines += ["To go back, run this with the ID of any model that has a folder:", f"  {found.go_back}"]
    elif len(found.steps) > 1:
        lines.append(
            "There is no going back from here, because none of the earlier models is still in the folder where it "
            "was saved."
        )
    return "\n".join(lines)


def _site_text(site: dict[str, Any]) -> str:
    facts = [_STATUS[site["status"]]]
    if site["images"] or site["labels"]:
        facts.append(f"the model remembers {site['images']:,} images and {site['labels']:,} labels")
    if site["measured"]:
        facts.append(_check_text(site["measured"]))
    return f"{site['name']}: {'; '.join(facts)}"


def _step_lines(step: dict[str, Any]) -> list[str]:
    date = f"{step['date'][:16].replace('T', ' ')} UTC" if step["date"] else "date not recorded"
    what = _adaptation_text(step) if step["action"] == "adapt" else _ACTIONS.get(step["action"], step["action"])
    what = "came without a history" if step["action"] == "import" and not step["date"] else what
    details = [", ".join(_facts(step)), "; ".join(_figures(step["measurements"]))]
    if step["folder"]:
        details.append(f"in {step['folder']}")
    return [f"{step['id']}  {date}  {what}", *(f"    {line}" for line in details if line)]


def _adaptation_text(step: dict[str, Any]) -> str:
    words = ["adapt"]
    if spec := step["spec"]:
        words += [] if spec["method"] == "auto" else ["--method", spec["method"]]
        words += [f"--with {plugin}" for plugin in spec["plugins"]]
        words += {True: ["--keep-source"], False: ["--no-keep-source"], None: []}[spec.get("keep_source")]
        words += ["--unknown"] if spec.get("unknown") else []
    return " ".join(words) + (f", at {step['site']}" if step["site"] else "")


def _facts(step: dict[str, Any]) -> Iterator[str]:
    if step["parent"]:
        yield f"parent {step['parent']}"
    if step["images"]:
        yield f"{step['images']:,} images"
    if step["decision"]:
        yield f"{step['labels']:,} labels, decision: {step['decision']}"
    if step["measurements"].get("unreliable"):
        yield "unreliable"


def _figures(measurements: dict[str, Any]) -> Iterator[str]:
    if (held_out := measurements.get("held_out_accuracy")) is not None:
        yield f"held-out accuracy {held_out:.0%}"
    if estimate := measurements.get("estimated_accuracy"):
        yield f"estimated accuracy {estimate['before']:.0%} before and {estimate['after']:.0%} after"
    if find := measurements.get("find"):
        yield f"finds {', '.join(find['classes'])} at {100 * find['false_alarms']:.3g}% false alarms"
    if check := measurements.get("check"):
        yield _check_text(check)


def _check_text(check: dict[str, Any]) -> str:
    if "accuracy" not in check:
        names = [name for name in ("recall", "false_alarms") if check[name]]
        figures = [f"{name} {check[name]['value']:.0%}".replace("_", " ") for name in names]
        return f"checked on {check['images']} images, with {check['found']} found: {', '.join(figures)}"
    low, high = check["interval"]
    return f"checked on {check['images']} images: {check['accuracy']:.0%} right ({low:.0%} to {high:.0%})"
