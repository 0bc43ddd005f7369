"""A backbone's weights in a file of their own, which the models of a run share through hard links.

Each model folder stays whole, and can be copied alone. The file is named by its content, so copying another model over
a folder never writes into a file that other folders share.
"""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from torch import Tensor, nn

from acclimate._files import write_bytes
from acclimate._models.architectures import Architecture
from acclimate._models.folder_format import BACKBONE_FILES, MODEL_FILE, checksum
from acclimate._models.tensor_files import weights_as_bytes
from acclimate._models.trunk import Trunk
from acclimate._models.weights import under_hub_names
from acclimate._publishing import second_name
from acclimate._records import Stored


def stored_weights(trunk: Trunk) -> dict[str, Tensor]:
    """A trunk's weights, under names that later versions of its library still read."""
    if trunk.architecture.library == "transformers":
        return under_hub_names(trunk.network)
    return trunk.network.state_dict()


def backbone_file(trunk: Trunk) -> bytes:
    """The content of a trunk's file."""
    return trunk.file() if isinstance(trunk, UnloadedTrunk) else weights_as_bytes(stored_weights(trunk))


class TrunkFacts(Stored):
    """A trunk's architecture, hashes and size, which can be cached so that it need not be loaded."""

    architecture: Architecture
    fingerprint: str
    identity: str
    nbytes: int

    @classmethod
    def of(cls, trunk: Trunk) -> "TrunkFacts":
        return cls(
            architecture=trunk.architecture,
            fingerprint=trunk.fingerprint(),
            identity=trunk.identity(),
            nbytes=trunk.nbytes,
        )


class UnloadedTrunk(Trunk):
    """Stands for a backbone that can be given a head and saved from its `file`, but must be `loaded` to run.

    Loading the teacher takes longer than all the rest of a run whose features are cached.
    """

    def __init__(self, facts: TrunkFacts, file: Callable[[], bytes], load: Callable[[], nn.Module]) -> None:
        nn.Module.__init__(self)
        self.architecture = facts.architecture
        self.file = file
        self._facts = facts
        self._load = load

    def loaded(self) -> Trunk:
        return Trunk(self._load(), self.architecture)

    @property
    def nbytes(self) -> int:
        return self._facts.nbytes

    def identity(self) -> str:
        return self._facts.identity

    def fingerprint(self, without: Collection[nn.Module] | None = None) -> str:
        return self._facts.fingerprint


class SharedBackbones:
    """Writes each backbone once, unless a model of the `earlier_runs` has it already."""

    def __init__(self, earlier_runs: Iterable[Path] = ()) -> None:
        self._earlier_runs = list(earlier_runs)
        self._placed: dict[str, tuple[Path, str]] = {}

    def place(self, trunk: Trunk, folder: Path) -> tuple[str, str]:
        """Put the trunk's file in a model's folder. Returns the file's name and its checksum."""
        name = BACKBONE_FILES.replace("*", trunk.fingerprint()[:16])
        file = folder / name
        found = self._placed.get(name) or self._in_earlier_runs(name)
        if found:
            twin, digest = found
            if twin != file:
                second_name(twin, file)
        else:
            content = backbone_file(trunk)
            write_bytes(file, content)
            digest = checksum(content)
        self._placed[name] = file, digest
        return name, digest

    def _in_earlier_runs(self, name: str) -> tuple[Path, str] | None:
        """Find that file and its checksum. A damaged one is passed over, so that the damage does not spread."""
        for file in (file for run in self._earlier_runs for file in run.glob(f"*/{name}")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stated = json.loads(file.with_name(MODEL_FILE).read_bytes())["checksums"][name]
                if checksum(file.read_bytes()) == stated:
                    return file, stated
        return None
