"""Which frames a video gives, and with which pixels."""

import struct
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import noise, write_clip
from PIL import Image

from acclimate import Reading, UsageError
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules

H264 = {"codec": "libx264", "pixels": "yuv420p"}


def opened(given, skip_bad=False, **reading):
    return open_images(given, ReadingRules(Reading(**reading), skip_bad=skip_bad))


def places(images):
    return [Place.of(images.names[index]) for index in images.given_order]


def times(images):
    return [place.seconds for place in places(images)]


def pictures(images):
    return np.stack([np.asarray(images.picture(index)) for index in images.given_order])


def ramp(count):
    """Flat pictures whose brightness says their number, whatever the codec does."""
    return [np.full((16, 32, 3), 20 + 5 * number, np.uint8) for number in range(count)]


def numbers(images):
    return np.round((pictures(images).mean((1, 2, 3)) - 20) / 5).tolist()


@pytest.mark.parametrize(
    ("written", "fps", "read"),
    [
        ([0, 0.5, 1, 1.5, 2], None, [0, 1, 2]),
        ([0, 0.5, 1, 1.5, 2], 0.5, [0, 2]),
        ([0, 0.033, 0.067, 0.1], 30, [0, 0.033, 0.067, 0.1]),
        ([0, 0.5, 1], 1000, [0, 0.5, 1]),
        ([0, 0.1, 3.5, 3.6, 4.2], None, [0, 3.5, 4.2]),
        ([7.4, 7.9, 8.4], None, [0, 1]),
        ([0, 0.2], None, [0]),
    ],
)
def test_frames_go_by_their_timestamps(written, fps, read, tmp_path):
    clip = write_clip(tmp_path / "a.mkv", noise(len(written)), times=written, **H264)
    assert times(opened(clip, fps=fps)) == read


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv", "h264"])
def test_each_container_gives_the_same_frames(suffix, tmp_path):
    images = opened(write_clip(tmp_path / f"a.{suffix}", ramp(30), rate=10, **H264))
    assert (times(images), numbers(images)) == ([0, 1, 2], [0, 10, 20])


def test_a_frame_is_known_by_its_pixels(tmp_path):
    assert opened(write_clip(tmp_path / "a.mov", noise(4))).hashes == opened(noise(4)).hashes


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), Image.Transpose.ROTATE_270),
        ((0, -1, 1, 0), Image.Transpose.ROTATE_90),
        ((-1, 0, 0, -1), Image.Transpose.ROTATE_180),
        ((-1, 0, 0, 1), Image.Transpose.FLIP_LEFT_RIGHT),
        ((0, 1, 1, 0), Image.Transpose.TRANSPOSE),
    ],
)
def test_rotation_and_mirroring_are_applied(matrix, turn, tmp_path):
    clip = write_clip(tmp_path / "a.mov", noise(1))
    content = bytearray(clip.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    clip.write_bytes(content)
    assert np.array_equal(pictures(opened(clip))[0], Image.fromarray(noise(1)[0]).transpose(turn))


def test_pixels_that_are_not_square_are_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert opened(write_clip(tmp_path / "a.mp4", ramp(1), prepare=widen, **H264)).picture(0).size == (48, 16)


@pytest.mark.parametrize(("colour_range", "planes"), [(1, (78, 100, 199)), (2, (73, 96, 209))])
def test_colours_follow_the_stated_matrix_and_range(colour_range, planes, tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=1, width=16, height=16, pix_fmt="yuv444p")
        stream.codec_context.colorspace = 1
        stream.codec_context.color_range = colour_range
        values = np.broadcast_to(np.uint8(planes)[:, None, None], (3, 16, 16)).copy()
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(values, format="yuv444p")), *stream.encode()])
    # The planes are this colour in BT.709.
    assert pictures(opened(tmp_path / "a.mkv"))[0, 0, 0].tolist() == pytest.approx([200, 40, 13], abs=2)


def test_video_beside_stills_takes_fps(tmp_path, capsys):
    Image.fromarray(noise(1, seed=1)[0]).save(tmp_path / "b.png")
    write_clip(tmp_path / "a.mov", noise(2))
    assert times(opened(tmp_path)) == [None]
    assert "a.mov: To read video beside stills, pass --fps 1" in capsys.readouterr().err
    assert times(opened(tmp_path, fps=1)) == [0, 1, None]


def cut_short(path, **more):
    content = write_clip(path, noise(30), rate=10, **H264, **more).read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])


def garbled(path):
    content = bytearray(write_clip(path, noise(30, size=(48, 48)), rate=10, **H264).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    path.write_bytes(content)


def only_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(
    ("name", "write", "said"),
    [
        ("bad.mp4", cut_short, "cut short"),
        ("bad.mp4", lambda path: cut_short(path, options={"movflags": "faststart"}), "cut short"),
        ("bad.mkv", cut_short, "cut short"),
        ("bad.avi", cut_short, "cut short"),
        ("bad.mp4", garbled, "damaged"),
        ("bad.mp4", only_sound, "only sound"),
        ("bad.mp4", lambda path: path.touch(), "not a video"),
        ("bad.mp4", lambda path: path.write_text("ffconcat version 1.0\nfile good.ts\n"), "not a video"),
        (
            "bad.ts",
            lambda path: path.write_text("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\ngood.ts\n#EXT-X-ENDLIST\n"),
            "not a video",
        ),
    ],
)
def test_a_bad_video_is_named_or_skipped(name, write, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "good.ts", ramp(20), rate=10, **H264)
    write(tmp_path / name)
    with pytest.raises(UsageError, match=f"{name}: .*{said}"):
        opened(tmp_path)
    images = opened(tmp_path, skip_bad=True)
    assert (times(images), list(images.skipped)) == ([0, 1], [str(tmp_path / name)])


def test_without_the_library_the_extra_is_named(tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "a.mov", noise(1))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UsageError, match="`video` extra"):
        opened(clip, skip_bad=True)


def test_too_many_frames_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate._data.pixels.clips.MAX_FRAMES", 3)
    monkeypatch.delattr("acclimate._data.formats.video.Clip._decoded")
    with pytest.raises(UsageError, match="5 frames, and the limit is 3"):
        opened(write_clip(tmp_path / "a.mov", noise(5)))


def labels_of(given):
    data = open_labelled(given)
    return [data.classes[label] for label in data.labels[data.images.given_order]]


def test_a_clip_takes_the_label_of_its_folder_or_its_row(tmp_path):
    write_clip(tmp_path / "set/cat/a.mov", noise(2))
    write_clip(tmp_path / "set/dog/b.mov", noise(1, seed=1))
    (tmp_path / "clips.csv").write_text("video,label\nb.mov,fox\na.mov,owl\n")
    assert labels_of(tmp_path / "set") == ["cat", "cat", "dog"]
    assert labels_of(tmp_path / "clips.csv") == ["fox", "owl", "owl"]


def test_a_table_of_stills_may_note_their_videos(tmp_path):
    Image.fromarray(noise(1)[0]).save(tmp_path / "a.png")
    (tmp_path / "list.csv").write_text("video,still,frame,label\na.mp4,a.png,3,cat\n")
    assert opened(tmp_path / "list.csv").names == [str(tmp_path / "a.png")]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_time_means_the_frame_on_show_however_far_in(suffix, tmp_path):
    def with_key_frames(stream):
        stream.codec_context.gop_size = 6

    write_clip(tmp_path / f"a.{suffix}", ramp(40), times=range(0, 160, 4), prepare=with_key_frames, **H264)
    (tmp_path / "t.csv").write_text("path,seconds\n" + "".join(f"a.{suffix},{t}\n" for t in (150, 3.99, 3.9, 72)))
    images = opened(tmp_path / "t.csv")
    assert (times(images), numbers(images)) == ([150, 3.99, 3.9, 72], [37, 1, 0, 18])


@pytest.mark.parametrize(("title", "cells"), [("seconds", (1, 0.5)), ("frame", (2, 1))])
def test_boxes_in_a_video_are_its_frames_crops(title, cells, tmp_path):
    clip = write_clip(tmp_path / "a.mov", noise(4), rate=2)
    rows = "".join(f"a.mov,{cell},2,3,12,9\n" for cell in cells)
    (tmp_path / "b.csv").write_text(f"path,{title},xmin,ymin,xmax,ymax\n{rows}")
    for images in (opened(tmp_path / "b.csv"), opened(clip, boxes=tmp_path / "b.csv")):
        assert times(images) == [1, 0.5]
        assert np.array_equal(pictures(images), noise(4)[[2, 1], 3:9, 2:12])


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("path,seconds\na.mov,2", "ends before"),
        ("path,frame\na.mov,2", "only 2 frames"),
        ("path,seconds\na.mov,0:01", "line 2: '0:01'"),
        ("path,x1,y1,x2,y2\na.mov,0,0,5,5", "needs its frame"),
    ],
)
def test_a_row_that_means_no_frame_is_refused(table, said, tmp_path):
    write_clip(tmp_path / "a.mov", noise(2))
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(UsageError, match=said):
        opened(tmp_path / "t.csv")
