"""The namer: a frozen image-text model, which matches images to a sentence about each class."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._data.names import clean_name
from acclimate._data.preprocessing import of_whole_pictures
from acclimate._data.python_inputs import as_path
from acclimate._data.tables.class_files import read_pairs
from acclimate._data.tables.text import class_named
from acclimate._data.tensors import canvas, centre
from acclimate._engine.cache import CachedOutputs, EvictedError
from acclimate._engine.precision import fastest_precision, in_precision, pass_size_in, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._engine.sharding import shared_pass
from acclimate._errors import UsageError, first_line, listing
from acclimate._models.hub import ImageText, fetch_image_text
from acclimate._models.hub_files import stamp_of
from acclimate._models.trunk import Trunk
from acclimate._progress import progress, say

_TEXTS_AT_ONCE = 16
_DESCRIPTION_TITLES = ("description", "prompt", "text", "caption")
_FILLERS = frozenset({"class", "cls", "label", "category", "type", "group", "cluster", "grade", "level", "stage"})


class NamerUnavailableError(UsageError):
    """Some process could not load the namer."""


class Namer:
    """A SigLIP or CLIP model, for zero-shot classification. It is loaded only if the cache lacks an answer."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name = name
        self._runtime = runtime
        self._precision = fastest_precision(runtime)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def _loaded(self) -> ImageText:
        problem = None
        try:
            with self._runtime.seeded(0):
                found = fetch_image_text(self.name)
        except UsageError as error:
            problem = first_line(error)
        # All the processes must run the namer, or none.
        problems = [text for text in self._runtime.gather_objects(problem) if text]
        if problems:
            raise NamerUnavailableError(problems[0])
        return found

    @torch.no_grad()
    def logits(self, images: Images, texts: Sequence[str], uncropped: bool = False) -> Tensor:
        """How well each image matches each text, on the scale that the network learned."""
        purpose = f"images {uncropped} {self._precision} {self._runtime.half_precision}"
        of_images = self._cached(purpose, images.hashes, lambda rows: self._embed_images(images, rows, uncropped))
        keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
        of_texts = self._cached("texts", keys, lambda rows: self._embed_texts([texts[row] for row in rows]))
        return of_images @ of_texts.T

    def _cached(self, purpose: str, keys: Sequence[bytes], compute: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """An embedding for each key, from the cache. `compute` makes those that it lacks, given their places."""

        def open_cache() -> CachedOutputs:
            # It knows the network by its files, since the weights could only be hashed once they were loaded.
            return CachedOutputs(f"namer {stamp_of(self.name)} {purpose}")

        cache = open_cache()
        missing = set().union(*self._runtime.gather_objects(cache.missing(keys)))
        rows = [row for row, key in enumerate(keys) if key in missing]
        if rows:
            made = compute(rows)
            # The first use downloads the files, which changes the cache's name.
            cache = open_cache()
            cache.put([keys[row] for row in rows], made)
            cache.missing(keys)
        with suppress(EvictedError):
            return cache.get(keys)
        return compute(range(len(keys)))

    @cached_property
    def _vision(self) -> Trunk:
        vision = self._loaded.vision
        trunk = Trunk(vision.network, vision.architecture).placed(self._runtime.device)
        return in_precision(trunk, possible_precision(self._precision, can_quantise(trunk.network)))

    def _embed_images(self, images: Images, rows: Sequence[int], uncropped: bool) -> Tensor:
        runtime = self._runtime
        stated = self._loaded.vision.preprocessing
        preprocessing = of_whole_pictures(stated) if uncropped else stated

        def read(row: int) -> Tensor:
            return canvas(images, row, preprocessing, pictures_only=True)

        def features(_: Sequence[int], canvases: Tensor) -> Tensor:
            inputs = centre(canvases.to(runtime.device), preprocessing)
            with runtime.autocast(), Trunk.explaining_refusals(inputs):
                return self._vision(inputs).float().cpu()

        batch_size = pass_size_in(self._precision, runtime, read(0)[None])
        batches = shared_pass(images, rows, read, features, runtime, batch_size, "Running the namer")
        return functional.normalize(self._loaded.projection(torch.cat([found for _, found in batches])))

    def _embed_texts(self, texts: Sequence[str]) -> Tensor:
        whole = self._loaded.whole
        parts = []
        # SigLIP reads the last position, so every text is padded to the length that it was trained at.
        padding = {"padding": "max_length", "max_length": whole.config.text_config.max_position_embeddings}
        with progress("Reading class names", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                batch = list(texts[start : start + _TEXTS_AT_ONCE])
                tokens = self._loaded.tokenizer(batch, **padding, truncation=True, return_tensors="pt")
                parts.append(whole.get_text_features(**tokens).pooler_output)
                advance(len(batch))
        return whole.logit_scale.exp() * functional.normalize(torch.cat(parts))


def given_descriptions(describe: Any, classes: Sequence[str]) -> dict[str, str]:
    """Read `--describe`: a mapping, or a `label,description` table. It need not cover every class."""
    if describe is None or (isinstance(describe, Mapping) and not describe):
        return {}
    if isinstance(describe, Mapping):
        origin = "`describe`"
        pairs = list(describe.items())
    elif path := as_path(describe):
        origin = str(path)
        pairs = read_pairs(path, _DESCRIPTION_TITLES)
    else:
        raise UsageError("The descriptions must be a file, or a mapping from class names to text.")
    found: dict[str, str] = {}
    for label, description in pairs:
        name = class_named(label, classes)
        text = " ".join(clean_name(description or "").split())
        if text and found.setdefault(name, text) != text:
            raise UsageError(f"{name!r} has two descriptions. Keep one of them.")
    if unknown := found.keys() - set(classes):
        raise UsageError(
            f"The descriptions name classes that the model lacks: {listing(sorted(unknown))}. "
            f"The model's are: {listing(classes, 40)}."
        )
    if found:
        say(f"{origin} describes {len(found)} of the {len(classes)} classes: {listing(found, 40)}.")
    else:
        say(f"Warning: {origin} describes no class, so it changes nothing. Write a description beside each label.")
    return found


def prompts(classes: Sequence[str], descriptions: Mapping[str, str]) -> list[str | None] | None:
    """The sentence for each class, or None for one whose name is a code. It is None itself if most names are."""
    words = {name: _words(name) for name in classes}
    # In "defect_1" and "defect_2", the word tells nothing apart.
    shared = _FILLERS | set.intersection(*map(set, words.values()))
    is_plain = {name: bool(set(own) - shared) for name, own in words.items()}
    # But beside "no defect", a bare "defect" does.
    if sum(not plain for plain in is_plain.values()) == 1:
        is_plain = {name: bool(set(own) - _FILLERS) for name, own in words.items()}
    from_names = {name: f"a photo of a {_spaced(name)}." for name in classes if is_plain[name]}
    texts = [descriptions.get(name) or from_names.get(name) for name in classes]
    return texts if sum(text is not None for text in texts) > len(classes) / 2 else None


def _spaced(name: str) -> str:
    """A name as plain lower-case words, from such as "002.Laysan_Albatross", "n01440764-tench" and "AnnualCrop"."""
    name = re.sub(r"^[a-z]?\d+[._\- ]+(?=[^\W\d_]{3})", "", name)
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-]", " ", name).lower().split())


def _words(name: str) -> list[str]:
    """The parts of a name that may be words, and not codes."""
    runs = re.findall(r"[^\W\d_]+", _spaced(name))
    return [run for run in runs if not run.isascii() or run == "no" or (len(run) > 2 and re.search("[aeiouy]", run))]
