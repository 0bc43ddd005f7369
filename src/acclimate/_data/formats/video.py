"""Reading a video's frames by their times, with PyAV. Only opening a `Clip` needs that, the `video` extra."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from acclimate._data.formats.samples import UnreadableImageError, check_size, upright
from acclimate._errors import UsageError
from acclimate._groups import MOST_STRETCHES, key_of

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

# FFmpeg goes by a file's content, and its playlists and scripts name other files and addresses. So it may use only the
# readers of plain containers and streams, and open nothing itself.
_OPTIONS = {
    "format_whitelist": "asf,avi,flv,h264,hevc,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,ogg",
    "protocol_whitelist": "none",
}
# Containers that state their length, and those among them in which a jump lands where it is meant to.
_WITH_INDEX = {"matroska", "mov"}
_WITH_LENGTH = {*_WITH_INDEX, "asf", "avi", "flv"}
# EXIF's orientation, by whether the axes are swapped and then whether the picture is flipped across and down.
_ORIENTATIONS = (((1, 4), (2, 3)), ((5, 8), (6, 7)))
_USUAL_RATE = 25
_FEWEST_STRETCHES = 6
# All in seconds. Times are kept to the millisecond, and a table's may have been rounded further.
_DECIMALS = 3
_ROUNDING = 0.02
_STRETCH = 20
_WORTH_A_JUMP = 30
_RUN_UP = 1
_MAY_END_EARLY = 0.5


class VideoPicture(NamedTuple):
    """A decoded frame, at its time since the clip's first."""

    seconds: float
    frame: "VideoFrame"


class _Header(NamedTuple):
    """What a file states. `seconds` is 0 if it states no length, and `pixel_aspect` is a pixel's width by height."""

    container: str
    seconds: float
    rate: float
    pixels: int
    pixel_aspect: float


class _Start(NamedTuple):
    """What the first frame shows: its time on the file's own clock, and how the clip is to be turned."""

    clock: float
    orientation: int


class _Content(NamedTuple):
    digest: bytes
    seconds: float


class Clip:
    """A video file, which is read only as far as each question takes. Any of them may raise UnreadableImageError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _opened(self) -> Iterator[tuple["InputContainer", "VideoStream"]]:
        try:
            import av
        except ImportError:
            raise UsageError(f"{self.path} is a video, which needs the `video` extra (pip install av).") from None
        problem = "it is not a video, or is damaged or cut short"
        try:
            with (
                self.path.open("rb") as file,
                av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore") as container,
            ):
                cover = av.stream.Disposition.attached_pic
                streams = [stream for stream in container.streams.video if not stream.disposition & cover]
                if not streams:
                    raise UnreadableImageError("it has only sound" if container.streams.audio else problem)
                if streams[0].codec_context is None:
                    raise UnreadableImageError("FFmpeg has no decoder for its pictures")
                problem = "it is damaged"
                yield container, streams[0]
        except FileNotFoundError:
            raise UnreadableImageError("no such file") from None
        except av.FFmpegError:
            raise UnreadableImageError(problem) from None
        except OSError as error:
            # An empty file fails at FFmpeg's first seek.
            raise UnreadableImageError(error.strerror if isinstance(error, PermissionError) else problem) from None

    @cached_property
    def _header(self) -> _Header:
        with self._opened() as (container, stream):
            aspect = float(stream.sample_aspect_ratio or 1)
            width = round(stream.width * max(aspect, 1))
            check_size(width, stream.height)
            name = container.format.name.partition(",")[0]
            seconds = (container.duration or 0) / 1e6
            if name == "avi" and stream.time_base:
                # FFmpeg shortens the length to what is left of the file.
                seconds = float(stream.frames * stream.time_base)
            return _Header(name, seconds, float(stream.guessed_rate or _USUAL_RATE), width * stream.height, aspect)

    def expected(self, fps: float) -> tuple[int, int]:
        """About how many frames it has at this rate, and how many pixels each has. Only its header is read."""
        header = self._header
        return math.ceil(header.seconds * min(fps, header.rate)), header.pixels

    @cached_property
    def _content(self) -> _Content:
        """Read the file through, with no decoding."""
        header = self._header
        digest = hashlib.sha256()
        count = 0
        end = 0.0
        is_broken = False
        with self._opened() as (container, stream):
            for packet in container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream.index == stream.index:
                    digest.update(packet)
                    count += 1
                    is_broken |= packet.is_corrupt
        is_short = end < header.seconds - _MAY_END_EARLY - 1 / header.rate
        if header.container in _WITH_LENGTH and (is_short or is_broken):
            raise UnreadableImageError(f"it is cut short or damaged, with {end:.1f} of {header.seconds:.1f} seconds")
        return _Content(digest.digest(), header.seconds or count / header.rate)

    def check(self) -> None:
        """Refuse it for any fault that shows before the long work of decoding it."""
        _ = self._content, self._start

    def group_key(self, seconds: float) -> int:
        """The key of the frame at this time. Neither the clip's name nor the rate of reading changes it."""
        digest, length = self._content
        stretches = min(max(round(length / _STRETCH), _FEWEST_STRETCHES), MOST_STRETCHES)
        return key_of(digest, min(int(stretches * seconds / length) + 1, stretches))

    def _decoded(self, clock: float | None = None) -> Iterator[tuple[float | None, "VideoFrame"]]:
        """The frames with their times on the file's clock: all of them, or those from a key frame before `clock`."""
        with self._opened() as (container, stream):
            stream.thread_type = "AUTO"
            if clock is not None and stream.time_base:
                container.seek(int(clock / stream.time_base), stream=stream)
            has_begun = False
            for frame in container.decode(stream):
                # A recording that was cut from a stream may begin with frames whose key frame it lacks.
                if frame.is_corrupt and (has_begun or frame.key_frame):
                    raise UnreadableImageError("it is damaged")
                if not frame.is_corrupt:
                    has_begun = True
                    # AVI has only the times of decoding.
                    stamp = frame.dts if self._header.container == "avi" else frame.pts
                    yield None if stamp is None or not stream.time_base else float(stamp * stream.time_base), frame
            if not has_begun:
                raise UnreadableImageError("it has no frame that can be decoded")

    @cached_property
    def _start(self) -> _Start:
        clock, frame = next(self._decoded())
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        # The matrix takes (x, y) to (ax + cy, bx + dy).
        is_swapped = abs(b) > abs(a)
        across, down = (c, b) if is_swapped else (a, d)
        return _Start(clock or 0, _ORIENTATIONS[is_swapped][across < 0][down < 0])

    @property
    def orientation(self) -> int:
        """How its frames are turned upright, as EXIF would say it."""
        return self._start.orientation

    def _frames(self, since: float | None = None) -> Iterator[VideoPicture]:
        """Every frame or, with `since`, those from a key frame before that time. Times always rise."""
        origin = self._start.clock
        step = max(1 / self._header.rate, 10**-_DECIMALS)
        last = -step
        for clock, frame in self._decoded(None if since is None else origin + since):
            if clock is None:
                last += step
            elif round(clock - origin, _DECIMALS) <= round(last, _DECIMALS):
                # The clock has been set back, as where two recordings were joined.
                last += step
                origin = clock - last
            else:
                last = clock - origin
            yield VideoPicture(round(last, _DECIMALS), frame)

    def sampled(self, fps: float) -> Iterator[VideoPicture]:
        """The first frame of each interval of 1 / `fps` seconds that has one. So no frame comes twice."""
        taken = -1
        for found in self._frames():
            interval = int((found.seconds + 10**-_DECIMALS) * fps)
            if interval > taken:
                taken = interval
                yield found

    @cached_property
    def times(self) -> list[float]:
        """The time of each frame, by its number from 0. Only decoding them all tells that for certain."""
        return [found.seconds for found in self._frames()]

    def at(self, times: Sequence[float]) -> Iterator[VideoPicture | None]:
        """The frame on show at each of these rising times, or None past the end."""
        shown = self._spans()
        until = 0.0
        found = None
        for seconds in times:
            if seconds - until > _WORTH_A_JUMP and self._header.container in _WITH_INDEX:
                shown = self._spans(seconds)
            while until <= seconds:
                found, until = next(shown, (None, math.inf))
            yield found

    def _spans(self, seconds: float | None = None) -> Iterator[tuple[VideoPicture, float]]:
        """The frames, from the one at `seconds` or before, each with the time from which the next one is meant."""
        frames = self._frames(None if seconds is None else min(seconds, self._content.seconds) - _RUN_UP)
        first = next(frames)
        if seconds is not None and first.seconds > seconds:
            yield from self._spans()
            return
        last = first
        for found, last in pairwise(chain([first], frames)):
            yield found, last.seconds - min(_ROUNDING, (last.seconds - found.seconds) / 2)
        yield last, last.seconds + 1 / self._header.rate

    def picture(self, found: VideoPicture, square_pixels: bool = True) -> Image.Image:
        """A frame in RGB, upright. With `square_pixels` it has the shape that a player shows."""
        from av.video.reformatter import Interpolation

        frame = found.frame
        width = max(1, round(frame.width * self._header.pixel_aspect)) if square_pixels else frame.width
        # The same pixels on every processor, since they are the frame's identity.
        exact = (
            Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.BITEXACT
        )
        values = frame.reformat(width, format="rgb24", interpolation=exact).to_ndarray()
        return Image.fromarray(upright(values, self.orientation))
