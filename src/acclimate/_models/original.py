"""The model that an adapted one started from. Every later run starts there too, so no adapted model ever votes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from acclimate._models.classifier import Classifier
from acclimate._records import Stored


class OriginalRecord(Stored):
    """What is known of an original model beside its weights.

    Attributes:
        held_out_error: Its error on source images that it was not trained on, if that is known.
        source_accuracy: As the source's profile in its own features estimated it. It is noted for a model on the
            teacher, which does not keep that profile.
        imitates: Where the weights only imitate the owner's model, that model's fingerprint. An ONNX file or a table
            has no weights to keep, and a model on the teacher does not carry the code of a wrapped module.
        adapted_to: The keys of the sites that it had been adapted to, where no earlier model could be found.
        serves_source: Whether it is still at home at its source.
    """

    OPTIONAL = ("source_accuracy",)

    held_out_error: float | None = None
    source_accuracy: float | None = None
    imitates: str | None = None
    adapted_to: tuple[str, ...] = ()
    serves_source: bool = True


@dataclass(frozen=True, eq=False)
class Original:
    """The model before any adaptation. Predicting never needs it, so its network is built only on first use."""

    build: Callable[[], Classifier]
    record: OriginalRecord

    @classmethod
    def of(cls, classifier: Classifier, record: OriginalRecord) -> "Original":
        return cls(lambda: classifier, record)

    @cached_property
    def classifier(self) -> Classifier:
        return self.build()

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of the owner's model, by which its stored answers and its measured accuracy are found."""
        return self.record.imitates or self.classifier.fingerprint

    def changed(self, change: Callable[[Classifier], Classifier]) -> "Original":
        """The original after a change of its classes. It gets another fingerprint, since no stored answer applies."""
        record = self.record.model_copy(update={"source_accuracy": None})
        if record.imitates:
            record = record.model_copy(update={"imitates": hashlib.sha256(record.imitates.encode()).hexdigest()})
        return Original(lambda: change(self.classifier), record)
