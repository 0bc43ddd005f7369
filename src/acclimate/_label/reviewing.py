"""The Review screen: the pictures that a deployment's server has kept for a person to answer."""

from functools import lru_cache
from typing import Any

from acclimate._data.labels.labelled import known_classes, with_unknown
from acclimate._data.tables.text import class_named
from acclimate._deploy.folder import Deployment
from acclimate._deploy.review_answers import Doubt, ReviewAnswers, pictures_of
from acclimate._errors import UsageError
from acclimate._label.asking import QUEUE, last_of
from acclimate._label.opened import Pictures
from acclimate._label.recording import Changes
from acclimate._models.storage import read_description
from acclimate._report.deployed import Service
from acclimate._report.page import render_no_run
from acclimate._runs.answers import SKIPPED


class Reviewing:
    """Asks about a deployment's queue, in the classes of whichever model is in service."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._answers = ReviewAnswers(deployment.path)
        self._doubts: dict[str, Doubt] = {}
        self._unreadable: set[str] = set()
        self.has_questions = False
        # It is read once for a model's ID.
        self._description = lru_cache(maxsize=1)(lambda _: read_description(deployment.current))

    @property
    def classes(self) -> list[str]:
        return known_classes(self._description(self._deployment.model_id).classes)

    def state(self) -> dict[str, Any]:
        """The newest pictures come first, since the oldest may be evicted while they are on show."""
        doubts = {key: doubt for key, doubt in self._answers.doubts().items() if key not in self._unreadable}
        self._doubts = doubts
        given = {key: label for key, label in self._answers.given(with_unknown(self.classes)).items() if key in doubts}
        skipped = [key for key, label in given.items() if label == SKIPPED]
        waiting = [*(key for key in reversed(doubts) if key not in given), *skipped]
        self.has_questions = bool(waiting)
        return {
            # No suggestion is sent, since one would sway the answer.
            "queue": [
                {
                    "id": key,
                    "answer": given.get(key),
                    "is_box": doubts[key].place.box is not None,
                    "site": doubts[key].kept.sent.site,
                }
                for key in waiting[:QUEUE]
            ],
            "last": last_of(given),
            "done": len(doubts) - len(waiting),
            "goal": len(doubts),
        }

    def report(self) -> str:
        """What Result shows while the deployment has no run, as of the last `state`."""
        review = "but there are pictures under Review" if self.has_questions else "and there is nothing to review"
        deployment = self._deployment
        return render_no_run(Service(deployment.path.absolute(), deployment.model_id, f"No candidate waits, {review}."))

    def pictures(self, image: str) -> Pictures | None:
        """That one picture, if it is in the queue. One that cannot be read is not asked about again."""
        doubt = self._doubts.get(image)
        if doubt is None:
            return None
        rules = self._description(self._deployment.model_id).rules(skip_bad=True)
        try:
            return Pictures(pictures_of([doubt], rules), [image])
        except UsageError:
            self._unreadable.add(image)
            return None

    def record(self, given: Changes) -> dict[str, str | None]:
        """Save the changes, but for any that would erase a newer answer. Returns those answers, by image."""
        names = {SKIPPED, *with_unknown(self.classes)}
        newer: dict[str, str | None] = {}

        def apply(doubts: dict[str, Doubt], labels: dict[str, str]) -> None:
            for change in given.changes:
                if change.label is not None and change.label not in names:
                    raise UsageError(f"The model in service has no class {change.label[:100]!r}.")
                if change.image not in doubts:
                    raise UsageError("That picture has left the queue: an update has learned it, or it was evicted.")
                answer = class_named(labels[change.image], names) if change.image in labels else None
                if answer in {None, *names} and not change.may_replace(answer):
                    newer[change.image] = answer
                    continue
                labels.pop(change.image, None)
                if change.label is not None:
                    labels[change.image] = change.label

        self._answers.edit(apply)
        return newer
