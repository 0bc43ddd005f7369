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
    TargetLabels,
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
from acclimate._runs.folder import RunFolder
from acclimate._runs.inheritance import Inheritance
from acclimate._runs.training_labels import bulk_after


@dataclass(frozen=True)
class LabelSet:
    """All the labels that one run knows of. They index the model's classes, with `(unknown)` last.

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

    @property
    def names(self) -> set[str]:
        """The classes that any label names, at any site."""
        return {*self.memory.labels.values(), *by_hash(self.pictured).values()}

    def at(self, site: Site, target: Images) -> Labelled | None:
        """The labelled images of this site. Those of other sites say nothing of it."""
        elsewhere = self.memory.labels.keys() - site.labels.keys() - set(target.hashes)
        every = self.pictured
        if every is None or elsewhere.isdisjoint(every.images.hashes):
            return every
        return every.subset([row for row, key in enumerate(every.images.hashes) if key not in elsewhere]) or None

    def records(self, used: Labelled | None) -> list[list[str]]:
        """The labels as `Result.labels` has them: path, class and hash, but for those that only the page gave."""
        if not used:
            return []
        rows = zip(used.images.names, used.labels, used.images.hashes, strict=True)
        return [
            [absolute_name(name), used.classes[label], key.hex()]
            for name, label, key in rows
            if key not in self.answered
        ]


def by_kind(labelled: Labelled | None, classes: list[str]) -> tuple[Labelled | None, Images | None]:
    """Split labelled images into those of these classes, and those of none."""
    if labelled is None:
        return None, None
    is_known = labelled.labels < len(classes)
    known = labelled.subset(np.flatnonzero(is_known))
    unknown = labelled.subset(np.flatnonzero(~is_known))
    known = replace(known, classes=classes, images=replace(known.images, skipped=labelled.images.skipped))
    return known or None, unknown.images or None


def open_given(given: Sequence[Any], target: Images, classes: list[str]) -> list[TargetLabels]:
    """Open each set of labels that the user gave, and refuse sets that contradict each other."""
    parts = [_opened(labels, target, with_unknown(classes)) for labels in given]
    refuse_contradictions([part.pictured for part in parts if part.pictured])
    return parts


def gather_labels(
    given: Sequence[TargetLabels],
    opened: Opened,
    output: Path | None,
    classes: list[str],
    teacher: Teacher | None,
    uses_memory: bool,
) -> LabelSet:
    """Join the given labels with those that the model, its run and the run in `output` remember.

    The run in `output` passes its labels on only to a run that brings new ones.
    """
    target = opened.target
    student = opened.network.known_part()
    classes = with_unknown(classes)
    new = [part.pictured for part in given if part.pictured]
    gone = {key: label for part in given for key, label in part.gone.items()}

    own_run = Inheritance.of(opened.model._folder if opened.model else None)
    replaced, classes_there, memory_there = _about_to_be_replaced(output, gone, student, teacher)
    if not (given and uses_memory):
        replaced = None
    inherited = _with_run(opened.memory, student.classes, own_run, gone, student, teacher)
    memory = inherited
    if replaced:
        memory = _joined(memory, _over_classes(memory_there, classes_there, student.classes))
    memory = _with_orphans(memory, gone)

    if given and not new and not (uses_memory and gone.keys() & memory.labels.keys()):
        raise UsageError(
            "None of the given labels names a class of the model and a picture that is still there. Check the class "
            "names and the paths, or leave --labelled out."
        )
    newest = by_hash(merged(new))
    earlier = memory.labels
    changed = sum(earlier.get(key, label) != label for key, label in newest.items())
    if changed:
        say(f"{changed} of the given labels replace earlier labels of the same pictures.")

    old = [_reopened(source.run, opened, classes) for source in (own_run, replaced) if source]
    old = [*old, on_target(memory.labels, target, classes)] if uses_memory else []
    is_leaving_labels = bool(memory_there.labels.keys() - memory.labels.keys() - newest.keys())
    tables = [Path(part.origin) for part in new if Path(part.origin).name == ANSWERS_FILE]
    return LabelSet(
        inherited=inherited,
        memory=memory.relabelled(newest),
        pictured=merged([*filter(None, old), *new]),
        answered=frozenset(_only_from_page(new, output, replaced) - inherited.labels.keys()),
        left_behind=memory_there if is_leaving_labels else None,
        bulk=bulk_after(memory.bulk, [row for table in tables for row in AnswerTable(table).rows()]),
    )


def _reopened(run: RunFolder, opened: Opened, classes: list[str]) -> Labelled | None:
    """A run's labelled images. One is opened again only where the model has no features of it."""
    stored = {key.hex() for site in opened.memory.sites for key in site.sample.hashes}
    rows = [row for row in run.training_labels().rows if row.content not in stored]
    return from_answers(rows, run.path / RESULT_FILE, opened.target, classes).pictured


def _only_from_page(new: Sequence[Labelled], output: Path | None, replaced: Inheritance | None) -> set[bytes]:
    """The images whose labels come from the output's own table of answers, and from nowhere else."""
    page = (output / ANSWERS_FILE).resolve() if output else None
    from_page: set[bytes] = set()
    lasting = {bytes.fromhex(key) for *_, key in replaced.run.result.labels} if replaced else set()
    for part in new:
        if Path(part.origin).resolve() == page:
            from_page.update(part.images.hashes)
        else:
            lasting.update(part.images.hashes)
    return from_page - lasting


def _opened(given: Any, target: Images, classes: list[str]) -> TargetLabels:
    """Open one set of labels. Those of a run's `label-next.csv` count only for the pictures that it asked about."""
    found = open_target_labels(given, target, classes)
    is_asked = isinstance(given, str | Path) and Path(given).name.startswith("label-next")
    run = RunFolder.around(Path(given).expanduser().with_name(MODEL)) if is_asked else None
    part = found.pictured
    if not (run and part):
        return found
    same = run.upgrade.rows_as_asked(run.record, part.images)
    if len(same) == len(part):
        return found
    say(f"Leaving out {len(part) - len(same)} labels of {given}, whose files now hold other pictures.")
    return TargetLabels(part.subset(same) or None)


def _with_run(
    memory: Memory,
    classes: list[str],
    run: Inheritance | None,
    gone: dict[bytes, str],
    student: Classifier,
    teacher: Teacher | None,
) -> Memory:
    """Add the run's answers, and the features of any labelled picture that the model's own sample lacks."""
    if run is None:
        return memory
    memory = run.with_answers(memory, classes)
    site = run.site_in(memory)
    searched = run.features(student, teacher)
    wanted = searched.only(site.labels.keys() | gone.keys())
    if not wanted:
        return memory
    # A site must be known by something, or its labels could never count again.
    extra = wanted if site.profiles or site.sample else searched
    return memory.with_site(replace(site, sample=extra.merged(site.sample)))


def _about_to_be_replaced(
    output: Path | None, gone: dict[bytes, str], student: Classifier, teacher: Teacher | None
) -> tuple[Inheritance | None, list[str], Memory]:
    """The run in the output folder, with its model's classes and memory. A damaged one is no obstacle."""
    with suppress(UsageError), muted():
        run = Inheritance.of(output / MODEL) if output else None
        if output and run:
            classes, memory = read_whole(output / MODEL, read_classes_and_memory)
            return run, known_classes(classes), _with_run(memory, classes, run, gone, student, teacher)
    return None, [], Memory()


def with_labelled_sites(memory: Memory, classes: list[str], other: Memory, other_classes: list[str]) -> Memory:
    """Add what the user has labelled for another model, and none of what that model believed."""
    sites = tuple(replace(site, sample=site.sample.without_targets()) for site in other.sites)
    return _joined(memory, _over_classes(replace(other, sites=sites), other_classes, classes))


def _over_classes(memory: Memory, theirs: list[str], ours: list[str]) -> Memory:
    """Another model's memory, with its classes renumbered as ours. Its profiles no longer fit, and go."""
    if theirs == ours:
        return memory
    places = {name: place for place, name in enumerate(ours)}
    names = {name: name for name in with_unknown(ours)}
    moves = {place: places[name] for place, name in enumerate(theirs) if name in places}
    return replace(memory, sites=tuple(replace(site, profiles=()).over(moves, names) for site in memory.sites))


def _joined(memory: Memory, other: Memory) -> Memory:
    """Add the labelled sites of a model that is about to be replaced. This one was not adapted to them."""
    for theirs in (site for site in other.sites if site.labels):
        if own := memory.site(theirs.key):
            sample = theirs.sample.only(theirs.labels).merged(own.sample)
            site = replace(own, labels={**own.labels, **theirs.labels}, sample=sample)
        else:
            is_taken = not theirs.has_own_name and any(known.name == theirs.name for known in memory.sites)
            name = memory.unused_name if is_taken else theirs.name
            site = Site(theirs.key, name, profiles=theirs.profiles, sample=theirs.sample, labels=theirs.labels)
            site = replace(site, appearance=theirs.appearance, precisions=theirs.precisions)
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
