"""What a RUN knows that its model does not: the page's newer answers, the check, and an early release's labels."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from acclimate._analysis.checks import FindCheck
from acclimate._data.labels.labelled import known_classes, with_unknown
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable, content_hash
from acclimate._data.tables.listings import Row
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import arguments_from_format_1
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site, Status
from acclimate._output.layout import BEST_GUESS, MODEL, RESULT_FILE, RUN_FILE, TEACHER_MODEL, stored_id
from acclimate._progress import say
from acclimate._publishing import read_whole
from acclimate._result import ADOPT, UNSURE, Result
from acclimate._runs.answers import Answers
from acclimate._runs.kinds import sample_of
from acclimate._runs.result_file import RunRequest, read_result


def kept_rows(result: Result) -> list[Row]:
    return [Row(0, *cells) for cells in result.labels]


def teaching_answers(result: Result, folder: Path) -> list[Answer]:
    """After --find, those of the check teach too: they hold precious finds, and the next run draws its own sample."""
    checked = [row for row in AnswerTable(folder / CHECK_FILE).rows() if row.label] if result.find else []
    seen_alone = {row.content for row in checked}
    answers = [
        row for row in AnswerTable(folder / ANSWERS_FILE).rows() if not (row.is_bulk and row.content in seen_alone)
    ]
    answered = {row.content for row in answers if row.label}
    return [*answers, *(row for row in checked if row.content not in answered)]


def bulk_after(bulk: frozenset[bytes], answers: Sequence[Answer]) -> frozenset[bytes]:
    """The pictures that are labelled in bulk, once these newer answers count."""
    ways = {key.hex(): True for key in bulk} | {row.content: row.is_bulk for row in answers if row.label}
    return frozenset(bytes.fromhex(key) for key, is_bulk in ways.items() if is_bulk)


@dataclass(frozen=True)
class StoredRun:
    """`model` names the folder of the model that it is read for, and `site_name` is the site's in `run.json`."""

    folder: Path
    result: Result
    request: RunRequest | None
    settings: dict[str, Any]
    model: str
    site_name: str | None

    @classmethod
    def around(cls, model: Path | None) -> "StoredRun | None":
        """The RUN that made the model in this folder, if that is still inside it."""
        if model is None or model.name not in (MODEL, BEST_GUESS, TEACHER_MODEL):
            return None

        def read(place: Path) -> "StoredRun | None":
            if not (place / RESULT_FILE).is_file():
                return None
            details = json.loads((place / RUN_FILE).read_bytes())
            result, request = read_result(place / RESULT_FILE)
            return cls(model.parent, result, request, details["settings"], model.name, details.get("site"))

        try:
            return read_whole(model.parent, read)
        except (OSError, ValueError, KeyError) as error:
            say(
                f"The run in {model.parent} cannot be read in full, so only its model is used, and none of the "
                f"labels beside it: {error}"
            )
            return None

    @property
    def is_best_guess(self) -> bool:
        return self.model == BEST_GUESS

    @property
    def is_early(self) -> bool:
        """Whether it was written before models remembered their sites."""
        return self.result.site is None

    @property
    def rows(self) -> list[Row]:
        """Its labels, the newest last. The page's table may also hold answers from a run that this one replaced."""
        own = {key.tobytes().hex() for key in self.result.hashes}
        answers = teaching_answers(self.result, self.folder)
        return [*kept_rows(self.result), *(row for row in answers if self.is_early or row.content in own)]

    def site_in(self, memory: Memory) -> Site:
        if not self.is_early:
            found = memory.site(self.result.site or "")
        else:
            # Such a model has one site, which after `unsure` is that of the run before.
            is_own = self.is_best_guess or self.result.decision != UNSURE
            found = next((site for site in memory.sites[1:] if site.profiles and is_own), None)
        key = self.result.site or self.result.hashes[0].tobytes().hex()[:12]
        is_adapted = self.is_early and (self.is_best_guess or self.result.decision == ADOPT)
        name = self.site_name or memory.unused_name
        return found or memory.site(key) or Site(key, name, Status.SERVED if is_adapted else Status.SEEN)

    def with_answers(self, memory: Memory, classes: Sequence[str]) -> Memory:
        """The memory of the RUN's model, brought up to date."""
        names, site, table = with_unknown(classes), self.site_in(memory), self.folder / ANSWERS_FILE
        named = ((row, class_named(row.label, names)) for row in self.rows if row.content)
        labels = {content_hash(row, table): label for row, label in named if label in names}
        withdrawn = set(map(bytes.fromhex, self.result.answered)) if table.exists() else set()
        standing = {key: label for key, label in site.labels.items() if key not in withdrawn}
        # A model in memory may have outlived the run that it was read from.
        is_its_model = stored_id(self.folder / self.model) == memory.steps[-1].id
        check = self._check() if is_its_model else None
        if labels or check or memory.site(site.key):
            site = replace(site, bulk=bulk_after(site.bulk, teaching_answers(self.result, self.folder)))
            memory = memory.with_site(replace(site, labels=standing | labels, measured=check or site.measured))
        last = memory.steps[-1]
        facts: dict[str, Any] = {"measurements": last.measurements | ({"check": check} if check else {})}
        if self.is_early and last.action == "adapt" and self.result.decision == ADOPT:
            facts |= {"images": len(self.result.hashes), "labels": len(labels), "decision": ADOPT, "site": site.name}
            facts["spec"] = self.request and arguments_from_format_1(self.request.arguments)
        if self.is_early and self.settings.get("keep_source"):
            memory = memory.with_site(replace(memory.source, status=Status.SERVED))
        return replace(memory.relabelled(labels), steps=(*memory.steps[:-1], last.model_copy(update=facts)))

    def _check(self) -> dict[str, Any] | None:
        """What the page's random sample says of this model."""
        check = sample_of(self.result).measure(Answers.read(self.result, self.folder))
        is_original = self.result.best_guess is not None and self.model == MODEL
        if check is None:
            return None
        if isinstance(check, FindCheck):
            alarms = asdict(check.before if is_original else check.after)
            return None if self.model == TEACHER_MODEL else {"images": check.images, "found": check.found} | alarms
        own = check.teacher if self.model == TEACHER_MODEL else check.before if is_original else check.after
        if own is None:
            return None
        return {"images": check.images, "skipped": check.skipped, "accuracy": own.value, "interval": list(own.interval)}

    def features(self, classifier: Classifier, teacher: Teacher | None) -> Sample:
        """The images that `auto` searched, if it saw them through this teacher or this model's trunk."""
        result = self.result
        if not result.evidence or known_classes(result.classes) != classifier.classes:
            return Sample.empty()
        space = (
            result.evidence["feature_space"].item()
            if "feature_space" in result.evidence
            else self._likely_space(classifier, teacher)
        )
        if space not in (own_space(classifier), teacher.space if teacher else ""):
            return Sample.empty()
        probabilities = (result.after if self.model == MODEL else result.likeliest)[:, : len(classifier.classes)]
        predicted = dict(zip(map(bytes, result.hashes), probabilities, strict=True))
        hashes, rows = list(map(bytes, result.evidence["hashes"])), result.evidence["rows"]
        classes = torch.tensor([int(np.argmax(predicted.get(key, 0))) for key in hashes])
        return Sample.of(hashes, classes, {str(space): torch.from_numpy(result.evidence["features"][rows])})

    def _likely_space(self, classifier: Classifier, teacher: Teacher | None) -> str | None:
        """Format 1 did not record which network its pool's features came from."""
        result, name = self.result, self.settings.get("teacher")
        codes = {reason.code for reason in result.reasons}
        if name and not codes & {"teacher-unsuited", "not-pictures"}:
            names = [name, self.request and self.request.arguments["teacher"]]
            return teacher.space if teacher and teacher.name in names else None
        is_same_trunk = not codes & {"restated", "student", "imitation"} and "deeper" not in result.chosen
        return own_space(classifier) if is_same_trunk and self.model != TEACHER_MODEL else None


def memory_in(run: StoredRun | None, memory: Memory, classes: Sequence[str]) -> Memory:
    """A table of answers that cannot be read is no reason to refuse a question about the model."""
    try:
        return run.with_answers(memory, classes) if run else memory
    except UsageError as error:
        say(f"The answers of the labelling page cannot be read, so they are left out. {error}")
        return memory
