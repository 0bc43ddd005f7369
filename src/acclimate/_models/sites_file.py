"""`sites.safetensors`: each site's sample, labels and appearance."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acclimate._data.labels.labelled import known_classes
from acclimate._models.appearance import Appearance
from acclimate._models.profile_file import APPEARANCE, profile_from, profile_parts
from acclimate._models.sample import Sample
from acclimate._models.sites import Site, SiteCheck, Status
from acclimate._models.tensor_files import as_bytes, prefixed, under

_HASH_BYTES = 32


def sites_as_bytes(sites: Sequence[Site]) -> bytes:
    """The file's content: for each site a JSON record, and tensors whose names begin with its number."""
    tensors: dict[str, Tensor] = {}
    records = []
    for number, site in enumerate(sites):
        own, record = _site_parts(site)
        tensors |= prefixed(f"{number}.", own)
        records.append(record)
    return as_bytes(tensors, json.dumps(records))


def _site_parts(site: Site) -> tuple[dict[str, Tensor], dict[str, Any]]:
    sample = site.sample
    label_numbers = {name: place for place, name in enumerate(sorted(set(site.labels.values())))}
    tensors = {
        "hashes": _packed(sample.hashes),
        "classes": sample.classes,
        "targets": sample.targets,
        "weights": sample.weights,
        "unadapted": _packed([key for key in sample.hashes if key in site.unadapted]),
        "labelled": _packed(list(site.labels)),
        "bulk": _packed([key for key in site.labels if key in site.bulk]),
        "labels": torch.tensor([label_numbers[label] for label in site.labels.values()], dtype=torch.int32),
    }
    tensors |= {f"features{place}": values for place, values in enumerate(sample.features.values())}
    tensors |= {f"opinion{place}": logits for place, logits in enumerate(sample.opinions.values())}
    if sample.group_keys.any():
        tensors["groups"] = torch.from_numpy(sample.group_keys)
    # The source's appearance and profiles have a file of their own.
    if site.appearance and not site.is_source:
        tensors[APPEARANCE] = torch.from_numpy(site.appearance.measures)
        tensors["measured"] = _packed(site.appearance.hashes)
    profiles = []
    for place, profile in enumerate(() if site.is_source else site.profiles):
        facts, arrays = profile_parts(profile)
        profiles.append(facts)
        tensors |= prefixed(f"profile{place}.", arrays)
    record = {
        "key": site.key,
        "name": site.name,
        "accuracy": site.accuracy,
        "measured": site.measured.as_json() if site.measured else None,
        "status": site.status,
        "spaces": list(sample.features),
        "opinions": list(sample.opinions),
        "names": list(label_numbers),
        "profiles": profiles,
        "precisions": dict(site.precisions),
    }
    return tensors, record


def sites_from(
    tensors: Mapping[str, Tensor], records: Sequence[Mapping[str, Any]], classes: Sequence[str]
) -> tuple[Site, ...]:
    """The sites in the file's tensors and records."""
    count = len(known_classes(classes))
    return tuple(_site_from(under(f"{number}.", tensors), record, count) for number, record in enumerate(records))


def _site_from(tensors: Mapping[str, Tensor], record: Mapping[str, Any], classes: int) -> Site:
    sample = Sample(
        hashes=_unpacked(tensors["hashes"]),
        classes=tensors["classes"],
        features={space: tensors[f"features{place}"] for place, space in enumerate(record["spaces"])},
        targets=tensors["targets"],
        weights=tensors["weights"],
        opinions={name: tensors[f"opinion{place}"] for place, name in enumerate(record["opinions"])},
    )
    if "groups" in tensors:
        sample = sample.with_group_keys(tensors["groups"].tolist())
    profiles = tuple(
        profile_from(facts, under(f"profile{place}.", tensors), classes)
        for place, facts in enumerate(record["profiles"])
    )
    labels = [record["names"][number] for number in tensors["labels"].tolist()]
    appearance = Appearance()
    if APPEARANCE in tensors:
        appearance = Appearance(tensors[APPEARANCE].numpy(), _unpacked(tensors["measured"]))
    return Site(
        key=record["key"],
        name=record["name"],
        status=Status(record["status"]),
        profiles=profiles,
        sample=sample,
        labels=dict(zip(_unpacked(tensors["labelled"]), labels, strict=True)),
        accuracy=record["accuracy"],
        measured=SiteCheck(**record["measured"]) if record["measured"] else None,
        unadapted=frozenset(_unpacked(tensors["unadapted"])),
        bulk=frozenset(_unpacked(tensors["bulk"])),
        appearance=appearance,
        precisions=record.get("precisions", {}),
    )


def _packed(hashes: Sequence[bytes]) -> Tensor:
    return torch.tensor(np.frombuffer(b"".join(hashes), dtype=np.uint8).reshape(-1, _HASH_BYTES))


def _unpacked(rows: Tensor) -> list[bytes]:
    return [row.tobytes() for row in rows.numpy()]
