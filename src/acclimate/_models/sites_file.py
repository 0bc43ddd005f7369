"""`sites.safetensors`: each site's sample and labels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acclimate._models.profile_file import profile_from, profile_parts
from acclimate._models.sample import Sample
from acclimate._models.sites import Site, Status
from acclimate._models.tensor_files import as_bytes, from_bytes, under

SITES_FILE = "sites.safetensors"
_PLAIN = ("key", "name", "accuracy", "measured")
_HASH_BYTES = 32


def sites_as_bytes(sites: Sequence[Site]) -> bytes:
    """The source's profiles have a file of their own."""
    tensors: dict[str, Tensor] = {}
    records: list[dict[str, Any]] = []
    for number, site in enumerate(sites):
        names = {name: place for place, name in enumerate(sorted(set(site.labels.values())))}
        own = {
            "hashes": _packed(site.sample.hashes),
            "classes": site.sample.classes,
            "targets": site.sample.targets,
            "weights": site.sample.weights,
            "unadapted": _packed([key for key in site.sample.hashes if key in site.unadapted]),
            "labelled": _packed(list(site.labels)),
            "bulk": _packed([key for key in site.labels if key in site.bulk]),
            "labels": torch.tensor([names[label] for label in site.labels.values()], dtype=torch.int32),
        }
        own |= {f"features{place}": values for place, values in enumerate(site.sample.features.values())}
        own |= {f"opinion{place}": logits for place, logits in enumerate(site.sample.opinions.values())}
        profiles = [] if site.is_source else list(map(profile_parts, site.profiles))
        for place, (_, arrays) in enumerate(profiles):
            own |= {f"profile{place}.{name}": values for name, values in arrays.items()}
        tensors |= {f"{number}.{name}": values for name, values in own.items()}
        record = {
            "spaces": list(site.sample.features),
            "opinions": list(site.sample.opinions),
            "names": list(names),
            "profiles": [each[0] for each in profiles],
        }
        records.append({name: getattr(site, name) for name in (*_PLAIN, "status")} | record)
    return as_bytes(tensors, json.dumps(records))


def sites_from(content: bytes, classes: int) -> list[Site]:
    tensors, records = from_bytes(content)
    sites = []
    for number, record in enumerate(records):
        own = under(f"{number}.", tensors)
        names = [record["names"][label] for label in own["labels"].tolist()]
        profiles = tuple(
            profile_from(facts, under(f"profile{place}.", own), classes)
            for place, facts in enumerate(record["profiles"])
        )
        sites.append(
            Site(
                **{name: record[name] for name in _PLAIN},
                status=Status(record["status"]),
                profiles=profiles,
                sample=_sample_from(own, record),
                labels=dict(zip(_unpacked(own["labelled"]), names, strict=True)),
                unadapted=frozenset(_unpacked(own["unadapted"])),
                bulk=frozenset(_unpacked(own["bulk"]) if "bulk" in own else ()),
            )
        )
    return sites


def _sample_from(own: Mapping[str, Tensor], record: Mapping[str, Any]) -> Sample:
    features = {space: own[f"features{place}"] for place, space in enumerate(record["spaces"])}
    sample = Sample.of(_unpacked(own["hashes"]), own["classes"], features)
    if "targets" in own:
        opinions = {name: own[f"opinion{place}"] for place, name in enumerate(record["opinions"])}
        return replace(sample, targets=own["targets"], weights=own["weights"], opinions=opinions)
    # Format 1 stored no targets. Where the model was adapted to a site, its classes there stand for them.
    if record["status"] == Status.SEEN:
        return sample
    return replace(sample, targets=sample.classes, weights=torch.ones(len(sample)))


def _packed(hashes: Sequence[bytes]) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(hashes), dtype=np.uint8).reshape(-1, _HASH_BYTES))


def _unpacked(rows: Tensor) -> list[bytes]:
    return [row.tobytes() for row in rows.numpy()]
