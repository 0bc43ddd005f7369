"""What reaches the seam for each image: computed once, then read from the cache."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial

import torch

from acclimate._data.images import Images
from acclimate._data.pixels.augment import DRAWS_PER_IMAGE, Augmentation, augment
from acclimate._data.pixels.cropping import warn_of_crop
from acclimate._data.pixels.preprocessing import Preprocessing, canvas, centre, note_if_unstated, stack
from acclimate._engine.cache import CachedOutputs, EvictedError, trim
from acclimate._engine.precision import Precision, in_precision, pass_size_in, possible_precision
from acclimate._engine.quantised import can_quantise
from acclimate._engine.runtime import Runtime
from acclimate._engine.shared_pass import shared_pass
from acclimate._models.seam import FreezeBoundary, Tune
from acclimate._models.trunk import Trunk
from acclimate._transfer import sent_to

_SHARD_BYTES = 32 * 2**20
_SHARD_SECONDS = 10
_RECENT_SETS = 6
# Feature vectors are always held in memory. Pixels and feature maps are held only up to this size.
_RESIDENT_BYTES = {"cpu": 2**28, "mps": 2**28, "cuda": 2**31}


class Activations:
    """One image set's rows at the seam, by index."""

    def __init__(self, count: int, read: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._count, self._read = count, read

    @classmethod
    def of(cls, rows: torch.Tensor) -> "Activations":
        def read(index: torch.Tensor) -> torch.Tensor:
            return rows.index_select(0, sent_to(index, rows.device))

        return cls(len(rows), read)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: torch.Tensor) -> torch.Tensor:
        return self._read(index)


def _identity(preprocessing: Preprocessing, fingerprint: str, precision: Precision, stage_name: str = "") -> str:
    seam = f"stage {stage_name}" if stage_name else "features "
    rounding = "" if precision == "fp32" else f" in {precision}"
    return f"{preprocessing.model_dump_json()} {seam} {fingerprint}{rounding}"


def _outputs(identity: str, is_ready: bool = False, view: str = "") -> CachedOutputs:
    return CachedOutputs(f"{identity} {is_ready} {view}")


def feature_cache(preprocessing: Preprocessing, fingerprint: str, precision: Precision) -> CachedOutputs:
    """Where an encoder of the trunk with this fingerprint leaves its features."""
    return _outputs(_identity(preprocessing, fingerprint, precision))


def cached_features(outputs: CachedOutputs, pictures: Images, runtime: Runtime) -> torch.Tensor | None:
    """None unless the cache has all of them."""
    features = None
    if not outputs.missing(pictures.hashes):
        with suppress(EvictedError):
            features = outputs.get(pictures.hashes)
    # All the processes must fill the cache, or none.
    return features if all(runtime.gather_objects(features is not None)) else None


class Encoder:
    """A trunk with its seam set: it turns images into activations, and activations into features."""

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
        self.preprocessing, self.runtime, self._pictures_only = preprocessing, runtime, pictures_only
        first = self._canvas(sample, 0)[None]
        note_if_unstated(preprocessing, first)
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
            self.identity = _identity(preprocessing, fingerprint, self._precision, self.seam.stage_name)

    @cached_property
    def _frozen_part(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Converting takes a second or two, which a warm cache saves."""
        return self.seam.before if self._precision == "fp32" else in_precision(self.seam.trunk, self._precision)

    def _canvas(self, images: Images, index: int) -> torch.Tensor:
        return canvas(images, index, self.preprocessing, self._pictures_only)

    def activations(self, images: Images, view: int = 0, augmentation: Augmentation = "jitter") -> Activations:
        """View 0 is the centre crop. Later views are augmented, each image by its own hash."""
        key = (images.fingerprint, view, augmentation)
        self._recent[key] = (
            self._recent.pop(key) if key in self._recent else self._activations(images, view, augmentation)
        )
        if len(self._recent) > _RECENT_SETS:
            del self._recent[next(iter(self._recent))]
        return self._recent[key]

    def _activations(self, images: Images, view: int, augmentation: Augmentation) -> Activations:
        def computed(rows: list[int]) -> torch.Tensor:
            return self._compute(images, rows, stack([self._canvas(images, row) for row in rows]), view, augmentation)

        is_ready = self._canvas(images, 0).is_floating_point()
        if not (is_ready or self._pictures_only):
            warn_of_crop(images.scale, self.preprocessing)
        if is_ready and (self.seam.position == "pixels" or not list(self.seam.trunk.parameters())):
            # The cache would only hold a copy of what is in memory already.
            return self._resident_if_small(Activations(len(images), lambda index: computed(index.tolist())))
        outputs = _outputs(self.identity, is_ready, f"{view} {augmentation}" if view else "")
        has_grown = self._fill(outputs, images, view, augmentation)

        def read(index: torch.Tensor) -> torch.Tensor:
            try:
                return outputs.get([images.hashes[row] for row in index.tolist()])
            except EvictedError:
                rows = torch.cat([computed(part.tolist()) for part in index.split(self.pass_size)])
                outputs.put([images.hashes[row] for row in index.tolist()], rows)
                return rows

        stored = Activations(len(images), read)
        result = self._resident_if_small(stored)
        if result is not stored:
            outputs.shards.clear()
        if has_grown:
            trim()
        return result

    def _resident_if_small(self, stored: Activations) -> Activations:
        first = stored[torch.arange(1)]
        if first.ndim > 2 and first.nbytes * len(stored) > _RESIDENT_BYTES[self.runtime.device.type]:
            return stored
        rows = torch.empty((len(stored), *first.shape[1:]), dtype=first.dtype)
        for index in torch.arange(len(stored)).split(max(1, _SHARD_BYTES // first.nbytes)):
            rows[index] = stored[index]
        fits_device = rows.nbytes <= _RESIDENT_BYTES[self.runtime.device.type]
        return Activations.of(rows.to(self.runtime.device) if fits_device else rows)

    def _fill(self, outputs: CachedOutputs, images: Images, view: int, augmentation: Augmentation) -> bool:
        """Compute what is missing, if any. Shards end on a batch's edge, so a resumed fill forms the same batches."""
        runtime = self.runtime
        missing = set().union(*runtime.gather_objects(outputs.missing(images.hashes)))
        if not missing:
            return False
        todo = list({key: index for index, key in enumerate(images.hashes) if key in missing}.values())
        held: list[tuple[Sequence[int], torch.Tensor]] = []
        last_write = time.monotonic()

        def compute(batch: Sequence[int], canvases: torch.Tensor) -> torch.Tensor:
            return self._compute(images, batch, canvases, view, augmentation)

        def write() -> None:
            nonlocal held, last_write
            done, held, last_write = held, [], time.monotonic()
            # One writer a machine, so that the cache folder may be shared or local.
            if done and runtime.local_rank == 0:
                outputs.put(
                    [images.hashes[i] for batch, _ in done for i in batch], torch.cat([rows for _, rows in done])
                )

        try:
            read = partial(self._canvas, images)
            title = "Decoding the images" if self.seam.position == "pixels" else self._title
            for part in shared_pass(images, todo, read, compute, runtime, self.pass_size, title):
                held.append(part)
                is_full = sum(rows.nbytes for _, rows in held) > _SHARD_BYTES
                if is_full or time.monotonic() - last_write > _SHARD_SECONDS:
                    write()
        finally:
            write()
        runtime.barrier()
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
        """Run the trunk's tuned part. `through` stands in for the seam once it is compiled or distributed."""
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
        # Only a training step has fewer bits. Thresholds and predictions come from fp32, in which a model is served.
        with self.runtime.autocast() if torch.is_grad_enabled() else nullcontext():
            return (self.seam if through is None else through)(activations).float()
