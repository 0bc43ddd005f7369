"""The images that a student is never taught, so that the check and the estimates are of the model itself."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import Gathered, index_of
from acclimate._analysis.check_sample import held_out_sample
from acclimate._data.images import Images


@dataclass(frozen=True)
class HoldOut:
    """`is_held` is for the pool's rows. `checked` has the hashes of those of today's images that the check may use."""

    is_held: Tensor
    checked: frozenset[bytes]

    @classmethod
    def of(cls, gathered: Gathered, searched: Images) -> "HoldOut":
        """A random sample of today's images, and of all the site's. A near-copy of one is held out with it."""
        evidence, index = gathered.evidence, index_of(gathered, searched)
        todays = held_out_sample(searched.hash_array)
        rows = index["rows"][[*todays, *held_out_sample(index["hashes"])]]
        labelled = {*evidence.label_rows.tolist(), *evidence.unknown_rows.tolist()}
        # Where many frames are of one scene, the sample may touch every scene.
        scenes = [row for row in dict.fromkeys(rows.tolist()) if row not in labelled][: math.ceil(len(evidence) / 3)]
        is_held = torch.zeros(len(evidence), dtype=torch.bool)
        is_held[scenes] = True

        earlier = gathered.context.site.sample
        was_taught = {earlier.hashes[row] for row in np.flatnonzero(earlier.weights > 0)}
        checked = {searched.hashes[place] for place in todays if is_held[index["rows"][place]]}
        return cls(is_held, frozenset(checked - was_taught))
