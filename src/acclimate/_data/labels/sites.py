"""Telling the folders of sites from those of classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from acclimate._data.labels.splits import SPLIT_FOLDERS
from acclimate._data.tables.text import clean_name
from acclimate._data.wording import spoken
from acclimate._errors import listing
from acclimate._progress import say

# A word with a short code, a name that only a place has, a date, or a folder of a camera's card.
_SITE_NAME = re.compile(
    r"(?i:batch|cam|camera|cent(?:er|re)|day|device|domain|factory|lab|line|location|lot|patient|plant|run|scanner"
    r"|session|site|station|subject|week)(?:[ _-]?\d+|[ _-]\w{1,2}|[A-Z])"
    r"|(?i:(?:clinic|hospital|site)[ _-].+|.+[ _-](?:clinic|hospital))"
    r"|(?:19|20)\d\d[-_.]?[01]\d(?:[-_.]?[0-3]\d)?|[1-9]\d\d[A-Z_]{5}"
)
NOT_CLASSES = {*SPLIT_FOLDERS, "images", "imgs", "masks", "labels"}


def are_sites(names: Iterable[str]) -> bool:
    """Whether all these names are those of places, cameras or dates."""
    return all(map(_SITE_NAME.fullmatch, names))


def folder_classes(root: Path, files: Sequence[Path], known: Collection[str]) -> list[str]:
    """Each file's class: its folder in `root`, unless those folders are sites that hold the classes."""
    folders = {file.parent for file in files}
    parts = {folder: [clean_name(part) for part in folder.parts[len(root.parts) :]] for folder in folders}
    trails = [parts[file.parent] for file in files]
    outer = [trail[0] for trail in trails]
    inner = [next((part for part in reversed(trail) if part in known), trail[-1]) for trail in trails]
    if not set(outer).isdisjoint(known):
        return outer
    shared = _shared_names(outer, inner)
    folder_names = {part for trail in parts.values() for part in trail}
    has_splits = any(name.lower() in SPLIT_FOLDERS and name not in known for name in folder_names)
    inner_are_known = not set(inner).isdisjoint(known)
    outer_are_sites = bool(shared) and are_sites(set(outer))
    is_clear = inner_are_known if known else outer_are_sites
    these = f"folders of {spoken(root)} ({listing(dict.fromkeys(outer), 5)})"
    if is_clear and not has_splits:
        say(f"The {these} are not classes, so the folders inside them are taken as the classes.")
        return inner
    if shared:
        say(
            f"Warning: the {these} are taken as the classes, but they may be sites, since the same "
            f"folders are inside them: {listing(shared, 5)}. If those are the classes, give one site's folder, or a "
            "`path,label` table of all the sites."
        )
    return outer


def _shared_names(outer: Sequence[str], inner: Sequence[str]) -> list[str]:
    """The inner folders that several outer ones hold, if those have most of the images and could be classes."""
    holders = defaultdict(set)
    for site, name in zip(outer, inner, strict=True):
        if name.lower() not in NOT_CLASSES:
            holders[name].add(site)
    shared = {name for name, sites in holders.items() if len(sites) > 1}
    hold_most = 2 * sum(name in shared for name in inner) > len(inner)
    return sorted(shared) if len(shared) > 1 and hold_most and not are_sites(shared) else []
