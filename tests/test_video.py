"""Reading videos as cameras and editors write them, and writing videos that browsers play."""

from fractions import Fraction

import av
import numpy as np
import pytest

from uavbench.errors import InputError
from uavbench.tools.video import Video, VideoWriter


def record(path, count=40, codec="libx264", *, ticks=None, sound_seconds=0, rotation=0):
    """Ten frames a second. Each is brighter than the last, and has a white square at its top left."""
    noise = np.random.default_rng(0).integers(0, 40, (count, 48, 64, 3), np.uint8)
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 10, width=64, height=48, pix_fmt="yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        sound = file.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        for number, pixels in enumerate(noise):
            pixels += number
            pixels[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = ticks[number] if ticks else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono"
            )
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*sound.encode(silence), *sound.encode()])
    return path


def read_whole(path):
    video = Video(path)
    frames = list(video)
    assert video.doubt is None
    return frames


def test_a_video_that_was_trimmed_without_encoding_is_sound(tmp_path):
    # Frames before time 0 stay in the file, and an edit list skips them, as after `ffmpeg -ss 2.5 -c copy`.
    path = record(tmp_path / "a.mp4", ticks=range(-25, 15))
    assert Video(path).frames == 40
    assert [seconds for _, seconds in read_whole(path)] == pytest.approx(np.arange(15) / 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {"sound_seconds": 9}),
        ("a.mp4", {"sound_seconds": 9}),
        ("a.ts", {"sound_seconds": 9}),
        ("a.mov", {"ticks": [*range(20), *range(50, 110, 3)]}),
        ("dropped frames.avi", {"codec": "mpeg4", "ticks": range(0, 120, 3)}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.flv", {}),
        ("http: é \udcff %d.mp4", {}),
    ],
)
def test_sound_videos_give_all_their_frames(tmp_path, name, options):
    frames = read_whole(record(tmp_path / name, **options))
    assert (len(frames), frames[0][1]) == (40, 0)
    assert frames[-1][0][24:].mean() == pytest.approx(19.5 + 39, abs=3)


def test_a_video_from_a_turned_camera_is_upright(tmp_path):
    (frame, _), *_ = read_whole(record(tmp_path / "a.mp4", 3, rotation=-90))  # a phone that is held upright
    assert frame.shape == (64, 48, 3)
    assert frame[:12, -12:].min() > 200


def cut(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    return Video(path)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mkv", "libx264")])
def test_a_video_that_is_cut_short_gives_its_frames_and_then_an_error(tmp_path, name, codec):
    frames = []
    with pytest.raises(InputError, match=r"is damaged or cut short; \d\d of 100 frames were read"):
        frames.extend(cut(record(tmp_path / name, 100, codec), 0.7))
    assert 20 < len(frames) < 80


def test_a_video_that_lacks_only_its_last_frames_is_doubted(tmp_path):
    video = cut(record(tmp_path / "a.mkv", 100), 0.93)
    assert f"{len(list(video))} of 100 frames were read" in video.doubt


def test_a_file_of_sound_alone_is_named_as_such(tmp_path):
    with pytest.raises(InputError, match="has no picture"):
        Video(record(tmp_path / "a.mp4", 0, sound_seconds=1))


def test_the_output_is_h264_as_browsers_need_it_and_keeps_its_colours(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", Fraction(30_000, 1001))
    for shape in [(47, 63, 3)] * 4 + [(90, 120, 3)]:
        writer.write(np.full(shape, (220, 40, 90), np.uint8))
    writer.close()
    with av.open(str(writer.path)) as file:
        (stream,) = file.streams
        assert (stream.cctx.name, stream.cctx.profile, stream.cctx.pix_fmt) == ("h264", "High", "yuv420p")
        assert (stream.average_rate, stream.cctx.colorspace) == (Fraction(30_000, 1001), 1)
    content = writer.path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    frames = np.array([frame for frame, _ in read_whole(writer.path)])
    assert frames.shape == (5, 48, 64, 3)
    assert frames.mean(axis=(0, 1, 2)) == pytest.approx((220, 40, 90), abs=3)


def test_the_shared_trimmed_video_has_15_frames(shared):
    assert len(read_whole(shared / "cases/files/video-false-damage/trimmed.mp4")) == 15
