"""`auto` as a strategy: from the loaded inputs to the job that `_auto` runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from acclimate._auto.job import Job
from acclimate._auto.namer import Namer
from acclimate._auto.plan import AutoPlan
from acclimate._auto.profiling import make_profiles
from acclimate._auto.search.candidates import Search
from acclimate._auto.search.strategy import run_search
from acclimate._auto.strategy import run_auto
from acclimate._auto.teacher import Teacher
from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._data.labels.target_labels import by_hash
from acclimate._errors import UsageError
from acclimate._fitting.recipes import Settings
from acclimate._fitting.workbench import Workbench
from acclimate._models.alarm import DEFAULT_RATE, Alarm, check_enough
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile
from acclimate._models.sites import Memory, Site, Status
from acclimate._models.trained_on import count_known
from acclimate._result import Reason
from acclimate._workflows.class_names import sought_classes
from acclimate._workflows.originals import was_adapted
from acclimate._workflows.problem import Problem, RunContext, Solution
from acclimate._workflows.starting import Start


@dataclass(frozen=True)
class Auto:
    """With classes to `find`, it makes a ranking and a threshold for those."""

    plan: AutoPlan
    find: Sequence[str] = ()
    false_alarms: float | None = None

    uses_memory = True
    assumed_prior = "estimate"
    components = ()
    needs_source = False
    has_new_top = False

    @property
    def teacher(self) -> str | None:
        return self.plan.teacher

    def describe(self) -> Settings:
        return self.plan.describe() | (
            {"find": list(self.find), "false_alarms": self.false_alarms} if self.find else {}
        )

    def classes(self, student: Classifier) -> list[str]:
        return known_classes(student.classes)

    def checked(self, start: Start, has_source: bool) -> "Auto":
        known, rejects = start.student.known_part(), bool(start.model and start.model._classifier.rejects)
        if (self.plan.unknown or rejects) and UNKNOWN in known.classes:
            raise UsageError(f"The model was trained with a class {UNKNOWN}, so it needs no --unknown. Leave that out.")
        return replace(self._with_alarm_of(start), plan=replace(self.plan, unknown=self.plan.unknown or rejects))

    def _with_alarm_of(self, start: Start) -> "Auto":
        """A model that was made to find a class goes on finding it, at the same rate."""
        own = start.alarm
        if not (find := sought_classes(self.find or (own.classes if own else ()), start.student.classes)):
            if self.false_alarms:
                raise UsageError("--false-alarms goes with --find CLASS, which names the class to look for.")
            return self
        if self.plan.request.tune not in (None, "head"):
            raise UsageError("--find never changes the backbone, so it works only with --tune head. Leave --tune out.")
        rate = self.false_alarms or (own.false_alarms if own else DEFAULT_RATE)
        check_enough(len(start.target) + sum(len(site.sample) for site in start.memory.sites), rate)
        return replace(self, find=find, false_alarms=rate)

    def with_source(self, context: RunContext) -> Memory:
        if context.data.source is None:
            return context.memory
        student, original = context.student.known_part(), context.original.classifier
        model = original if _reads_alike(original, student) else student
        made = make_profiles(context.workbench, model, context.data.source, context.teacher)
        return context.memory.with_profiles(made)

    def solve(self, problem: Problem) -> Solution:
        namer = problem.namer
        if not isinstance(namer, Namer):
            namer = None if namer in (None, "none") else Namer(str(namer), problem.workbench.runtime)
        profile, reasons = self._profile(problem)
        job, given = self._job(problem, namer, profile), problem.given._classifier
        if self.find:
            models, result = run_search(job, given, self._search(problem, job))
            hashes = problem.data.target.hashes
            if problem.site.is_source and count_known(problem.given._training, "labelled", hashes):
                reasons.append(Reason("threshold-on-training-images"))
        else:
            models, result = run_auto(job, given)
        result = replace(result, reasons=[*result.reasons, *reasons])
        return Solution(models, result, problem.data, {"namer": namer and namer.name, "chosen": result.chosen})

    def _job(self, problem: Problem, namer: Namer | None, profile: Profile | None) -> Job:
        memory, site, original = problem.memory, problem.site, problem.original.classifier
        others = [each for each in memory.sites if each.key != site.key]
        earlier = others if self.plan.keeps_source else memory.looks_of(site)
        may_change_trunk = self.plan.request.tune not in (None, "head") or not self._has_site_to_lose(problem, earlier)
        # The other sites are remembered in the given trunk's features, so only that trunk can go on serving them.
        student = problem.student.known_part()
        is_same_kind = original.trunk.architecture == student.trunk.architecture
        starts_afresh = _reads_alike(original, student) or (may_change_trunk and is_same_kind and not self.find)
        labels = {**site.labels, **by_hash(problem.data.labelled)}
        return Job(
            problem.workbench,
            original if starts_afresh else student,
            problem.original,
            problem.data,
            self.plan,
            memory.source,
            site,
            problem.teacher,
            namer,
            profile,
            problem.descriptions,
            earlier,
            may_change_trunk,
            was_adapted(problem.given),
            has_new_labels=not labels.items() <= problem.start.memory.labels.items(),
            asked=problem.start.asked,
            recalled=problem.recalled,
            bulk=problem.bulk,
        )

    def _has_site_to_lose(self, problem: Problem, earlier: Sequence[Site]) -> bool:
        """A student that only imitates the owner's model has no source, unless a profile gives it one."""
        record = problem.original.record
        has_source = bool(problem.memory.source.profiles) or (record.serves_source and not record.imitates)
        adapted = [site for site in earlier if site.status is not Status.SEEN and not site.is_source]
        return bool(adapted) or (self.plan.keeps_source and has_source)

    def _search(self, problem: Problem, job: Job) -> Search:
        alarm = Alarm(classes=tuple(self.find), false_alarms=self.false_alarms or DEFAULT_RATE)
        hashes = [
            *problem.data.target.hashes,
            *(key for site in (problem.site, *job.earlier) for key in site.sample.hashes),
        ]
        fitted = sum(count_known(problem.given._training, kind, hashes) for kind in ("labelled", "unlabelled"))
        own = None if problem.start.asked else problem.start.alarm
        # An export no longer says which images it was fitted to.
        can_keep = not (fitted or problem.start.asked or (own and not own.sites))
        return Search(alarm, can_keep, own.directions if own and own.classes == alarm.classes else ())

    def _profile(self, problem: Problem) -> tuple[Profile | None, list[Reason]]:
        """That of the source images if they were given, or else the model's own if this teacher can read it."""
        profile, teacher = problem.memory.profile, problem.teacher
        reasons = [Reason("not-pictures")] if self.plan.teacher and not teacher else []
        if problem.data.source:
            return problem.memory.source.profiles[0], reasons
        if profile is None:
            return None, reasons or ([Reason("no-profile")] if teacher else [])
        if teacher is None or teacher.space != profile.space:
            code = "changed-teacher" if teacher and teacher.name == profile.teacher else "other-teacher"
            return None, [*reasons, Reason(code, {"teacher": profile.teacher})]
        return profile, reasons


def loaded_teacher(workbench: Workbench, name: str | None, given: Any, start: Start) -> Teacher | None:
    """A caller that runs many jobs has `given` one that is loaded already."""
    if not (name and start.target.are_pictures):
        return None
    try:
        return given if isinstance(given, Teacher) else Teacher.known_to(start.memory, name, workbench.runtime)
    except UsageError as error:
        raise UsageError(
            f"{error}\nThis is the teacher, the pretrained network that tells auto which images look alike. To adapt "
            "without one, pass --teacher none."
        ) from None


def _reads_alike(first: Classifier, second: Classifier) -> bool:
    return first.trunk is second.trunk and first.preprocessing == second.preprocessing
