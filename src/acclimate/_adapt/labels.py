"""The labels of one run of `adapt`: those that are given, and those that the model and earlier RUNs remember."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._adapt.opening import Opened
from acclimate._data.images import Images, absolute_name
from acclimate._data.labels.labelled import Labelled, known_classes, with_unknown
from acclimate._data.labels.target_labels import (
    Given,
    by_hash,
    from_answers,
    merged,
    on_target,
    open_target_labels,
    refuse_contradictions,
)
from acclimate._data.tables.answers import ANSWERS_FILE, AnswerTable
from acclimate._errors import UsageError
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.sites import Memory, Site
from acclimate._models.storage import read_classes_and_memory
from acclimate._output.layout import MODEL, RESULT_FILE
from acclimate._progress import muted, say
from acclimate._publishing import read_whole
from acclimate._runs.inheritance import StoredRun, bulk_after


@dataclass(frozen=True)
class LabelSet:
    """Labels index the model's classes, with `(unknown)` last.

    Attributes:
        inherited: The given model's memory, with the answers in its RUN.
        memory: The same, with all that this run adds to the sites that are known already.
        pictured: The labels that the run may use and whose pictures are at hand, of whichever site.
        answered: Those that only the output's own page gave.
        left_behind: The memory of the RUN that is being replaced, if it has labels that this run does not take on.
        bulk: The pictures that the user picked out to label, and was not asked about.
    """

    inherited: Memory
    memory: Memory
    pictured: Labelled | None = None
    answered: frozenset[bytes] = frozenset()
    left_behind: Memory | None = None
    bulk: frozenset[bytes] = frozenset()

    def at(self, site: Site, target: Images) -> Labelled | None:
        """Without the labels of other sites, which say nothing of this one."""
        elsewhere = self.memory.labels.keys() - site.labels.keys() - set(target.hashes)
        if (every := self.pictured) is None or elsewhere.isdisjoint(every.images.hashes):
            return every
        return every.subset([row for row, key in enumerate(every.images.hashes) if key not in elsewhere]) or None

    def records(self, used: Labelled | None) -> list[list[str]]:
        rows = zip(used.images.names, used.labels, used.images.hashes, strict=True) if used else ()
        return [
            [absolute_name(name), used.classes[label], key.hex()]
            for name, label, key in rows
            if used and key not in self.answered
        ]


def by_kind(labelled: Labelled | None, classes: list[str]) -> tuple[Labelled | None, Images | None]:
    """Those of these classes, and the images that are of none."""
    if labelled is None:
        return None, None
    is_known = labelled.labels < len(classes)
    known, unknown = (labelled.subset(np.flatnonzero(kind)) for kind in (is_known, ~is_known))
    known = replace(known, classes=classes, images=replace(known.images, skipped=labelled.images.skipped))
    return known or None, unknown.images or None


def open_given(given: Sequence[Any], target: Images, classes: list[str]) -> list[Given]:
    parts = [_opened(each, target, with_unknown(classes)) for each in given]
    refuse_contradictions([part.pictured for part in parts if part.pictured])
    return parts


def gather_labels(
    given: Sequence[Given],
    opened: Opened,
    output: Path | None,
    classes: list[str],
    teacher: Teacher | None,
    uses_memory: bool,
) -> LabelSet:
    """The RUN in `output` passes its labels on only to a run that brings new ones."""
    target, student, classes = opened.target, opened.network.known_part(), with_unknown(classes)
    new = [part.pictured for part in given if part.pictured]
    gone = {key: label for part in given for key, label in part.gone.items()}

    own_run = StoredRun.around(opened.model._folder if opened.model else None)
    replaced, classes_there, memory_there = _about_to_be_replaced(output, gone, student, teacher)
    replaced = replaced if given and uses_memory else None
    inherited = memory = _with_run(opened.memory, student.classes, own_run, gone, student, teacher)
    if replaced:
        memory = _joined(memory, _over_classes(memory_there, classes_there, student.classes))
    memory = _with_orphans(memory, gone)
    if given and not new and not (uses_memory and gone.keys() & memory.labels.keys()):
        raise UsageError(
            "None of the given labels names a class of the model and a picture that is still there. Check the class "
            "names and the paths, or leave --labelled out."
        )
    newest, earlier = by_hash(merged(new)), memory.labels
    if changed := sum(earlier.get(key, label) != label for key, label in newest.items()):
        say(f"{changed} of the given labels replace earlier labels of the same pictures.")

    # A picture is opened again only where the model has no features of it.
    stored = {key.hex() for site in opened.memory.sites for key in site.sample.hashes}
    reopened = [
        from_answers([row for row in run.rows if row.content not in stored], run.folder / RESULT_FILE, target, classes)
        for run in (own_run, replaced)
        if run
    ]
    old = [*(part.pictured for part in reopened), on_target(memory.labels, target, classes)] if uses_memory else []
    page = output and (output / ANSWERS_FILE).resolve()
    from_page = {key for part in new if Path(part.origin).resolve() == page for key in part.images.hashes}
    lasting = {key for part in new if Path(part.origin).resolve() != page for key in part.images.hashes}
    lasting |= {bytes.fromhex(key) for *_, key in replaced.result.labels} if replaced else set()
    answered = frozenset(from_page - lasting - inherited.labels.keys())
    left_behind = memory_there if memory_there.labels.keys() - memory.labels.keys() - newest.keys() else None
    tables = [Path(part.origin) for part in new if Path(part.origin).name == ANSWERS_FILE]
    bulk = bulk_after(memory.bulk, [row for table in tables for row in AnswerTable(table).rows()])
    return LabelSet(
        inherited, memory.relabelled(newest), merged([*filter(None, old), *new]), answered, left_behind, bulk
    )


def _opened(given: Any, target: Images, classes: list[str]) -> Given:
    """The `label-next.csv` of an early release has no hashes, but its RUN knows which pictures it asked about."""
    found = open_target_labels(given, target, classes)
    is_asked = isinstance(given, str | Path) and Path(given).name.startswith("label-next")
    run = StoredRun.around(Path(given).expanduser().with_name(MODEL)) if is_asked else None
    if not (run and run.is_early and (part := found.pictured)):
        return found
    files, asked = set(run.request.files if run.request else ()), set(map(bytes, run.result.hashes))
    pairs = zip(map(absolute_name, part.images.names), part.images.hashes, strict=True)
    same = [row for row, (name, key) in enumerate(pairs) if key in asked or name not in files]
    if len(same) < len(part):
        say(f"Leaving out {len(part) - len(same)} labels of {given}, whose files now hold other pictures.")
    return Given(part.subset(same) or None)


def _with_run(
    memory: Memory,
    classes: list[str],
    run: StoredRun | None,
    gone: dict[bytes, str],
    student: Classifier,
    teacher: Teacher | None,
) -> Memory:
    """With the RUN's answers, and the features of any labelled picture that the model's own sample lacks."""
    if run is None:
        return memory
    memory = run.with_answers(memory, classes)
    site, searched = run.site_in(memory), run.features(student, teacher)
    wanted = searched.only(site.labels.keys() | gone.keys())
    if not wanted:
        return memory
    # A site must be known by something, or its labels could never count again.
    extra = wanted if site.profiles or site.sample else searched
    return memory.with_site(replace(site, sample=extra.merged(site.sample)))


def _about_to_be_replaced(
    output: Path | None, gone: dict[bytes, str], student: Classifier, teacher: Teacher | None
) -> tuple[StoredRun | None, list[str], Memory]:
    """The RUN in the output folder, with its model's classes and memory. A damaged one is no obstacle."""
    with suppress(UsageError), muted():
        if output and (run := StoredRun.around(output / MODEL)):
            classes, memory = read_whole(output / MODEL, read_classes_and_memory)
            return run, known_classes(classes), _with_run(memory, classes, run, gone, student, teacher)
    return None, [], Memory()


def _over_classes(memory: Memory, theirs: list[str], ours: list[str]) -> Memory:
    if theirs == ours:
        return memory
    places, names = {name: place for place, name in enumerate(ours)}, {name: name for name in with_unknown(ours)}
    moves = {place: places[name] for place, name in enumerate(theirs) if name in places}
    return replace(memory, sites=tuple(replace(site, profiles=()).over(moves, names) for site in memory.sites))


def _joined(memory: Memory, other: Memory) -> Memory:
    """With the labelled sites of a model that is about to be replaced. This one was not adapted to them."""
    for theirs in (site for site in other.sites if site.labels):
        if own := memory.site(theirs.key):
            sample = theirs.sample.only(theirs.labels).merged(own.sample)
            site = replace(own, labels={**own.labels, **theirs.labels}, sample=sample)
        else:
            is_taken = not theirs.has_own_name and any(each.name == theirs.name for each in memory.sites)
            name = memory.unused_name if is_taken else theirs.name
            site = Site(theirs.key, name, profiles=theirs.profiles, sample=theirs.sample, labels=theirs.labels)
        memory = memory.with_site(replace(site, bulk=site.bulk | theirs.bulk)).relabelled(theirs.labels)
    return memory


def _with_orphans(memory: Memory, gone: dict[bytes, str]) -> Memory:
    """A label whose picture is gone goes to the site that remembers that picture."""
    for site in memory.sites:
        known = {key: label for key, label in gone.items() if key in site.sample.rows or key in site.labels}
        memory = memory.with_site(replace(site, labels={**site.labels, **known}))
    if lost := len(gone.keys() - memory.labels.keys()):
        say(
            f"Leaving out {lost} of the given labels, whose files are gone or now hold other pictures. To use them, "
            "adapt the run that asked for them, which remembers those pictures."
        )
    return memory
