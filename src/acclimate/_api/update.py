"""`update`: a deployment's nightly job. It checks the images, adapts if need be, and promotes what is confirmed."""

import shlex
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._adapt.prepare import Inputs, teacher_for
from acclimate._analysis.diagnostics import evenly_spaced
from acclimate._analysis.drift import FEWEST_SCENES
from acclimate._api.adapt import output_folder, run_adaptation
from acclimate._api.drift import recorded_teacher
from acclimate._api.drift_verdict import surge_at, surge_verdict
from acclimate._data.images import Images, open_images
from acclimate._data.names import checked_site_name
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, as_reading, refuse_unmatched
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._deploy.candidate import Candidate, Stage
from acclimate._deploy.folder import Deployment
from acclimate._deploy.needs import compared_with_sites, has_answers_to_learn, has_images_to_learn
from acclimate._deploy.review_labels import ReviewLabels
from acclimate._deploy.state import State
from acclimate._deployment_layout import is_deployment
from acclimate._errors import UsageError
from acclimate._files import StrPath, remove
from acclimate._fitting.registry import AUTO
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model
from acclimate._models.sites import Site, Status
from acclimate._report import appearance_wording
from acclimate._result import CameraFault
from acclimate._runs.folder import RunFolder
from acclimate._runs.spec import RunSpec, name_of
from acclimate._sites.matching import COMPARED, SiteMatch, recognise
from acclimate._sites.stored_features import seen_by
from acclimate._sites.survey import Survey


@dataclass(frozen=True, kw_only=True)
class Update:
    """What `update` found and did.

    Attributes:
        verdict: All of it in plain words, with what to do next.
        site: The site that the images count towards, if it has a name.
        drifted: Whether they look unlike every site that the model serves. None where that cannot be told.
        surged: For a model that was made with `find`, whether the sought class has become much commoner.
        camera_fault: "black", "blank" or "frozen", if most of the images are such frames.
        adapted: Whether a run was made of them.
        waiting: The pictures that a candidate needs answers for, in order. There are none if no candidate waits.
        promoted: Whether a confirmed candidate went into service.
        model_id: That of the model in service.
    """

    verdict: str
    site: str | None
    drifted: bool | None = None
    surged: bool = False
    camera_fault: CameraFault | None = None
    adapted: bool = False
    waiting: tuple[str, ...] = ()
    promoted: bool = False
    model_id: str = ""

    def _saying(self, sentence: str) -> "Update":
        return replace(self, verdict=f"{self.verdict} {sentence}")


@restarting_without_lost_images
def update(
    deployment: StrPath,
    images: Any,
    *,
    site: str | None = None,
    teacher: StrPath | None = None,
    namer: StrPath | None = None,
    module: nn.Module | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
) -> Update:
    """Look after a deployment, with the latest images of one site. Of more than 2,000, a random 2,000 are read.

    A new model is held as a candidate until answers confirm it, on the page or in `confirm.csv`. One candidate waits at
    a time, and sites take turns. After 14 days with no answer, it gives way to a new one. Once confirmed, it goes into
    service unless another site loses over 3 points. Updates that start together wait for each other.

    It leaves out faulty frames, and adapts in these cases:

    - The images look unlike every site that the model knows.
    - The site's runs have seen fewer than 300 images, or 20 for each class if that is more, and these are new.
    - The site has half as many labels again as its last run had, and the model gets 15% of the new ones wrong.
    - The answers from review fill half of its queue.

    Args:
        images: It takes 20 distinct ones to tell whether they have drifted.
        site: The name of the camera or place. Without it, the images count towards the site that they resemble.
        teacher: As for `adapt`, as is `namer`. Each defaults to the one that the model was last made with.
        module: If the model is a wrapped module, an instance of its class.
    """
    folder = Deployment(Path(deployment).expanduser(), module)
    if not is_deployment(folder.path):
        command = shlex.join(["acclimate", "deploy", "MODEL", "-o", str(folder.path)])
        raise UsageError(f"{folder.path} is not a deployment. Start one with: {command}")
    asked = RunSpec(site=checked_site_name(site), reading=as_reading(reading), skip_bad=skip_bad)
    with folder.locked():
        before = folder.model_id
        night = _Night(folder, asked, teacher, namer, device)
        promoted = folder.model_id != before
        found = night.look_at(images)
        standing = night.standing
        lines = [night.promotion_words if promoted else "", found.verdict]
        if standing and (found.adapted or standing.stage in (Stage.WAITING, Stage.BLOCKED)):
            lines.append(standing.verdict)
        return replace(
            found,
            verdict="\n".join(filter(None, lines)),
            waiting=tuple(standing.waiting if standing else ()),
            promoted=promoted,
            model_id=folder.model_id,
        )


class _Night:
    """One update. Making it acts on the answers that have come since the last."""

    def __init__(self, deployment: Deployment, asked: RunSpec, teacher: Any, namer: Any, device: str) -> None:
        self._deployment = deployment
        self._device = device
        self._workbench = Workbench(device)
        self._candidate = Candidate.of(deployment)
        self.standing = self._candidate.catch_up() if self._candidate else None
        self.promotion_words = self.standing.verdict if self.standing else ""
        serving = deployment.model()
        self._model = self._candidate.informed(serving) if self._candidate else serving
        self._spec = _as_last_adapted(asked, serving, teacher, namer)
        self._teacher = teacher
        self._namer = namer
        self._reviewed: ReviewLabels | None = None

    def look_at(self, given: Any) -> Update:
        """Check the images, and adapt to them if that is needed."""
        model = self._model
        spec = self._spec
        rules = model._rules(spec.reading, spec.skip_bad)
        whole = open_images(given, rules)
        refuse_unmatched(rules, has_labels=False)
        read = whole.subset(evenly_spaced(len(whole), COMPARED))
        site = spec.site and model._memory.spelling_of(spec.site)

        faulty = Survey.of(read, model._memory.sites, COMPARED).faulty
        if fault := faulty.camera_fault or faulty.fault_of_all:
            verdict = f"Camera fault: {appearance_wording.faulty_count(faulty)}. Nothing was learned from them."
            return Update(verdict=f"{verdict} Check the camera.", site=site, camera_fault=fault)
        images = read.subset(faulty.sound_rows) if faulty.count else read
        found = self._compared(images, site)
        if faulty.count:
            return found._saying(f"Check the camera: {appearance_wording.faulty_count(faulty)}. Those were left out.")
        return found

    def _compared(self, images: Images, site: str | None) -> Update:
        """Compare sound frames with the model's sites, and adapt to them if there is something to learn."""
        model = self._model
        self._teacher = teacher_for(self._workbench, self._spec, self._teacher, model._memory, images)
        matches = compared_with_sites(self._workbench, model, self._teacher, images)
        served = next((match for match in matches if match.site.is_served), None)
        drifted = served.movement.has_drifted if served else len(images) >= FEWEST_SCENES or None
        if drifted is None:
            verdict = f"Cannot tell whether these images have drifted. That takes {FEWEST_SCENES} distinct images."
            return Update(verdict=verdict, site=site)
        if served and (surge := surge_at(self._workbench, model, served, images)) and surge.is_clear:
            verdict = surge_verdict(surge, model.find, served.site)
            return Update(verdict=verdict, site=site or served.site.name, drifted=False, surged=True)

        # After drift, they may look like a site for which no better model has been found yet.
        known = next((match for match in matches if match.movement.is_alike), None) if drifted else served
        verdict = "Drift: these images look unlike every site that the model serves."
        self._reviewed = self._review_labels(images, site or (known.site.name if known else None))
        if known is None:
            return self._adapted_in_turn(images, Update(verdict=verdict, site=site, drifted=True))
        if not drifted:
            like = "those that the model was trained on" if known.site.is_source else f"those of “{known.site.name}”"
            verdict = f"No drift: these images look like {like}."
        site = site or known.site.name
        found = Update(verdict=verdict, site=site, drifted=drifted)
        if why := self._left_to_learn(known, images, site):
            return self._adapted_in_turn(images, found._saying(why))
        if drifted and self._is_unsettled(known):
            return self._adapted_in_turn(images, found)
        self._deployment.save(self._deployment.state.without_queued(site))
        if not drifted:
            return found
        return found._saying(f"No better model has been found for them. {self._how_to_label(known.site, site)}")

    def _how_to_label(self, look: Site, name: str) -> str:
        """The commands for giving a site more labels, as a sentence.

        The page asks only about the latest run's pictures, so any other site needs a run of its own.
        """
        place = shlex.quote(str(self._deployment.path))
        if self._has_latest_run(look):
            return f"More labels may find one: `acclimate label {place}`."
        options = [f"--site={name}"]
        if self._spec.teacher != DEFAULT_TEACHER:
            options.append(f"--teacher={self._spec.teacher or 'none'}")
        if self._spec.namer != DEFAULT_NAMER:
            options.append(f"--namer={self._spec.namer or 'none'}")
        return (
            f"More labels may find one: `acclimate adapt {place} IMAGES {shlex.join(options)} -o RUN`, "
            f"`acclimate label RUN`, and then `acclimate deploy RUN -o {place}`."
        )

    def _left_to_learn(self, known: SiteMatch, images: Images, site: str) -> str | None:
        """Why a site that the model knows is worth another run, if it is."""
        if has_answers_to_learn(self._taught(self._model), site):
            return "Your answers show mistakes to learn from."
        if has_images_to_learn(known, images, len(self._model.classes)):
            return "The model has seen few such images so far."
        if self._reviewed and self._reviewed.are_crowding:
            return "Your answers from review are filling its queue."
        return None

    def _review_labels(self, images: Images, site: str | None) -> ReviewLabels | None:
        """The answers from review, if any. The site of tonight's images is one that they may be from, new or not."""
        model = self._model
        classifier = model._classifier.known_part()
        features_of = partial(seen_by, self._workbench, classifier, self._teacher, with_patches=bool(model.find))
        reviewed = ReviewLabels.read(self._deployment.path, model, features_of)
        if reviewed is None:
            return None
        tonight = features_of(images)
        recognition = recognise(model._memory, tonight, len(classifier.classes), site)
        own = recognition.site
        own = own if model._memory.site(own.key) else replace(own, sample=tonight)
        # A camera whose images look like the training images is the likelier origin of such pictures.
        alike = [match.site for match in recognition.compared if match.site.is_source and match.movement.is_alike]
        others = [other for other in model._memory.sites if other.key != own.key and other not in alike]
        return reviewed.placed(model, [*others, own], own)

    def _taught(self, model: Model) -> Model:
        return self._reviewed.taught(model) if self._reviewed else model

    def _is_unsettled(self, known: SiteMatch) -> bool:
        """Whether a site that the model does not serve has yet to have a candidate that answers settled."""
        if known.site.status is Status.LEFT:
            return True
        is_waiting = self.standing is not None and self.standing.stage is Stage.WAITING
        return is_waiting and self._has_latest_run(known.site)

    def _has_latest_run(self, look: Site) -> bool:
        """Whether the deployment's latest run was made at this site."""
        return self._candidate is not None and self._candidate.run.result.site == look.key

    def _adapted_in_turn(self, images: Images, found: Update) -> Update:
        """Make a run of the images, unless a candidate waits or it is another site's turn."""
        deployment = self._deployment
        state = deployment.state
        name = found.site or ""
        candidate = self._candidate
        if candidate and self.standing and self.standing.stage is Stage.WAITING and not candidate.is_abandoned:
            if name in ("", candidate.site):
                return found
            deployment.save(state.with_queued(name))
            return found._saying(f"“{name}” gets a candidate once this one is settled.")
        if state.must_pass(name):
            deployment.save(state.with_passed(name))
            return found._saying(f"It is the turn of “{state.queue[0]}” for a candidate.")

        new = self._new_run(images, state.with_run(name), found.site)
        if self._reviewed:
            self._reviewed.remove_learned(new.evidence()[1])
        self.standing = new.settle()
        return replace(found, site=new.site, adapted=True)

    def _new_run(self, images: Images, state: State, site: str | None) -> Candidate:
        """Adapt and save the `state`. It adapts again if the last run got an answer meanwhile, which would be lost."""
        deployment = self._deployment
        path = deployment.path / str(state.run_name)
        last = self._candidate
        if self._reviewed:
            site = site or self._reviewed.tonights_name
        while True:
            answered_at = last and last.answered_at
            inputs = Inputs(
                self._taught(last.informed(self._model) if last else self._model),
                images,
                teacher=self._teacher,
                namer=self._namer,
                model_folder=str(deployment.current.absolute()),
                stays_in_service=True,
            )
            run_adaptation(
                replace(self._spec, site=site), None, inputs, output_folder(path, None, True, []), self._device
            )
            new = Candidate(deployment, RunFolder.open(path))
            new.keep_pictures(images)
            with deployment.answers_locked():
                if answered_at == (last and last.answered_at):
                    remove(deployment.table)
                    deployment.save(state)
                    return new
            remove(path)


def _as_last_adapted(asked: RunSpec, model: Model, teacher: Any, namer: Any) -> RunSpec:
    """The spec with the networks and the descriptions of the model's last run of `auto`, unless others are given."""
    memory = model._memory
    runs = [RunSpec.from_json(step.spec) for step in memory.steps if step.spec and step.spec["method"] == AUTO]
    last = runs[-1] if runs else RunSpec()
    describe = last.describe
    if isinstance(describe, dict):
        describe = {name: text for name, text in describe.items() if name in model.classes}
    own_teacher = recorded_teacher(memory) if runs or memory.profile else DEFAULT_TEACHER
    return replace(
        asked, teacher=name_of(teacher) or own_teacher, namer=name_of(namer) or last.namer, describe=describe
    )
