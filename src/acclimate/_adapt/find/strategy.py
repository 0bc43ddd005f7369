"""`auto` for a rare class: fit a ranking in each network, set its threshold, and take the one that catches the most."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.adaptation import Adaptation, TeacherModel
from acclimate._adapt.auto.gathering import SiteEvidence, gather, on_a_sample, sampling_notes
from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._adapt.auto.opinions import OPINIONS, namer_opinion
from acclimate._adapt.auto.rejecting import with_unknown_output
from acclimate._adapt.auto.teacher_model import classes_on_teacher, teacher_costs
from acclimate._adapt.context import Context
from acclimate._adapt.find.candidates import Candidate, FittedRanking, Goal, as_given, fit_rankings, on_the_ranking
from acclimate._adapt.find.other_classes import label_other_classes
from acclimate._adapt.find.ranking_data import labels_of
from acclimate._analysis.surge import excess_of
from acclimate._core.ranking import RANKING, UNLABELLED
from acclimate._core.unknown import find_unknowns
from acclimate._data.images import Images
from acclimate._errors import listing
from acclimate._models.alarm import (
    DEFAULT_RATE,
    FEWEST_FINDS,
    Alarm,
    check_enough,
    images_needed,
    scores_of,
    umbrella_threshold,
)
from acclimate._models.lineage import count_known
from acclimate._models.sites import SOURCE
from acclimate._result import ADOPT, KEEP, UNCHANGED, Reason, SearchResult, StoredEvidence, Tried

RANKED = "new ranking"
_DESCRIPTIONS = {
    UNCHANGED: "Your model's own ranking, with a threshold for this site.",
    RANKED: "A ranking that is fitted to this site, with its threshold.",
}
# The gain in the share of finds caught that it takes to prefer the model that is usually the worse choice.
_CLEARLY_BETTER = 0.05
_FINDS_BY_CHANCE = 2
# So many images are compared with the site's earlier scores, to see a surge of finds.
_COMPARED = 2000


def run_search(context: Context) -> Adaptation:
    """Rank the site's images by how like the rare class they are, and set a threshold for the allowed false alarms."""
    target = context.data.target
    goal = _goal_of(context)

    # Gather the evidence.
    gathered = _gather(on_a_sample(context), goal)
    places = gathered.images.positions_of(target)
    labels = labels_of(gathered.evidence, goal.is_sought)
    check_enough(int((labels < 0).sum()), goal.alarm.false_alarms)

    # Fit the rankings, and label the other classes on the rows that are not suspected of being finds.
    rankings = fit_rankings(gathered, goal, labels)
    own = rankings.own
    on_teacher = rankings.on_teacher
    trusted_on_teacher = on_teacher if gathered.uses_teacher else None
    is_suspect = _suspects(trusted_on_teacher or own, labels, goal)
    others = label_other_classes(gathered.evidence, goal.is_sought, is_suspect)

    # Set each candidate's threshold, and take the one that catches the most. A tie keeps the given model.
    candidates = {UNCHANGED: as_given(gathered, own, goal)} if goal.can_keep else {}
    candidates[RANKED] = on_the_ranking(own, others, goal)
    name = max(candidates, key=lambda candidate: candidates[candidate].caught)

    # Finish it, and the model on the teacher. If the teacher is the model's backbone, that is the new ranking.
    is_odd = find_unknowns(gathered.evidence).rejected & ~is_suspect if context.spec.unknown else None
    chosen = _with_unknown(own.backbone, candidates[name], is_odd)
    teacher_model = None
    teacher_scores = None
    if on_teacher:
        rival = _with_unknown(on_teacher.backbone, on_the_ranking(on_teacher, others, goal), is_odd)
        predicted = classes_on_teacher(gathered, on_teacher.backbone, rival.classifier, places)
        teacher_model = _teacher_model(gathered.context, rival, chosen, labels, predicted)
        if teacher_model.result.can_replace and (places >= 0).all():
            teacher_scores = rival.scores[gathered.rows].float().numpy()[places]
    elif context.teacher:
        rival = _with_unknown(own.backbone, candidates[RANKED], is_odd)
        teacher_model = _teacher_model(gathered.context, rival, chosen, labels, predicted=None)

    before = context.workbench.forward_pass(context.given._classifier, target)
    after = context.workbench.forward_pass(chosen.classifier, target)
    reasons = list(gathered.reasons)
    if name == RANKED:
        reasons += others.reasons
    if own.backbone.lacks_source and not context.site.is_source:
        reasons.append(Reason("source-not-kept"))
    reasons += sampling_notes(gathered, target)
    reasons += _patch_notes(context, rankings.lacking_patches)
    reasons += _cautions(context, goal)
    reasons += _group_notes(context, chosen)
    return Adaptation(
        model=chosen.classifier,
        before=before,
        after=after,
        data=context.data,
        chosen=name,
        candidates=_tried(gathered, candidates, name, goal),
        outcome=KEEP if name == UNCHANGED else ADOPT,
        unreliable=not _is_vouched_for(gathered, chosen, labels, target),
        reasons=reasons,
        teacher_model=teacher_model,
        kept_sites=chosen.sites,
        to_store=gathered.sample_to_store(others.targets),
        find=replace(_search_result(gathered, chosen, labels, places, after.logits), teacher_scores=teacher_scores),
        evidence=StoredEvidence(_arrays(gathered, own, trusted_on_teacher)),
    )


def _goal_of(context: Context) -> Goal:
    """What to look for, and whether the given model's own ranking may stay."""
    alarm = Alarm(classes=tuple(context.spec.find), false_alarms=context.spec.false_alarms or DEFAULT_RATE)
    is_sought = torch.from_numpy(alarm.among(context.start.classes))
    if context.black_box:
        return Goal(alarm, is_sought, can_keep=False)
    sites = (context.site, *context.sites_to_keep)
    hashes = [*context.data.target.hashes, *(key for site in sites for key in site.sample.hashes)]
    # No threshold can be set on images that a ranking was fitted to. An export no longer says which those are.
    was_fitted = any(count_known(context.given._training, kind, hashes) for kind in ("labelled", "unlabelled"))
    earlier = context.given._classifier.alarm
    is_export = earlier is not None and not earlier.sites
    directions = earlier.directions if earlier and earlier.classes == alarm.classes else ()
    return Goal(alarm, is_sought, can_keep=not (was_fitted or is_export), directions=directions)


def _gather(context: Context, goal: Goal) -> SiteEvidence:
    """`gather`, once it is known that there are enough scenes for a threshold."""
    images = context.data.target
    distinct = context.scenes(images).unique()
    check_enough(len(distinct) + len(context.stored or ()), goal.alarm.false_alarms)
    askers = list(OPINIONS)
    if (~goal.is_sought).sum() <= 1:
        # The namer only helps to tell the other classes apart.
        askers.remove(namer_opinion)
    serving = context.given._classifier.known_part() if context.is_given_adapted else None
    return gather(context, askers, serving)


def _suspects(fitted: FittedRanking, labels: Tensor, goal: Goal) -> Tensor:
    """Whether each row may be a find: by its label, or else by passing this ranking's threshold."""
    scores = fitted.scores[: len(labels)]
    is_high = scores > umbrella_threshold(scores[labels < 0].numpy(), goal.alarm.false_alarms)
    return torch.where(labels == UNLABELLED, is_high, labels >= 0)


def _with_unknown(backbone: FrozenBackbone, candidate: Candidate, is_odd: Tensor | None) -> Candidate:
    """The candidate with an output for `(unknown)`, learned from the odd rows. None means that it is to have none."""
    if is_odd is None or candidate.classifier.rejects:
        return candidate
    # A rare defect looks like no usual image, but it must raise an alarm and not be called unknown.
    is_unknown = is_odd & (candidate.scores <= 0)
    classifier = with_unknown_output(backbone, candidate.classifier, is_unknown, torch.ones_like(is_unknown))
    return replace(candidate, classifier=classifier.changed(alarm=candidate.classifier.alarm))


def _teacher_model(
    context: Context, rival: Candidate, chosen: Candidate, labels: Tensor, predicted: np.ndarray | None
) -> TeacherModel:
    """The `rival` on the teacher, compared with the chosen model. `predicted` is None if both have one backbone.

    It is expected to be better if it catches 5 points more. With patches, it is unless it catches 5 points less and, of
    any labelled finds, over two fewer.
    """
    found, caught = rival.finds(labels)
    needed_lead = _CLEARLY_BETTER
    if rival.classifier.top.shape.oddness:
        # With patches the teacher nearly always catches more, and a find or two against it may be chance.
        by_chance = _FINDS_BY_CHANCE / (found + RANKING.prior_finds) if found else 0
        needed_lead = -max(_CLEARLY_BETTER, by_chance)
    result = replace(
        teacher_costs(context, rival.classifier),
        is_expected_better=predicted is not None and rival.caught >= chosen.caught + needed_lead,
        can_replace=predicted is not None and chosen.sites <= rival.sites,
        predicted=predicted,
        found=found,
        caught=caught,
    )
    return TeacherModel(rival.classifier, rival.sites, result)


def _is_vouched_for(gathered: SiteEvidence, chosen: Candidate, labels: Tensor, target: Images) -> bool:
    """Whether there are enough labelled finds at this site, and the model catches at least half of them."""
    # A labelled image that is not among the target's may be from anywhere, so it cannot vouch for this site.
    outside = gathered.rows[torch.from_numpy(target.positions_of(gathered.images) < 0)]
    found, caught = chosen.finds(labels.index_fill(0, outside, UNLABELLED))
    return found >= FEWEST_FINDS and 2 * caught >= found


def _tried(gathered: SiteEvidence, candidates: dict[str, Candidate], chosen: str, goal: Goal) -> list[Tried]:
    """The table of what was tried, with how many rows each candidate changes to or from an alarm."""
    was_alarm = goal.is_sought[gathered.evidence.to_beat]
    tried = []
    for name, candidate in candidates.items():
        changed = int(((candidate.scores > 0) != was_alarm).sum())
        outcome = "chosen" if name == chosen else "catches-fewer"
        tried.append(Tried(name, _DESCRIPTIONS[name], changed, outcome, candidate.caught))
    return tried


def _search_result(
    gathered: SiteEvidence, chosen: Candidate, labels: Tensor, places: np.ndarray, logits: Tensor
) -> SearchResult:
    """What a run records of its search.

    Args:
        places: Where each of the target's images is among those gathered, or -1. `logits` are the chosen model's.
    """
    alarm = chosen.classifier.alarm
    assert alarm
    scores = scores_of(logits.numpy(force=True), alarm.among(chosen.classifier.classes))
    # The ranking was fitted to the sampled images, so those get their out-of-fold scores.
    scores[places >= 0] = chosen.scores[gathered.rows].numpy()[places[places >= 0]]
    found, caught = chosen.finds(labels)
    return SearchResult(
        classes=list(alarm.classes),
        false_alarms=alarm.false_alarms,
        found=found,
        caught=caught,
        labels=int((labels != UNLABELLED).sum()),
        scenes=len(labels),
        scores=scores.astype(np.float32),
        trade=alarm.trade(),
    )


def _arrays(gathered: SiteEvidence, own: FittedRanking, on_teacher: FittedRanking | None) -> dict[str, np.ndarray]:
    """The evidence with each ranking's data, from which the page ranks again after each answer."""
    arrays = gathered.arrays() | own.standardised.data.arrays("search/own")
    if on_teacher:
        arrays |= on_teacher.standardised.data.arrays("search/teacher")
    return arrays


def _patch_notes(context: Context, lacking: Sequence[str]) -> Iterator[Reason]:
    """What it would take to rank by patches, where the sites with these keys prevent that."""
    if SOURCE in lacking:
        yield Reason("profile-without-patches")
    names = [f"“{site.name}”" for site in context.memory.sites if site.key in lacking and not site.is_source]
    if names:
        yield Reason("sites-without-patches", {"sites": listing(names)})


def _group_notes(context: Context, chosen: Candidate) -> Iterator[Reason]:
    """Say so, if the site has too few clips or frames for any threshold to bound the false alarms."""
    alarm = chosen.classifier.alarm
    assert alarm
    worth = alarm.sites[context.site.key].effective_count
    needed = images_needed(alarm.false_alarms)
    if worth < needed:
        yield Reason("threshold-few-groups", {"worth": int(worth), "needed": needed})


def _cautions(context: Context, goal: Goal) -> Iterator[Reason]:
    """What may make the threshold mislead: where the images come from, and what the given model was set to find."""
    target = context.data.target
    if context.data.labelled:
        outside = int((target.positions_of(context.data.labelled.images) < 0).sum())
        if outside:
            yield Reason("labels-outside", {"labels": outside})
    if context.site.is_source and count_known(context.given._training, "labelled", target.hashes):
        yield Reason("threshold-on-training-images")

    given = context.given._classifier
    earlier = given.alarm
    if earlier is None:
        return
    if dropped := [f"“{name}”" for name in earlier.classes if name not in goal.alarm.classes]:
        yield Reason("old-threshold", {"classes": listing(dropped)})
    elif site := earlier.sites.get(context.site.key):
        sample = target.subset(np.arange(min(len(target), _COMPARED)))
        logits = context.workbench.forward_pass(given, sample, with_features=False).logits.numpy(force=True)
        excess = excess_of(earlier.scores_before_threshold(logits, given.classes), site.every)
        if excess.low > goal.alarm.false_alarms:
            yield Reason("many-finds", {"share": excess.estimate})
