"""The public `Model`: a classifier, the record of its training, and its memory of sites and steps."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from acclimate._data.images import streamed_sources
from acclimate._data.pixels.sources import Source
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.reading import Reading, ReadingRules
from acclimate._engine.torch_network import TorchNetwork
from acclimate._files import StrPath
from acclimate._loading.predicting import predicted_batches
from acclimate._models.backbone_files import SharedBackbones
from acclimate._models.classifier import Classifier
from acclimate._models.exporting import original_network
from acclimate._models.lineage import HistoryStep, short_id
from acclimate._models.profile import Profile
from acclimate._models.review import Review, Threshold
from acclimate._models.sites import Memory
from acclimate._models.storage import model_folder, write_model
from acclimate._output.folder import Output
from acclimate._output.guard import ReadFromFiles, files_of
from acclimate._output.layout import MODEL_FILES
from acclimate._output.predictions import Predictions
from acclimate._progress import is_first_process


class Model(ReadFromFiles):
    """An image classifier with its class names and preprocessing. Get one from `load`, `wrap`, `train` or a run.

    Nothing in acclimate changes a Model: adaptation returns a new one.
    """

    def __init__(
        self, classifier: Classifier, training: Any = None, home: Path | None = None, memory: Memory | None = None
    ) -> None:
        self._as_given = classifier
        self._training = training
        self._given_memory = memory or Memory()
        # The path that it was read from or saved to, and the files there, which no job on it may write over.
        self._place = home.expanduser().absolute() if home else None
        self._files = list(files_of(home))
        self._networks: dict[str, TorchNetwork] = {}

    @cached_property
    def _classifier(self) -> Classifier:
        """The classifier, ready to run. A model on the teacher is made and saved without loading that backbone."""
        trunk = self._as_given.trunk.loaded()
        return self._as_given if trunk is self._as_given.trunk else self._as_given.changed(trunk=trunk)

    @cached_property
    def _memory(self) -> Memory:
        """Its memory, with at least one step. A model from elsewhere has none, and is known by its weights."""
        if self._given_memory.steps:
            return self._given_memory
        return self._given_memory.with_step(HistoryStep(id=short_id(self._classifier.fingerprint), action="import"))

    @property
    def _profile(self) -> Profile | None:
        return self._given_memory.profile

    @property
    def _folder(self) -> Path | None:
        """The folder of its `model.json`, if it has one."""
        return model_folder(self._place) if self._place else None

    def _memory_with_answers(self) -> Memory:
        """Its memory, with whatever the RUN that it was read from adds."""
        # Reading a RUN's answers takes libraries that predicting has no need of.
        from acclimate._runs.inheritance import memory_with_answers

        return memory_with_answers(self._folder, self._memory, self.classes)

    def _with_answers(self) -> "Model":
        """The same model, with those answers as its own, so that it may leave its RUN."""
        return Model(self._classifier, self._training, self._place, self._memory_with_answers())

    def _succeeding(self, earlier: Review | None) -> "Model":
        """The same model, with the `review` column of the one whose place it takes."""
        return Model(self._classifier.succeeding(earlier), self._training, self._place, self._memory)

    def _files_read(self) -> list[Path]:
        return self._files

    def _at(self, home: Path | None) -> "Model":
        """The same model, as one that is stored at `home`."""
        return Model(self._as_given, self._training, home, self._given_memory)

    def _write(self, folder: Path, backbones: SharedBackbones | None = None) -> None:
        """Write its files, with no check and no lock. `folder` is a job's staging folder."""
        write_model(self._as_given, folder, self._training, self._memory, backbones)

    def _saved_in(self, output: Output | None) -> "Model":
        """Publish it as the result of a command, if that has an output, and return it as the model stored there."""
        if output is None:
            return self
        if is_first_process():
            with output.working():
                self._write(output.staging)
        return self._at(output.path)

    @property
    def id(self) -> str:
        """An ID that tells it from every other model, in `history`, in a run's record and in its exports."""
        return self._memory.steps[-1].id

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of its outputs."""
        return list(self._as_given.classes)

    @property
    def find(self) -> list[str]:
        """The classes that it was made to find, if it was adapted with `find`."""
        return list(self._classifier.alarm.classes) if self._classifier.alarm else []

    @property
    def false_alarms(self) -> float | None:
        """With `find`, the rate of false alarms that its threshold was set for. `acclimate.threshold` changes it."""
        return self._classifier.alarm.false_alarms if self._classifier.alarm else None

    @property
    def thresholds(self) -> list[Threshold]:
        """The threshold for review of each site that has one, the latest last. `acclimate.threshold` sets them."""
        return self._as_given.thresholds

    @property
    def preprocessing(self) -> Preprocessing:
        """How a picture is resized, cropped and normalised before the network sees it."""
        return self._classifier.preprocessing

    @property
    def reading(self) -> Reading:
        """How it reads image files: the pixel range, the bands, the page and the margin that it stores."""
        return Reading(**self._classifier.pixels.model_dump(exclude={"sample_type"}))

    def _rules(self, reading: Any, skip_bad: bool, predict: Callable[[Any], Any] | None = None) -> ReadingRules:
        """How to read images for it: by the user's `reading`, and otherwise as it was trained."""
        return replace(self._classifier.description.rules(reading, skip_bad), predict=predict)

    @property
    def held_out_accuracy(self) -> float | None:
        """For a model from `train`, its accuracy on the held-out source images."""
        return (self._training or {}).get("held_out_accuracy")

    @property
    def has_profile(self) -> bool:
        """Whether it carries statistics of its training images. See `acclimate.profile`."""
        return self._profile is not None

    def __repr__(self) -> str:
        return f"Model({self._classifier.trunk.architecture.name}, {len(self.classes)} classes)"

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        """The logits for a batch that is already preprocessed."""
        return self._classifier.to(inputs.device).eval()(inputs)

    def predict(
        self,
        images: Any,
        *,
        top_k: int = 1,
        embeddings: bool = False,
        device: str = "auto",
        skip_bad: bool = False,
        quiet: bool = False,
        reading: Reading | None = None,
    ) -> Predictions:
        """Classify images. It uses no cache and writes nothing, so it suits a server.

        Args:
            images: One image (a path, a PIL image or an H x W x 3 array), a folder, a list file, an .npz, a list, an
                array, a Dataset, a generator, or a file or a data set of boxes.
            top_k: How many classes the result's tables give for each image.
            embeddings: Keep each image's features too.
            quiet: Show no progress and no notices.

        Raises:
            UsageError: An image cannot be read, and `skip_bad` is not set. All such images are named.
        """
        batches = self.stream(
            images, top_k=top_k, embeddings=embeddings, device=device, skip_bad=skip_bad, quiet=quiet, reading=reading
        )
        return Predictions._joined(batches)

    def stream(
        self,
        images: Any,
        *,
        top_k: int = 1,
        embeddings: bool = False,
        device: str = "auto",
        skip_bad: bool = False,
        quiet: bool = False,
        reading: Reading | None = None,
    ) -> Iterator[Predictions]:
        """`predict`, a batch at a time, for more images than there is memory for their results."""
        sources = streamed_sources(images, self._rules(reading, skip_bad))
        return self._batches(sources, images, top_k=top_k, embeddings=embeddings, device=device, quiet=quiet)

    def _batches(
        self,
        sources: Iterable[tuple[Source, str]],
        images: Any,
        *,
        top_k: int,
        embeddings: bool,
        device: str,
        quiet: bool,
    ) -> Iterator[Predictions]:
        """Predict the `sources` that `images` was opened as."""
        inputs = [*self._files, *files_of(images)]
        network = self._network(device)
        return predicted_batches(network, sources, inputs, top_k=top_k, embeddings=embeddings, quiet=quiet)

    def _network(self, device: str) -> TorchNetwork:
        if device not in self._networks:
            self._networks[device] = TorchNetwork(self._classifier, device)
        return self._networks[device]

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Write it to a folder that `load` opens. `force` overwrites a model that is there."""
        output = Output(path, MODEL_FILES, force)
        with output.working():
            write_model(self._classifier, output.staging, self._training, self._memory_with_answers())

    def unwrap(self) -> nn.Module:
        """A new module of the original class, with this model's weights."""
        return original_network(self._classifier)
