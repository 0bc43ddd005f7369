"""The view of a deployment's run. Its models go into service by themselves, and its answers teach the next update."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from acclimate._report import notes
from acclimate._report.status import CHECK, CONFIRM, GO_ON, Action, Advice, NextStep
from acclimate._report.view import View

_TEACH: NextStep = Action.TEACH, "label a few more images, for the next update to learn from"
_LEAVE: NextStep = Action.ADAPT, "leave it to the next update"


@dataclass(frozen=True)
class Service:
    """What is in service in the deployment at `path`. `standing` says what has come of its latest run.

    Only the page knows those two. A run's own files leave them out, since a promotion does not rewrite the files.
    """

    path: Path
    model_id: str = ""
    standing: str = ""

    def command(self, name: str, *arguments: str) -> str:
        return shlex.join(["acclimate", name, str(self.path), *arguments])


@dataclass(frozen=True)
class DeployedView(View):
    service: Service

    template = "deployed.html"
    can_adapt = False
    to_learn_a_class = "Label more such images."

    @cached_property
    def advice(self) -> Advice:
        status = self.status
        if status.judgement.needs_answers:
            action, step = CONFIRM
        elif status.judgement.confirmed is not False and status.can_check:
            action, step = GO_ON if status.check else CHECK
        else:
            action, step = _TEACH if status.can_teach else _LEAVE
        advice = super().advice
        return replace(advice, headline=self.service.standing or advice.headline, action=action, step=step)

    @property
    def identity(self) -> object:
        return self.status, self.service

    @property
    def conclusion(self) -> str:
        return self.service.standing

    @property
    def subject(self) -> str:
        return f"This run was made at the site “{self.status.site}” on {self.status.date}, with {self.made_with}."

    @property
    def next_command(self) -> str:
        if self.advice.action is Action.ADAPT:
            return self.service.command("update", *self.status.images.more)
        return self.service.command("label")

    @property
    def recommendation(self) -> str:
        """The deployment chooses among the run's models."""
        return ""

    @property
    def remarks(self) -> list[str]:
        # That one sends the owner to `adapt --source`.
        unmeasured = notes.old_site(self.result) if self.result.reason("source-unknown") else ""
        return [remark for remark in self.other_sites if remark != unmeasured]

    @property
    def staleness(self) -> str:
        """Nobody makes this run again."""
        return ""

    @property
    def drops(self) -> str:
        """The model that the run hands over need not be the one in service."""
        return ""
