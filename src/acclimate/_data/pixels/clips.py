"""Video as images: putting frames in the place of the rows that name a clip, or a moment of one."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from tempfile import gettempdir
from typing import NamedTuple

from PIL import Image

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.formats.video import Clip
from acclimate._data.limits import MAX_FRAMES
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import Chunk, FileSource, MixedSource, Source, origin_of, unreadable
from acclimate._data.pixels.spilled import PictureStore, SpilledRow, SpilledSource
from acclimate._data.places import Place
from acclimate._data.reading import DEFAULT_FPS
from acclimate._data.wording import counted
from acclimate._errors import UsageError
from acclimate._groups import ALONE
from acclimate._progress import progress, say

_STREAMED_FRAMES = 32
_FEWER_FRAMES = "Lower --fps, or give fewer videos at a time. `predict` takes any length."


class Moment(NamedTuple):
    """A frame of a clip: its place, with the time in seconds, and its picture or why it has none."""

    place: Place
    picture: Image.Image | str
    group: int = ALONE


def moments(clip: Clip, places: Sequence[Place], square_pixels: bool = True) -> Iterator[tuple[int, Moment]]:
    """The frames at some places in one clip, in the order of time, each with its index among the places.

    A frame keeps the time that it was asked for by, so that a table's rows can be joined to their answers.

    Raises:
        UnreadableImageError: The clip is at fault.
    """
    clip.check()
    timed = []
    for index, place in enumerate(places):
        if place.seconds is not None:
            timed.append((place.seconds, index))
        elif place.number is None:
            raise UnreadableImageError("a box in a video needs its frame, in a column `seconds` or `frame`")
        elif place.number < len(clip.times):
            timed.append((clip.times[place.number], index))
        else:
            yield index, Moment(place, f"the video has only {counted(len(clip.times), 'frame')}, numbered from 0")
    timed.sort()
    for (seconds, index), found in zip(timed, clip.at([seconds for seconds, _ in timed]), strict=True):
        place = Place(places[index].file, seconds=seconds)
        if found is None:
            yield index, Moment(place, "the video ends before that time")
        else:
            yield index, Moment(place, clip.picture(found, square_pixels), clip.group_key(found.seconds))


def with_frames(source: Source) -> tuple[Source, Sequence[int]]:
    """The source with its videos decoded, and for each of its rows, the row of `source` that it stands for.

    A whole clip becomes a row for each frame. One that cannot be read keeps its rows, for the check to name.
    """
    videos = _videos_in(source)
    if not videos:
        return source, range(len(source.names))
    scale = source.scale
    expected = _checked_count(videos.values(), scale)
    _refuse_bad_clips(videos.values(), scale, has_others=len(videos) < len(source.names))
    store = PictureStore()
    by_file = defaultdict(list)
    for row, place in videos.items():
        by_file[place.file].append(row)

    found: dict[int, list[SpilledRow]] = defaultdict(list)
    count = 0
    with progress("Decoding video", expected) as advance:
        for file, rows in by_file.items():
            try:
                for index, moment in _frames_of([videos[row] for row in rows], scale):
                    count += 1
                    _refuse_too_many(count)
                    found[rows[index]].append(_spilled(moment, store, scale))
                    advance(1)
            except UnreadableImageError as error:
                found.update((row, [SpilledRow(file, str(error))]) for row in rows)

    frames = SpilledSource([frame for row in videos for frame in found[row]], store, scale)
    origins = [row for row in range(len(source.names)) for _ in range(len(found[row]) if row in videos else 1)]
    if len(videos) == len(source.names):
        return frames, origins
    frame_rows = iter(range(len(frames.names)))
    return MixedSource([(frames, next(frame_rows)) if row in videos else (source, row) for row in origins]), origins


def streamed_frames(source: Source) -> Iterator[Source]:
    """`with_frames`, in parts of a few frames, so that no length of video takes more memory or more of the disk."""
    videos = _videos_in(source)
    if not videos:
        yield source
        return
    scale = source.scale
    _refuse_bad_clips(videos.values(), scale, has_others=len(videos) < len(source.names) or isinstance(source, Chunk))
    for file, rows in groupby(range(len(source.names)), lambda row: videos[row].file if row in videos else None):
        if file is None:
            yield Chunk([(source, row) for row in rows], scale)
        else:
            yield from _in_parts([videos[row] for row in rows], scale)


def _in_parts(places: Sequence[Place], scale: Scale) -> Iterator[Source]:
    """The frames at some places in one clip. Those of a whole clip, or at rising times, need only one pass."""
    frames = _frames_of(places, scale)
    times = [(place.seconds or 0, place.number or 0) for place in places]
    size = _STREAMED_FRAMES if times == sorted(times) else None
    while True:
        store = PictureStore()
        try:
            part = [(index, _spilled(moment, store, scale)) for index, moment in islice(frames, size)]
        except UnreadableImageError as error:
            part = [(0, SpilledRow(places[0].file, str(error)))]
        if not part:
            return
        spilled = SpilledSource([row for _, row in sorted(part, key=lambda entry: entry[0])], store, scale)
        yield Chunk([(spilled, row) for row in range(len(part))], scale)


def _videos_in(source: Source) -> dict[int, Place]:
    """The places of the rows that name a video and are not yet decoded."""
    places = {row: place for row, place in enumerate(map(Place.of, source.names)) if place.is_in_video}
    return {row: place for row, place in places.items() if isinstance(origin_of(source, row)[0], FileSource)}


def _frames_of(places: Sequence[Place], scale: Scale) -> Iterator[tuple[int, Moment]]:
    """`moments`, where a place may also be the whole clip."""
    clip = scale.clip(places[0].file)
    clip.check()
    timed = [index for index, place in enumerate(places) if place.is_timed]
    for index, place in enumerate(places):
        for found in () if place.is_timed else clip.sampled(_fps(scale)):
            yield (
                index,
                Moment(place._replace(seconds=found.seconds), clip.picture(found), clip.group_key(found.seconds)),
            )
    for position, moment in moments(clip, [places[index] for index in timed]):
        yield timed[position], moment


def _fps(scale: Scale) -> float:
    return scale.rules.given.fps or DEFAULT_FPS


def _spilled(moment: Moment, store: PictureStore, scale: Scale) -> SpilledRow:
    if isinstance(moment.picture, str):
        return SpilledRow(moment.place.name, moment.picture)
    scale.note_size(*moment.picture.size)
    return SpilledRow(moment.place.name, store.add(moment.picture), moment.group)


def _checked_count(places: Iterable[Place], scale: Scale) -> int:
    """About how many frames there are. Too many, or more than the disk has room for, are refused by the headers."""
    count = 0
    size = 0
    for place in places:
        with suppress(UnreadableImageError):
            frames, pixels = scale.clip(place.file).expected(_fps(scale))
            frames = 1 if place.is_timed else frames
            count += frames
            size += 3 * pixels * frames
    _refuse_too_many(count)
    free = shutil.disk_usage(gettempdir()).free
    if size > free:
        raise UsageError(
            f"The {count:,} frames would take {size / 2**30:.1f} GiB in {gettempdir()}, which has {free / 2**30:.1f} "
            f"GiB free. TMPDIR sets that folder. {_FEWER_FRAMES}"
        )
    return count


def _refuse_too_many(count: int) -> None:
    if count > MAX_FRAMES:
        raise UsageError(f"The video comes to {count:,} frames, and the limit is {MAX_FRAMES:,}. {_FEWER_FRAMES}")


def _refuse_bad_clips(places: Iterable[Place], scale: Scale, has_others: bool) -> None:
    """Name all the clips that are plainly bad before any long work, unless they are to be skipped."""
    is_whole: dict[str, bool] = defaultdict(bool)
    for place in places:
        is_whole[place.file] |= not place.is_timed
    bad = {}
    for file in is_whole:
        try:
            scale.clip(file).check()
        except UnreadableImageError as error:
            bad[file] = error
    can_go_on = has_others or len(bad) < len(is_whole)
    if bad and not (scale.rules.skip_bad and can_go_on):
        raise unreadable(bad, len(bad), counted(len(is_whole), "video"), can_go_on)
    if count := sum(is_whole.values()):
        say(f"Reading {counted(count, 'video')} at --fps {_fps(scale):g}.")
