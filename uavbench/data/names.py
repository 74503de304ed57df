"""What the names of files, folders and classes mean, however they were spelt."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

from uavbench.config.schema import SPLITS, Split

COMMON_IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})
# Without Radiance's .hdr, which beside a satellite image is nearly always ENVI's text header.
IMAGE_SUFFIXES = COMMON_IMAGE_SUFFIXES | {
    *(".avif", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".mpo"),
    *(".pam", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm", ".ras"),
}
OTHER_IMAGE_SUFFIXES = frozenset({".dng", ".exr", ".heic", ".jxl"})  # our decoders do not take these
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".wmv", ".flv"}
)
NOT_LABELS = frozenset({"classes", "readme", "readme.dataset", "readme.roboflow", *SPLITS})  # stems
SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing|set)?|val(?:id|idate|idation|set)?|test(?:ing|set)?)(?![a-z])", re.IGNORECASE
)
_SPLITS: dict[str, Split] = {"tra": "train", "val": "val", "tes": "test"}
_ROBOFLOW_NAME = re.compile(r"(.+?)(?:_[a-zA-Z]{3,4})?\.rf\.[0-9a-zA-Z]{16,}")


def composed(name: str) -> str:
    """Join each accent to its letter. macOS stores them apart, while lists that name the file do not."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """Drop a name's case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", composed(name)).casefold()


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names for a message, and say how many more there are."""
    shown, more = ", ".join(names[:most]), len(names) - most
    shown = shown.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return f"{shown} and {more:,} more" if more > 0 else shown


def is_clutter(name: str) -> bool:
    """Say whether a file is hidden, or was added by macOS."""
    return name.startswith(".") or name == "__MACOSX"


def stem_and_suffix(name: str) -> tuple[str, str]:
    """Split a file's name, with the suffix in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (composed(stem), dot + suffix.lower()) if dot else (composed(name), "")


def without_image_suffix(name: str) -> str:
    """Drop a name's suffix if it is that of an image."""
    stem, suffix = stem_and_suffix(name)
    return stem if suffix in IMAGE_SUFFIXES else composed(name)


def split_named_by(path: PurePath) -> Split | None:
    """Give the split that a path's innermost part names, as in `images/val2017` or `valid/labels.json`."""
    for part in reversed(path.parts):
        if words := SPLIT_WORD.findall(part):
            return _SPLITS[words[-1][:3].lower()]
    return None


def image_ids(paths: Sequence[str]) -> list[str]:
    """Each file's stem or, where stems repeat, as much of its path as tells them all apart."""
    parts = [without_image_suffix(path.replace("\\", "/")).split("/") for path in paths]
    for depth in range(1, max(map(len, parts), default=1) + 1):
        ids = ["/".join(part[-depth:]) for part in parts]
        if len(set(ids)) == len(ids):
            break
    return ids


def roboflow_original(image_id: str) -> str | None:
    """The name that an image had before Roboflow renamed it, and perhaps made augmented copies of it."""
    renamed = _ROBOFLOW_NAME.fullmatch(image_id)
    return renamed[1] if renamed else None
