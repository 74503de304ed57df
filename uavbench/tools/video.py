"""Video files, a frame at a time."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from uavbench.data.images import Image
from uavbench.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".ts", ".wmv"}
)
MAX_SIDE = 8190  # MPEG-4's
_LEAST_SHARE = 0.9  # of the frames that a header promises, which for some formats is an estimate


class Video:
    """A video file to read, with the rate and the number of frames that its header gives."""

    def __init__(self, path: Path) -> None:
        _silence_opencv()
        self.path = path
        self.doubt: str | None = None  # after reading: why its end may be missing
        with self._opened() as capture:
            self.fps = capture.get(cv2.CAP_PROP_FPS)
            self.frames = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[tuple[Image, float]]:
        """Yield upright RGB frames with their seconds. Raises after the last if the file is cut short."""
        count, seconds = 0, 0.0
        with self._opened() as capture:
            while (read := capture.read())[0]:
                count, seconds = count + 1, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), seconds
        # At a varying rate there are fewer frames than promised, but they fill the time.
        covered = max(count, seconds * self.fps + 1)
        read_share = f"{count:,} of {self.frames:,} frames were read"
        if not count or covered < _LEAST_SHARE * self.frames - 1:
            raise InputError(f"{self.path}: is damaged or cut short; {read_share}")
        if covered < self.frames - 1:
            self.doubt = f"{self.path}: {read_share}. It is cut short, or its header gives only an estimate."

    def stored_frames(self) -> int:
        """Count the frames that are really in the file, without decoding them."""
        with self._opened() as capture:
            capture.set(cv2.CAP_PROP_FORMAT, -1)
            return sum(1 for _ in iter(capture.grab, False))

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        capture = cv2.VideoCapture(_name(self.path), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            raise InputError(f"{self.path}: cannot be decoded; it is cut short, or is not a video")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        try:
            yield capture
        finally:
            capture.release()


class VideoWriter:
    """Writes MPEG-4, the one common codec that OpenCV's wheels can write. It opens at the first frame."""

    def __init__(self, path: Path, fps: float) -> None:
        self.path, self.fps = path, round(fps, 2) if 0 < fps < 600 else 30
        self._writer: cv2.VideoWriter | None = None
        self._size, self._frames = (0, 0), 0
        _silence_opencv()

    def write(self, frame: Image) -> None:
        """Add a frame, at the size of the first."""
        # The codec needs even sides, and would crop to get them.
        frame = cv2.copyMakeBorder(frame, 0, frame.shape[0] % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE)
        if not self._writer:
            ratio = min(1, MAX_SIDE / max(frame.shape))
            self._size = 2 * round(frame.shape[1] * ratio / 2), 2 * round(frame.shape[0] * ratio / 2)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(_name(self.path), cv2.CAP_FFMPEG, codec, self.fps, self._size)
            if not self._writer.isOpened():
                raise OSError(errno.EIO, "cannot be written", self.path)
        if frame.shape[1::-1] != self._size:
            frame = cv2.resize(frame, self._size, interpolation=cv2.INTER_AREA)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._frames += 1

    def close(self) -> None:
        """Finish the file and read it back, since OpenCV reports no failed write. Remove a broken one."""
        if not self._writer:
            return
        self._writer.release()
        try:
            is_whole = Video(self.path).stored_frames() == self._frames
        except InputError:
            is_whole = False
        if not is_whole:
            self.path.unlink(missing_ok=True)
            raise OSError(errno.EIO, "could not be written whole; is the disk full?", self.path)


def _silence_opencv() -> None:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we say what is wrong ourselves
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def _name(path: Path) -> str:
    """Give the path from the root, so that FFmpeg takes no name for an address."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() != name:
        raise InputError(f"{path}: OpenCV cannot open a video whose name is not UTF-8; rename it")
    return name
