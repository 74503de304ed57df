"""Video files, a frame at a time."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from uavbench.data.images import Image
from uavbench.errors import InputError

MAX_SIDE = 4096  # many devices play no wider H.264
USUAL_RATE = Fraction(30)
_FASTEST_RATE = 600  # a header that gives more has given its clock's rate
_LEAST_SHARE = 0.9  # of the length that a header gives, which for some formats is an estimate
_SLACK_FRAMES = 2  # since a file need not say how long its last frame is shown
_BT709 = 1  # FFmpeg's number for the primaries, the transfer curve and the matrix alike


class Video:
    """A video file to read, with its rate and an estimate of its number of frames."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.doubt: str | None = None  # after reading: why its end may be missing
        with self._opened() as (file, stream):
            stated = filter(None, (stream.average_rate, stream.guessed_rate))
            rates = (Fraction(rate.numerator, rate.denominator) for rate in stated)
            self.fps = next((rate for rate in rates if rate < _FASTEST_RATE), USUAL_RATE)
            self._seconds = (file.duration or 0) / av.time_base
            self.frames = stream.frames or round(self._seconds * self.fps)

    def __iter__(self) -> Iterator[tuple[Image, float]]:
        """Yield upright RGB frames with their seconds. Raises after the last if the file is damaged.

        A header's count of frames says nothing about damage: a trimmed file also counts those that it skips.
        """
        count, first_time, has_gap, ends_badly = 0, None, False, False
        with self._opened() as (file, stream):
            stream.cctx.thread_type = "AUTO"
            start = reached = (file.start_time or 0) / av.time_base
            for packet in file.demux():  # with the sound, which may last longer than the picture
                if (
                    tick := packet.dts if packet.pts is None else packet.pts
                ) is not None and packet.time_base:
                    reached = max(reached, float((tick + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                if packet.size:
                    ends_badly = packet.is_corrupt
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    has_gap |= count > 0  # a recorded broadcast starts between two key frames
                    continue
                for frame in frames:
                    time = float(count / self.fps) if frame.time is None else frame.time
                    first_time = time if first_time is None else first_time
                    count += 1
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield np.ascontiguousarray(pixels), time - first_time
        covered = reached - start + float(_SLACK_FRAMES / self.fps)
        read_share = f"{count:,} of {max(count, self.frames):,} frames were read"
        if not count or has_gap or ends_badly or covered < _LEAST_SHARE * self._seconds:
            raise InputError(f"{self.path}: is damaged or cut short; {read_share}")
        if covered < self._seconds:
            self.doubt = f"{self.path}: {read_share}. It is cut short, or its header gives only an estimate."

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            # The path from the root, so that FFmpeg takes no name for an address.
            with av.open(str(self.path.absolute()), "r") as file:
                stream = file.streams.best("video")
                if not isinstance(stream, av.VideoStream):
                    raise InputError(f"{self.path}: has no picture")
                yield file, stream
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path}: cannot be decoded; it is cut short, or is not a video ({error.strerror})"
            ) from error


class VideoWriter:
    """Writes H.264 in the form that browsers play. It opens at the first frame."""

    def __init__(self, path: Path, fps: Fraction | float) -> None:
        self.path, self.fps = path, Fraction(fps).limit_denominator(1001)
        self._output: tuple[OutputContainer, av.VideoStream] | None = None
        self._failure: str | None = None
        self._frames = 0

    def write(self, frame: Image) -> None:
        """Add a frame, at the size of the first. A failure is raised only by `close`."""
        if self._failure:
            return
        # The codec needs even sides.
        even: Image = cv2.copyMakeBorder(
            frame, 0, frame.shape[0] % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE
        )
        with self._noting_failure():
            self._output = self._output or self._open(even.shape[1], even.shape[0])
            file, stream = self._output
            picture = av.VideoFrame.from_ndarray(even, format="rgb24").reformat(
                stream.cctx.width,
                stream.cctx.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            picture.pts = self._frames
            self._frames += 1
            file.mux(stream.encode(picture))

    def close(self) -> None:
        """Finish the file. If it could not be written whole, remove it and raise `OSError`."""
        if self._output:
            file, stream = self._output
            with self._noting_failure(), file:
                file.mux(stream.encode())
        if self._failure:
            with suppress(OSError):
                self.path.unlink()
            raise OSError(errno.EIO, f"could not be written whole ({self._failure})", self.path)

    def _open(self, width: int, height: int) -> tuple[OutputContainer, av.VideoStream]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # With its index at the start, a browser can play the file before it has all of it.
        options = {"movflags": "+faststart"} if self.path.suffix == ".mp4" else {}
        file = av.open(str(self.path.absolute()), "w", container_options=options)
        stream = file.add_stream("libx264", self.fps, {"crf": "20", "preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        ratio = min(1, MAX_SIDE / max(width, height))
        codec = stream.cctx
        codec.width, codec.height = (2 * max(1, round(side * ratio / 2)) for side in (width, height))
        codec.pix_fmt = "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        return file, stream

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._failure = self._failure or error.strerror or str(error)
