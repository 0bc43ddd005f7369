"""What `history` prints."""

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
    """The model's sites, its steps, and the way back to an earlier model."""
    lines = [f"Model {found.id}"]
    if found.sites:
        lines += ["", "Sites:", *(f"  {_site_text(site)}" for site in found.sites)]
    lines += ["", "Steps, the oldest first:", *(f"  {line}" for step in found.steps for line in _step_lines(step)), ""]
    if found.promotions:
        lines += ["In service, the oldest first:", *(f"  {_promotion_text(step)}" for step in found.promotions), ""]
    if found.others:
        others = [f"  {model_id}  in {folder}" for model_id, folder in found.others.items()]
        lines += ["Other models kept here:", *others, ""]
    if found.go_back:
        lines += ["To go back, run this with the ID of any model that has a folder:", f"  {found.go_back}"]
    elif len(found.steps) > 1 and not found.promotions:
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


def _date_text(date: str | None) -> str:
    return f"{date[:16].replace('T', ' ')} UTC" if date else "date not recorded"


def _promotion_text(promotion: dict[str, Any]) -> str:
    site = f" at {promotion['site']}" if promotion["site"] else ""
    how = _ACTIONS.get(promotion["how"], promotion["how"].replace("-", " "))
    return f"{promotion['id']}  {_date_text(promotion['date'])}  {how}{site}, served in {promotion['precision']}"


def _step_lines(step: dict[str, Any]) -> list[str]:
    date = _date_text(step["date"])
    details = [", ".join(_facts(step)), "; ".join(_figures(step["measurements"]))]
    if step["folder"]:
        details.append(f"in {step['folder']}")
    return [f"{step['id']}  {date}  {_action_text(step)}", *(f"    {line}" for line in details if line)]


def _action_text(step: dict[str, Any]) -> str:
    if step["action"] == "import" and not step["date"]:
        return "came without a history"
    if step["action"] != "adapt":
        return _ACTIONS.get(step["action"], step["action"])
    command = " ".join(["adapt", *_flags(step["spec"])]) if step["spec"] else "adapt"
    return f"{command}, at {step['site']}" if step["site"] else command


def _flags(spec: dict[str, Any]) -> Iterator[str]:
    """The flags of `adapt` that say what kind of run a step was."""
    if spec["method"] != "auto":
        yield f"--method {spec['method']}"
    for plugin in spec["plugins"]:
        yield f"--with {plugin}"
    if spec.get("keep_source") is not None:
        yield "--keep-source" if spec["keep_source"] else "--no-keep-source"
    if spec.get("unknown"):
        yield "--unknown"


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
    held_out = measurements.get("held_out_accuracy")
    if held_out is not None:
        yield f"held-out accuracy {held_out:.0%}"
    if estimate := measurements.get("estimated_accuracy"):
        yield f"estimated accuracy {estimate['before']:.0%} before and {estimate['after']:.0%} after"
    if find := measurements.get("find"):
        yield f"finds {', '.join(find['classes'])} at {100 * find['false_alarms']:.3g}% false alarms"
    if review := measurements.get("review"):
        accuracy = f"{100 * review['accuracy']:g}%"
        yield f"{review['automatic']:.0%} of the images of {review['site']} are automatic, at {accuracy} accuracy"
    if check := measurements.get("check"):
        yield _check_text(check)


def _check_text(check: dict[str, Any]) -> str:
    """What a check on labelled images measured: the accuracy, or for a rare class its recall and false alarms."""
    if "accuracy" not in check:
        names = [name for name in ("recall", "false_alarms") if check[name]]
        figures = [f"{name} {check[name]['value']:.0%}".replace("_", " ") for name in names]
        return f"checked on {check['images']} images, with {check['found']} found: {', '.join(figures)}"
    low, high = check["interval"]
    return f"checked on {check['images']} images: {check['accuracy']:.0%} right ({low:.0%} to {high:.0%})"
