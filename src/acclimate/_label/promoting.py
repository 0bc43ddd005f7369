"""Acting on the answers for a deployment's candidate, in the background, since an update may hold its lock for long."""

import threading
import traceback

from acclimate._analysis.checks import Judgement
from acclimate._deploy.candidate import Candidate, Stage
from acclimate._deploy.folder import Deployment
from acclimate._errors import UsageError


class Promoter:
    """Settles the candidate in a thread, whenever its answers come to say something else."""

    def __init__(self, deployment: Deployment, networks: threading.Lock) -> None:
        self._deployment = deployment
        self._networks = networks
        self._heard: object = None
        self._is_due = False
        self._verdict = ""
        self._thread: threading.Thread | None = None
        # As of the last call of `standing`, so that the page asks again until it has been told the outcome.
        self.is_busy = False

    def standing(self, candidate: Candidate, judgement: Judgement) -> str:
        """What has come of the candidate, in words. It starts whatever work the judgement calls for."""
        self._follow(candidate, judgement)
        subject = f"The candidate for “{candidate.site}”"
        outcome = candidate.outcome_so_far(judgement)
        if outcome is None and self.is_busy:
            return f"{subject} is confirmed. The old model serves until this one is checked and any update has ended."
        if outcome is None:
            return self._verdict
        stage, _, verdict = outcome
        if stage is Stage.WAITING:
            return f"{subject} waits for your answers. Until they confirm it, the old model serves."
        return verdict.replace("`", "")

    def _follow(self, candidate: Candidate, judgement: Judgement) -> None:
        verdicts = [tally and tally.is_better for tally in (judgement.adapted, judgement.teacher)]
        heard = candidate.run.path, self._deployment.model_id, judgement.needs_answers, judgement.confirmed, verdicts
        self._is_due |= heard != self._heard
        self._heard = heard
        self.is_busy = bool(self._thread and self._thread.is_alive())
        if self._is_due and not self.is_busy:
            self._is_due = False
            self.is_busy = True
            self._thread = threading.Thread(target=self._settle, daemon=True)
            self._thread.start()

    def _settle(self) -> None:
        try:
            with self._deployment.locked(), self._networks:
                candidate = Candidate.of(self._deployment)
                self._verdict = candidate.catch_up().verdict if candidate else ""
        except Exception as error:
            # The page must hear of any failure, or it would promise a promotion for ever.
            if not isinstance(error, UsageError | OSError):
                traceback.print_exc()
            self._verdict = (
                "The candidate is confirmed, but could not go into service, so the old model serves. "
                f"{str(error) or type(error).__name__} The next update tries again, as does “acclimate confirm”."
            )
