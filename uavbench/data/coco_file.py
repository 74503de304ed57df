"""A COCO annotation file, as labelling tools and datasets really write it."""

import functools
import math
import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from uavbench.config.schema import IGNORED_REGION, UNSCORED_OBJECT, Split
from uavbench.data.names import SPLIT_WORD, split_named_by
from uavbench.errors import InputError
from uavbench.util.jsonfile import decode, read_json

_TEST_DEV = re.compile(r"test[-_]?dev", re.IGNORECASE)
_LARGEST_AREA = 1e18
_EXPECTED = "COCO labels have lists of images, categories and annotations"
# What `data export` writes as an annotation's role, for the boxes that belong to no class.
ROLES = {"ignored region": IGNORED_REGION, "unscored object": UNSCORED_OBJECT}
COPY_OF_REGION = "ignored region, again for this category"
IGNORING_FLAGS = ("difficult", "ignore", "iscrowd")  # each format honours the others' too
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "1": True, "1.0": True, "true": True}


class _Annotation(msgspec.Struct, gc=False):
    """Unchecked, so that all faults can be listed at once. Outlines are skipped, and never held in memory."""

    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = None
    ignore: Any = None
    difficult: Any = None
    attributes: Any = None
    role: Any = None


_Source = tuple[Path, str, int, _Annotation]  # an annotation, after its file, its list there and its index


class CocoObject(msgspec.Struct, gc=False):
    """One checked annotation."""

    source: _Source
    xywh: tuple[float, float, float, float]  # as the file has it, unclipped
    label: int
    ignored: bool
    attributes: dict[str, Any]
    is_turned: bool
    area: float  # as the file states it, or else the box's

    @property
    def place(self) -> str:
        """Where it is in the file, for messages."""
        return _place(self.source)


def around_turned(
    x: float, y: float, width: float, height: float, degrees: float
) -> tuple[float, float, float, float]:
    """The upright box around one that is turned about its centre. Both are x, y, width and height."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wide, tall = width * cos + height * sin, width * sin + height * cos
    return x + (width - wide) / 2, y + (height - tall) / 2, wide, tall


class _Content(msgspec.Struct):
    images: list[Any]
    categories: list[Any]
    annotations: list[_Annotation] | None = None
    annotation: list[_Annotation] | None = None  # as HIT-UAV's files have it
    unscored_objects: list[_Annotation] = []


@dataclass(frozen=True)
class CocoImage:
    """One entry of the list of images, with its annotations."""

    coco_id: int | str
    file_name: str
    size: tuple[float, float] | None
    tags: dict[str, str]
    group: str | None
    annotations: list[_Source]


class CocoFile:
    """The categories, images and objects of one file, for preparing and for scoring alike."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.faults: list[str] = []  # of single images and annotations, to be listed with all others
        self.strays: list[
            str
        ] = []  # annotations of no listed image or category, which pycocotools leaves out
        content = decode(read_json(path), path, _Content, _EXPECTED)
        annotations = content.annotation if content.annotations is None else content.annotations
        if annotations is None:
            raise InputError(f"{path}: has no annotations. {_EXPECTED}")
        self.categories = self._categories(content.categories, annotations)
        self._names = {str(number): name for number, name in self.categories.items()}
        self.images = self._images(content.images)
        for key, items in (("annotations", annotations), ("unscored_objects", content.unscored_objects)):
            for index, item in enumerate(items):
                if not (image := self.images.get(_id_text(item.image_id))):
                    self.strays.append(f"{path}: {key}[{index}]: no image has the id {item.image_id}")
                elif _id_text(item.category_id) not in self._names and not item.role:
                    self.strays.append(f"{path}: {key}[{index}]: no category has the id {item.category_id}")
                else:
                    image.annotations.append((path, key, index, item))

    def objects(
        self, image: CocoImage, label_of: Callable[[str], int], faults: list[str]
    ) -> Iterator[CocoObject]:
        """Yield an image's sound objects, and add the others to `faults`. `label_of` takes a class's name."""
        for source in image.annotations:
            try:
                if (item := source[-1]).role != COPY_OF_REGION:
                    yield self._object(source, item, label_of)
            except ValueError as error:
                faults.append(f"{_place(source)}: {error}")

    def _object(self, source: _Source, item: _Annotation, label_of: Callable[[str], int]) -> CocoObject:
        label = ROLES.get(str(item.role)) if item.role else None
        if label is None:
            if (name := self._names.get(_id_text(item.category_id))) is None:
                raise ValueError(f"no category has the id {item.category_id}")
            label = label_of(name)
        try:
            x, y, width, height = map(float, item.bbox if isinstance(item.bbox, list) else ())
        except (ValueError, TypeError, OverflowError):
            x = y = width = height = math.nan
        if not math.isfinite(x + y + width + height):
            raise ValueError(f"bbox should be four numbers [x, y, width, height], not {item.bbox!s:.80}")
        attributes, turn, given = {}, 0.0, [item.iscrowd, item.ignore, item.difficult]
        if isinstance(item.attributes, dict):
            attributes = item.attributes
            given += map(attributes.get, IGNORING_FLAGS)
            # CVAT writes a turned box as it was before turning.
            if isinstance(degrees := attributes.get("rotation"), int | float) and (turn := degrees % 180):
                x, y, width, height = around_turned(x, y, width, height, turn)
        ignored = (any(given) and _is_flagged(given)) or label < 0
        is_stated = isinstance(item.area, (int, float)) and 0 <= item.area < _LARGEST_AREA
        area = item.area if is_stated else width * height
        return CocoObject(source, (x, y, width, height), label, ignored, attributes, bool(turn), area)

    def class_ids(self, label_of: Callable[[str], int], count: int) -> list[int]:
        """Give the file's id for each of `count` classes. A class that the file lacks gets an unused id."""
        own, spare = {}, max(self.categories, default=0) + 1
        for number, name in self.categories.items():
            with suppress(ValueError):
                own[label_of(name)] = number
        return [own.get(label, spare + label) for label in range(count)]

    def _categories(self, given: list[Any], annotations: list[_Annotation]) -> dict[int, str]:
        """Names by id, in the order of the ids."""
        found: dict[int, str] = {}
        for index, item in enumerate(given):
            place = f"{self.path}: categories[{index}]"
            number = _id_text(item.get("id")) if isinstance(item, dict) else ""
            if not number.removeprefix("-").isdecimal() or item.get("name") in (None, ""):
                raise InputError(f"{place}: needs a name and a whole number as its id")
            if int(number) in found:
                raise InputError(f"{place}: the id {number} is repeated")
            found[int(number)] = str(item["name"]).strip()
        # Roboflow adds a category 0 that only stands for the project, as the parent of the real ones.
        is_parent = found.get(0) in [
            item.get("supercategory") for item in given if _id_text(item["id"]) != "0"
        ]
        if 0 in found and is_parent and all(_id_text(a.category_id) != "0" for a in annotations):
            del found[0]
        return dict(sorted(found.items()))

    def _images(self, given: list[Any]) -> dict[str, CocoImage]:
        found: dict[str, CocoImage] = {}
        for index, item in enumerate(given):
            place = f"{self.path}: images[{index}]"
            name = item.get("file_name", item.get("filename")) if isinstance(item, dict) else None
            if name is None and isinstance(item, dict):  # scoring needs no file
                name = _id_text(item.get("id"))
            if not isinstance(name, str) or not name.strip() or item.get("id") is None:
                self.faults.append(f"{place}: needs an id and a file_name")
            elif (key := _id_text(item["id"])) in found:
                self.faults.append(f"{place}: the id {key} is also that of {found[key].file_name}")
            else:
                try:
                    size = float(item.get("width") or 0), float(item.get("height") or 0)
                except (ValueError, TypeError, OverflowError):
                    self.faults.append(f"{place}: width and height should be numbers")
                    size = 0, 0
                own_id = int(key) if key.isdecimal() and not isinstance(item["id"], str) else key
                stated = item.get("attributes")
                tags = {k: str(v) for k, v in stated.items()} if isinstance(stated, dict) else {}
                group = str(item["capture_group"]) if item.get("capture_group") else None
                found[key] = CocoImage(own_id, name.strip(), size if all(size) else None, tags, group, [])
        return found


def read_coco(path: Path) -> CocoFile:
    """Read a COCO file. The last one is kept, since it is read for its classes and then for its boxes."""
    status = path.stat()
    return _read_version(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=1)
def _read_version(path: Path, version: tuple[int, ...]) -> CocoFile:
    return CocoFile(path)


def _place(source: _Source) -> str:
    path, key, index, _ = source
    return f"{path}: {key}[{index}]"


def _is_flagged(given: list[Any]) -> bool:
    flags = [_FLAGS.get(str(flag).lower()) for flag in given if flag]
    if None in flags:
        raise ValueError("iscrowd and ignore should be 0 or 1, and so should difficult")
    return any(flags)


def _id_text(value: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def sibling_folder(path: Path) -> Path:
    """The folder under which the other splits' files would be."""
    folder = path.absolute().parent
    is_alone = sum(_pattern(other.name) == _pattern(path.name) for other in folder.iterdir()) == 1
    return folder.parent if SPLIT_WORD.search(folder.name) and is_alone else path.parent


def with_siblings(path: Path) -> dict[Split, Path]:
    """The files that differ from `path` only in the word for their split. A lone file is the test split."""
    base, found = sibling_folder(path), dict[Split, Path]()
    own = path.absolute().relative_to(base.absolute())
    files = base.glob("*/" * (len(own.parts) - 1) + "*.[jJ][sS][oO][nN]")
    relatives = [file.relative_to(base) for file in files]
    # test-dev stands in for test where it was named, or where there is no other.
    for relative in sorted(relatives, key=lambda r: (r != own, bool(_TEST_DEV.search(str(r))), r)):
        if _pattern(str(relative)) == _pattern(str(own)):
            split = split_named_by(Path(_TEST_DEV.sub("test", str(relative)))) or "test"
            file = base / relative
            first = found.setdefault(split, file)
            if first != file and not _TEST_DEV.search(f"{first.relative_to(base)} {relative}"):
                raise InputError(f"both {first} and {file} could be the {split} split; name one in a card")
    return found


def looks_like_coco(path: Path) -> bool:
    """Whether a JSON file lists categories, as labels do and detections do not. It is not parsed."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b'"categories"') >= 0


def _pattern(name: str) -> str:
    return SPLIT_WORD.sub("*", _TEST_DEV.sub("test", name))
