"""`auto` for a rare class: fit a ranking in each space, set its threshold, and take the one that catches the most."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.adaptation import Adaptation, TeacherModel
from acclimate._adapt.auto.gathering import Gathered, arrays_of, gather, on_a_sample, sample_to_store
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.auto.opinions import OPINIONS, by_name
from acclimate._adapt.auto.rejecting import with_unknown_output
from acclimate._adapt.auto.teacher_model import classes_on_teacher, teacher_result
from acclimate._adapt.context import Context
from acclimate._adapt.find import other_classes
from acclimate._adapt.find.candidates import Candidate, Search, as_given, finds_of, on_the_ranking, rankings
from acclimate._adapt.find.views import labels_of
from acclimate._analysis.surge import excess_of
from acclimate._core.ranking import UNLABELLED
from acclimate._core.unknown import find_unknowns
from acclimate._errors import listing
from acclimate._frozen.near_duplicates import scenes
from acclimate._models.alarm import DEFAULT_RATE, FEWEST_FINDS, Alarm, check_enough, scores_of, umbrella_threshold
from acclimate._models.classifier import Classifier
from acclimate._models.trained_on import count_known
from acclimate._result import ADOPT, KEEP, UNCHANGED, Reason, SearchResult, Tried

# The gain in the share of finds caught that the model on the teacher needs, to be preferred.
_CLEARLY_BETTER = 0.05
RANKED = "new ranking"
_COMPARED = 2000


def run_search(whole: Context) -> Adaptation:
    """Rank the site's images by how like the rare class they are, and set a threshold for the allowed false alarms."""
    given, search = whole.given._classifier, _search_of(whole)
    rate, is_sought = search.alarm.false_alarms, torch.from_numpy(search.alarm.among(whole.student.classes))
    sampled = on_a_sample(whole)
    gathered, searched = _gathered(sampled, given, is_sought, rate), sampled.data.target
    context, evidence = gathered.context, gathered.evidence
    labels = labels_of(evidence, is_sought)
    check_enough(int((labels < 0).sum()), rate)

    backbone = Backbone.of(context, context.student)
    has_other_teacher = context.teacher and not context.teacher.is_trunk_of(context.student)
    on_teacher = Backbone.of_teacher(context) if has_other_teacher else None
    own, second = rankings(gathered, backbone, on_teacher, search, is_sought, labels)

    scores = (second if second and gathered.has_teacher else own).scores[: len(evidence)]
    is_high = scores > umbrella_threshold(scores[labels < 0].numpy(), rate)
    is_suspect = torch.where(labels == UNLABELLED, is_high, labels >= 0)
    others = other_classes.labelling(evidence, is_sought, is_suspect)
    candidates = {UNCHANGED: as_given(given, own, search, gathered)} if search.can_keep else {}
    candidates[RANKED] = on_the_ranking(context.student, own, other_classes.layer_of(backbone, others), search)
    name = max(candidates, key=lambda each: candidates[each].caught)
    chosen, reasons = candidates[name], [*gathered.reasons, *(others.reasons if name == RANKED else ())]

    unknown = find_unknowns(evidence).rejected & ~is_suspect if context.spec.unknown else None
    chosen = _rejecting(backbone, chosen, unknown)
    teacher_model = None
    if context.teacher:
        predicted = None
        if on_teacher and second:
            rival = on_the_ranking(on_teacher.model, second, other_classes.layer_of(on_teacher, others), search)
            rival = _rejecting(on_teacher, rival, unknown)
            original = context.original.classifier
            predicted = classes_on_teacher(context.teacher, original, rival.classifier, searched, whole.data.target)
        else:
            rival = _rejecting(backbone, candidates[RANKED], unknown)
        findings = teacher_result(
            context,
            rival.classifier,
            is_expected_better=rival.caught >= chosen.caught + _CLEARLY_BETTER,
            can_replace=second is not None and chosen.sites <= rival.sites,
            predicted=predicted,
            **finds_of(rival, labels),
        )
        teacher_model = TeacherModel(rival.classifier, rival.sites, findings)
    if backbone.lacks_source and not context.site.is_source:
        reasons.append(Reason("source-not-kept"))
    if len(searched) < len(whole.data.target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(whole.data.target)}))

    views = {"own": own.space.view} | ({"teacher": second.space.view} if second and gathered.has_teacher else {})
    arrays = arrays_of(gathered, searched)
    for space, view in views.items():
        arrays |= view.arrays(f"search/{space}")
    target, labels = whole.data.target, views["own"].labels[: len(evidence)]
    before, after = whole.workbench.forward_pass(given, target), whole.workbench.forward_pass(chosen.classifier, target)
    was_alarm = torch.from_numpy(search.alarm.among(chosen.classifier.classes))[evidence.to_beat]
    # A labelled image that is not among the target's may be from anywhere, so it cannot vouch for this site.
    outside = gathered.rows[torch.from_numpy(target.positions_of(searched) < 0)]
    vouching = finds_of(chosen, labels.index_fill(0, outside, UNLABELLED))
    return Adaptation(
        model=chosen.classifier,
        before=before,
        after=after,
        data=whole.data,
        chosen=name,
        candidates=_tried(candidates | {name: chosen}, name, was_alarm),
        decision=KEEP if name == UNCHANGED else ADOPT,
        unreliable=vouching["found"] < FEWEST_FINDS or 2 * vouching["caught"] < vouching["found"],
        reasons=[*reasons, *cautions(whole, given, search)],
        teacher_model=teacher_model,
        kept_sites=chosen.sites,
        to_store=sample_to_store(gathered, searched, others.weighted_targets),
        find=_search_result(chosen, after.logits, labels, gathered.rows, searched.positions_of(target)),
        evidence=arrays,
    )


def _search_of(context: Context) -> Search:
    """What to look for, and whether the given model's own ranking may stay."""
    alarm = Alarm(classes=tuple(context.spec.find), false_alarms=context.spec.false_alarms or DEFAULT_RATE)
    if context.black_box:
        return Search(alarm, False, ())
    sites = (context.site, *context.sites_to_keep)
    hashes = [*context.data.target.hashes, *(key for site in sites for key in site.sample.hashes)]
    # No threshold can be set on images that a ranking was fitted to. An export no longer says which those are.
    was_fitted = any(count_known(context.given._training, kind, hashes) for kind in ("labelled", "unlabelled"))
    own = context.given._classifier.alarm
    is_export = own is not None and not own.sites
    directions = own.directions if own and own.classes == alarm.classes else ()
    return Search(alarm, not (was_fitted or is_export), directions)


def _gathered(context: Context, given: Classifier, is_sought: Tensor, rate: float) -> Gathered:
    images = context.data.target
    check_enough(len(scenes(images, context.features()[: len(images)]).unique()) + len(context.stored or ()), rate)
    # The namer only helps to tell the other classes apart.
    askers = [each for each in OPINIONS if each is not by_name or (~is_sought).sum() > 1]
    return gather(context, askers, given.known_part() if context.is_given_adapted else None)


def _rejecting(backbone: Backbone, candidate: Candidate, is_odd: Tensor | None) -> Candidate:
    """A rare defect looks like no usual image, but it must raise an alarm and not be called unknown."""
    if is_odd is None or candidate.classifier.rejects:
        return candidate
    is_unknown = is_odd & (candidate.scores <= 0)
    classifier = with_unknown_output(backbone, candidate.classifier, is_unknown, torch.ones_like(is_unknown))
    return replace(candidate, classifier=classifier.changed(alarm=candidate.classifier.alarm))


def _tried(candidates: dict[str, Candidate], chosen: str, was_alarm: Tensor) -> list[Tried]:
    descriptions = {
        UNCHANGED: "Your model's own ranking, with a threshold for this site.",
        RANKED: "A ranking that is fitted to this site, with its threshold.",
    }
    return [
        Tried(
            name,
            descriptions[name],
            int(((each.scores > 0) != was_alarm).sum()),
            "chosen" if name == chosen else "catches-fewer",
            each.caught,
        )
        for name, each in candidates.items()
    ]


def _search_result(chosen: Candidate, logits: Tensor, labels: Tensor, rows: Tensor, places: np.ndarray) -> SearchResult:
    """`places` has each target image's place among the searched ones, or -1, and `rows` each of those one's scene."""
    alarm = chosen.classifier.alarm
    assert alarm
    scores = scores_of(logits.numpy(force=True), alarm.among(chosen.classifier.classes))
    # The ranking was fitted to the searched images, so those get their out-of-fold scores.
    scores[places >= 0] = chosen.scores[rows].numpy()[places[places >= 0]]
    return SearchResult(
        classes=list(alarm.classes),
        false_alarms=alarm.false_alarms,
        **finds_of(chosen, labels),
        labels=int((labels != UNLABELLED).sum()),
        scenes=len(labels),
        scores=scores.astype(np.float32),
        trade=alarm.trade(),
    )


def cautions(context: Context, given: Classifier, search: Search) -> Iterator[Reason]:
    target, earlier = context.data.target, given.alarm
    if context.data.labelled and (outside := int((target.positions_of(context.data.labelled.images) < 0).sum())):
        yield Reason("labels-outside", {"labels": outside})
    if context.site.is_source and count_known(context.given._training, "labelled", target.hashes):
        yield Reason("threshold-on-training-images")
    if earlier is None:
        return
    if dropped := [f"“{name}”" for name in earlier.classes if name not in search.alarm.classes]:
        yield Reason("old-threshold", {"classes": listing(dropped)})
    elif site := earlier.sites.get(context.site.key):
        sample = target.subset(np.arange(min(len(target), _COMPARED)))
        logits = context.workbench.forward_pass(given, sample, with_features=False).logits.numpy(force=True)
        excess = excess_of(earlier.scores_before_threshold(logits, given.classes), site.every)
        if excess.low > search.alarm.false_alarms:
            yield Reason("many-finds", {"share": excess.estimate})
