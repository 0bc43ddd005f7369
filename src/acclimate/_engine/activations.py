"""Running the frozen part of a backbone once for each image, and reading its output from the cache afterwards.

An image's *activations* are what reaches the freeze boundary: a feature vector if the whole backbone is frozen, a
feature map if its last stage is tuned, and otherwise the decoded pixels.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial

import torch

from acclimate._data.augment import DRAWS_PER_IMAGE, Augmentation, augment
from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing, note_if_unstated, warn_of_crop
from acclimate._data.tensors import canvas, centre, stack
from acclimate._engine.cache import CachedOutputs, EvictedError, trim
from acclimate._engine.precision import Precision, in_precision, pass_size_in, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._engine.sharding import shared_pass
from acclimate._models.architectures import Architecture
from acclimate._models.backbone_files import TrunkFacts
from acclimate._models.freeze_boundary import FreezeBoundary, Tune
from acclimate._models.trunk import Trunk
from acclimate._transfer import sent_to

_SHARD_BYTES = 32 * 2**20
_SHARD_SECONDS = 10
_RECENT_SETS = 6
# Feature vectors are always held in memory. Pixels and feature maps are held only up to this size.
_RESIDENT_BYTES = {"cpu": 2**28, "mps": 2**28, "cuda": 2**31}


class Activations:
    """One image set's activations, by index. They may be in memory, or be read from the cache on demand."""

    def __init__(self, count: int, read: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._count = count
        self._read = read

    @classmethod
    def of(cls, rows: torch.Tensor) -> "Activations":
        """Activations that are in memory already."""

        def read(index: torch.Tensor) -> torch.Tensor:
            return rows.index_select(0, sent_to(index, rows.device))

        return cls(len(rows), read)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: torch.Tensor) -> torch.Tensor:
        return self._read(index)


def _identity(preprocessing: Preprocessing, fingerprint: str, precision: Precision, boundary: str) -> str:
    """All that a frozen part's output depends on, apart from the image. Stored caches are found by this text."""
    rounding = "" if precision == "fp32" else f" in {precision}"
    return f"{preprocessing.model_dump_json()} {boundary} {fingerprint}{rounding}"


def _cached_outputs(identity: str, is_preprocessed: bool = False, view: str = "") -> CachedOutputs:
    return CachedOutputs(f"{identity} {is_preprocessed} {view}")


def _feature_boundary(architecture: Architecture) -> str:
    return "patches" if architecture.has_patches else "features "


def feature_cache(preprocessing: Preprocessing, trunk: TrunkFacts, precision: Precision) -> CachedOutputs:
    """The part of the cache in which an `Encoder` of this backbone leaves its features."""
    return _cached_outputs(
        _identity(preprocessing, trunk.fingerprint, precision, _feature_boundary(trunk.architecture))
    )


def cached_features(outputs: CachedOutputs, pictures: Images, runtime: Runtime) -> torch.Tensor | None:
    """The pictures' features, read without loading the network. None unless the cache has all of them."""
    features = None
    if not outputs.missing(pictures.hashes):
        with suppress(EvictedError):
            features = outputs.get(pictures.hashes)
    # All the processes must fill the cache, or none.
    return features if all(runtime.gather_objects(features is not None)) else None


class Encoder:
    """A backbone with its freeze boundary set: it turns images into activations, and activations into features.

    Attributes:
        width: The length of a feature vector.
        seam: The backbone, cut at the freeze boundary.
        pass_size: How many images run at once without gradients.
        identity: All that the activations depend on, apart from the image.
    """

    def __init__(
        self,
        trunk: Trunk,
        preprocessing: Preprocessing,
        tune: Tune,
        runtime: Runtime,
        sample: Images,
        pictures_only: bool = False,
        precision: Precision = "fp32",
        network: str = "the model",
    ) -> None:
        self._title = f"Running {network}"
        self.preprocessing = preprocessing
        self.runtime = runtime
        self._pictures_only = pictures_only
        first = self._canvas(sample, 0)[None]
        note_if_unstated(preprocessing, not first.is_floating_point())
        example = centre(first, preprocessing).to(runtime.device)
        probe, response = trunk.prepare(example)
        self._recent: dict[tuple[str, int, str], Activations] = {}
        self.width: int = response.shape[1]
        self.seam = FreezeBoundary(trunk, tune, probe)
        self._precision = possible_precision(precision, can_quantise(trunk.network))
        self.pass_size = pass_size_in(self._precision, runtime, example)
        assert self._precision == "fp32" or tune == "head", "only a wholly frozen trunk runs in fewer bits"
        self.identity = f"{preprocessing.model_dump_json()} pixels"
        if self.seam.position != "pixels":
            fingerprint = trunk.fingerprint(self.seam.tuned)
            if trunk.architecture.library == "custom":
                # Weights do not tell apart two modules whose code differs.
                fingerprint += hashlib.sha256(response.cpu().numpy().tobytes()).hexdigest()
            stage = self.seam.stage_name
            boundary = f"stage {stage}" if stage else _feature_boundary(trunk.architecture)
            self.identity = _identity(preprocessing, fingerprint, self._precision, boundary)
        # The patches cost next to nothing in the same pass, so they are cached for a later search in any case.
        self._caches_patches = self.seam.position == "features" and trunk.architecture.has_patches

    @cached_property
    def _frozen_part(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """The layers before the boundary. Converting their precision takes a second or two, so it waits for a use."""
        if self._caches_patches:
            return in_precision(self.seam.trunk.with_patches(), self._precision)
        return self.seam.before if self._precision == "fp32" else in_precision(self.seam.trunk, self._precision)

    def _canvas(self, images: Images, index: int) -> torch.Tensor:
        return canvas(images, index, self.preprocessing, self._pictures_only)

    def activations(self, images: Images, view: int = 0, augmentation: Augmentation = "jitter") -> Activations:
        """The images' activations, computed where the cache lacks them.

        View 0 is the centre crop. Later views are augmented, with each image's own hash as the seed.
        """
        key = (images.fingerprint, view, augmentation)
        found = self._recent.pop(key, None)
        if found is None:
            found = self._activations(images, view, augmentation)
        # The latest goes last, so the first is the least recently used.
        self._recent[key] = found
        if len(self._recent) > _RECENT_SETS:
            del self._recent[next(iter(self._recent))]
        return found

    def _activations(self, images: Images, view: int, augmentation: Augmentation) -> Activations:
        def computed(rows: list[int]) -> torch.Tensor:
            canvases = stack([self._canvas(images, row) for row in rows])
            return self._compute(images, rows, canvases, view, augmentation)

        is_preprocessed = self._canvas(images, 0).is_floating_point()
        if not (is_preprocessed or self._pictures_only):
            warn_of_crop(images.scale, self.preprocessing)
        if is_preprocessed and (self.seam.position == "pixels" or not list(self.seam.trunk.parameters())):
            # The cache would only hold a copy of what is in memory already.
            return self._resident_if_small(Activations(len(images), lambda index: computed(index.tolist())))
        view_name = f"{view} {augmentation}" if view else ""
        outputs = _cached_outputs(self.identity, is_preprocessed, view_name)
        has_grown = self._fill(outputs, images, view, augmentation)

        def read(index: torch.Tensor) -> torch.Tensor:
            try:
                rows = outputs.get([images.hashes[row] for row in index.tolist()])
            except EvictedError:
                rows = torch.cat([computed(part.tolist()) for part in index.split(self.pass_size)])
                outputs.put([images.hashes[row] for row in index.tolist()], rows)
            return rows[:, : self.width] if self._caches_patches else rows

        stored = Activations(len(images), read)
        result = self._resident_if_small(stored)
        if result is not stored:
            # All the rows are in memory now, so their shards may be evicted.
            outputs.shards.clear()
        if has_grown:
            trim()
        return result

    def _resident_if_small(self, stored: Activations) -> Activations:
        """Read all the rows into memory, and onto the device if they fit, unless they are large pixels or maps."""
        first = stored[torch.arange(1)]
        if first.ndim > 2 and first.nbytes * len(stored) > _RESIDENT_BYTES[self.runtime.device.type]:
            return stored
        rows = torch.empty((len(stored), *first.shape[1:]), dtype=first.dtype)
        for index in torch.arange(len(stored)).split(max(1, _SHARD_BYTES // first.nbytes)):
            rows[index] = stored[index]
        fits_device = rows.nbytes <= _RESIDENT_BYTES[self.runtime.device.type]
        return Activations.of(rows.to(self.runtime.device) if fits_device else rows)

    def _fill(self, outputs: CachedOutputs, images: Images, view: int, augmentation: Augmentation) -> bool:
        """Compute and store what the cache lacks, and return whether there was any.

        Shards end on a batch's edge, so a resumed fill forms the same batches.
        """
        runtime = self.runtime
        missing = set().union(*runtime.gather_objects(outputs.missing(images.hashes)))
        if not missing:
            return False
        # Copies of an image share a hash, and are computed once.
        row_of_hash = {key: row for row, key in enumerate(images.hashes) if key in missing}
        todo = list(row_of_hash.values())
        pending: list[tuple[Sequence[int], torch.Tensor]] = []
        last_write = time.monotonic()

        def compute(batch: Sequence[int], canvases: torch.Tensor) -> torch.Tensor:
            return self._compute(images, batch, canvases, view, augmentation)

        def write_shard() -> None:
            nonlocal pending, last_write
            done = pending
            pending = []
            last_write = time.monotonic()
            # One writer a machine, so that the cache folder may be shared or local.
            if done and runtime.local_rank == 0:
                keys = [images.hashes[row] for batch, _ in done for row in batch]
                outputs.put(keys, torch.cat([rows for _, rows in done]))

        read = partial(self._canvas, images)
        title = "Decoding the images" if self.seam.position == "pixels" else self._title
        try:
            for part in shared_pass(images, todo, read, compute, runtime, self.pass_size, title):
                pending.append(part)
                is_full = sum(rows.nbytes for _, rows in pending) > _SHARD_BYTES
                if is_full or time.monotonic() - last_write > _SHARD_SECONDS:
                    write_shard()
        finally:
            write_shard()
        runtime.barrier()
        # This takes in the shards that another process wrote.
        outputs.missing(images.hashes)
        return True

    @torch.no_grad()
    def _compute(
        self, images: Images, batch: Sequence[int], canvases: torch.Tensor, view: int, augmentation: Augmentation
    ) -> torch.Tensor:
        if self.seam.position == "pixels":
            return canvases
        canvases = canvases.to(self.runtime.device)
        if view:
            seeds = (int.from_bytes(images.hashes[index][:7]) + view for index in batch)
            draws = [torch.rand(DRAWS_PER_IMAGE, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
            inputs = augment(canvases, self.preprocessing, augmentation, torch.stack(draws))
        else:
            inputs = centre(canvases, self.preprocessing)
        return self._frozen_part(inputs).float().cpu()

    def features(
        self,
        activations: torch.Tensor,
        augmentation: Augmentation = "none",
        draws: torch.Tensor | None = None,
        through: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """Run the backbone's tuned part on a batch of activations.

        Args:
            draws: The random numbers by which pixels are augmented. Without them, the centre crop is taken.
            through: Stands in for the tuned part once that is compiled or distributed.
        """
        activations = sent_to(activations, self.runtime.device)
        if self.seam.position == "features":
            return activations
        if self.seam.position == "pixels":
            if draws is None:
                activations = centre(activations, self.preprocessing)
            else:
                activations = augment(activations, self.preprocessing, augmentation, draws)
        elif activations.ndim == 4 and self.seam.trunk.architecture.library != "custom":
            activations = activations.contiguous(memory_format=torch.channels_last)
        tuned_part = self.seam if through is None else through
        # Only a training step has fewer bits. Thresholds and predictions come from fp32, in which a model is served.
        with self.runtime.autocast() if torch.is_grad_enabled() else nullcontext():
            return tuned_part(activations).float()
