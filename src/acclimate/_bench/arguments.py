"""The checks and the defaults of `bench`, which come before any long work."""

import json
from collections.abc import Sequence
from pathlib import Path

from acclimate._bench.datasets import BATCHES, DATASETS, DAYS, DRIFT, FIELD, FIND, HARM, OPEN_SET
from acclimate._errors import UsageError
from acclimate._output.guard import check_file, first_line_matches

_DEFAULT_ROWS = {
    HARM: ["auto", "shot+elr", "nrc+elr"],
    FIELD: ["auto", "shot+elr"],
    OPEN_SET: ["auto:unknown=yes"],
    DAYS: ["auto", "auto:keep-source=no"],
    BATCHES: ["auto"],
    FIND: ["auto"],
}


def default_rows(key: str, plugins: Sequence[str], labels: Sequence[int]) -> list[str]:
    if plugins:
        return ["shot"]
    return ["auto"] if labels and key != OPEN_SET else _DEFAULT_ROWS.get(key, ["shot+elr"])


def check_arguments(
    key: str,
    setting: str,
    seeds: Sequence[int],
    pairs: Sequence[str],
    classes: object,
    max_images: int | None,
    unseen: float,
    labels: Sequence[int],
    oracle: bool,
    teacher: str,
    find: object,
) -> None:
    if setting not in ("uda", "ssda", "ssl"):
        raise UsageError(f"Unknown setting {setting!r}. Choose uda, ssda or ssl.")
    if not seeds or not 0 <= unseen < 1 or (max_images is not None and max_images < 2):
        raise UsageError(
            "A benchmark needs at least one seed, an --unseen share from 0 to under 1, and --max-images of 2 or more."
        )
    if key == HARM and (setting != "uda" or pairs or classes or unseen or oracle):
        raise UsageError(
            "The harm suite has its own cases. Leave out --setting, --pair, --classes, --unseen and --oracle."
        )
    if key in (OPEN_SET, DRIFT, DAYS, BATCHES, FIND) and (setting != "uda" or oracle or teacher == "none"):
        raise UsageError(f"`bench {key}` works with none of --teacher none, --setting and --oracle. Leave them out.")
    if labels and (key not in (FIELD, HARM, OPEN_SET, *DATASETS) or setting != "uda" or min(labels) < 1):
        raise UsageError(
            "--labels takes numbers of 1 or more. It works only with a data set, `field`, `harm` or `unknown`, and "
            "without --setting."
        )
    if labels and key == OPEN_SET and (len(labels) > 1 or not unseen):
        raise UsageError("`bench unknown` takes one number for --labels, and needs --unseen to score the result.")
    if find and key != FIND:
        raise UsageError("--find goes only with `bench find`.")


def check_outputs(folder: Path, classes: object, labels: Sequence[int], oracle: bool, force: bool) -> None:
    check_file(folder / "results.json", [classes], force, _is_earlier_results)
    check_file(
        folder / "results.md", [classes], force, first_line_matches(r"# [\w-]+ \((uda|ssda|ssl)\): .*, seeds .*")
    )
    for plot in (name for name, is_asked in (("labels.png", labels), ("curves.png", oracle)) if is_asked):
        check_file(folder / plot, [classes], force, lambda _: _is_earlier_results(folder / "results.json"))


def _is_earlier_results(path: Path) -> bool:
    try:
        return {"dataset", "setting", "seeds", "rows"} <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError, FileNotFoundError):
        return False
