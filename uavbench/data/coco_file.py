"""A COCO annotation file, as labelling tools and datasets really write it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uavbench.data.names import SPLIT_WORD, split_named_by
from uavbench.errors import InputError, raise_faults
from uavbench.files import read_small_file
from uavbench.schema import Split

MAX_BYTES = 2 * 2**30
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "1": True, "1.0": True, "true": True}


@dataclass(frozen=True, slots=True)
class Annotation:
    """Unchecked. Made while the file is parsed, so that outlines are never all in memory."""

    image: Any
    category: Any
    bbox: Any
    flags: tuple[Any, Any]  # iscrowd and ignore
    attributes: Any
    role: Any  # see `data export`

    def xyxy(self) -> tuple[float, float, float, float]:
        try:
            x, y, width, height = box = list(map(float, self.bbox if isinstance(self.bbox, list) else ()))
        except (ValueError, TypeError, OverflowError):
            box = [math.nan]
        if not all(map(math.isfinite, box)):
            raise ValueError(f"bbox should be four numbers [x, y, width, height], not {self.bbox!s:.80}")
        return x, y, x + width, y + height

    def is_ignored(self) -> bool:
        flags = [_FLAGS.get(str(flag).lower()) for flag in self.flags]
        if None in flags:
            raise ValueError("iscrowd and ignore should be 0 or 1")
        return any(flags)


@dataclass(frozen=True)
class CocoImage:
    id: int | str
    file_name: str
    size: tuple[float, float] | None
    annotations: list[tuple[str | int, Annotation]]  # each with its place in the file


class CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.faults: list[str] = []  # of single images and annotations, to be listed with all others
        content = _load(path)
        # HIT-UAV's files say "annotation" and "filename".
        content.setdefault("annotations", content.get("annotation"))
        lists = ("images", "categories", "annotations")
        raise_faults(
            [f"{path}: has no list of '{key}'" for key in lists if not isinstance(content.get(key), list)]
        )
        self.categories = self._categories(content["categories"], content["annotations"])
        self.images = self._images(content["images"])
        unscored = content.get("unscored_objects")
        for key, items in (("annotations", content["annotations"]), ("unscored_objects", unscored)):
            for index, item in enumerate(items if isinstance(items, list) else []):
                if not isinstance(item, Annotation):
                    self.faults.append(f"{path}: {key}[{index}]: has no image_id")
                elif image := self.images.get(id_text(item.image)):
                    image.annotations.append((index if key == "annotations" else f"{key}[{index}]", item))
                else:
                    self.faults.append(f"{path}: {key}[{index}]: no image has the id {item.image}")

    def _categories(self, given: list[Any], annotations: list[Any]) -> dict[int, str]:
        """Names by id, in the order of the ids."""
        found: dict[int, str] = {}
        for index, item in enumerate(given):
            number = id_text(item.get("id")) if isinstance(item, dict) else ""
            if not number.removeprefix("-").isdecimal() or item.get("name") in (None, ""):
                raise InputError(
                    f"{self.path}: categories[{index}]: needs a name and a whole number as its id"
                )
            if int(number) in found:
                raise InputError(f"{self.path}: categories[{index}]: the id {number} is repeated")
            found[int(number)] = str(item["name"]).strip()
        # Roboflow adds a category 0 that only stands for the project, as the parent of the real ones.
        is_parent = any(
            id_text(item["id"]) != "0" and item.get("supercategory") == found.get(0) for item in given
        )
        if 0 in found and is_parent and all(id_text(getattr(a, "category", "")) != "0" for a in annotations):
            del found[0]
        return dict(sorted(found.items()))

    def _images(self, given: list[Any]) -> dict[str, CocoImage]:
        found: dict[str, CocoImage] = {}
        for index, item in enumerate(given):
            place = f"{self.path}: images[{index}]"
            name = item.get("file_name", item.get("filename")) if isinstance(item, dict) else None
            if not isinstance(name, str) or not name.strip() or item.get("id") is None:
                self.faults.append(f"{place}: needs an id and a file_name")
            elif (key := id_text(item["id"])) in found:
                self.faults.append(f"{place}: the id {key} is also that of {found[key].file_name}")
            else:
                try:
                    size = float(item.get("width") or 0), float(item.get("height") or 0)
                except (ValueError, TypeError, OverflowError):
                    self.faults.append(f"{place}: width and height should be numbers")
                    size = 0, 0
                own_id = int(key) if key.isdecimal() and not isinstance(item["id"], str) else key
                found[key] = CocoImage(own_id, name.strip(), size if all(size) else None, [])
        return found


def id_text(value: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _load(path: Path) -> dict[str, Any]:
    def compact(item: dict[str, Any]) -> Any:
        if "image_id" not in item or "file_name" in item:
            return item
        flags = item.get("iscrowd"), item.get("ignore")
        return Annotation(
            item["image_id"],
            item.get("category_id"),
            item.get("bbox"),
            flags,
            item.get("attributes"),
            item.get("role"),
        )

    try:
        content = json.loads(read_small_file(path, MAX_BYTES), object_hook=compact)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: nested too deeply, or holds a number of thousands of digits") from error
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: not COCO labels, which have images, categories and annotations. Is it detections?"
        )
    return content


def with_siblings(path: Path) -> dict[Split, Path]:
    """The files that differ from `path` only in the word for their split. A lone file is the test split."""
    near = Path(path.absolute().parent.name, path.name)
    in_name = bool(SPLIT_WORD.search(path.name))
    if not in_name and not SPLIT_WORD.search(near.parts[0]):
        return {"test": path}
    base = path.parent if in_name else path.absolute().parent.parent
    own = path.relative_to(base) if in_name else near
    found: dict[Split, Path] = {}
    for other in sorted(base.glob("*" if in_name else "*/*.[jJ][sS][oO][nN]")):
        relative = other.relative_to(base)
        if SPLIT_WORD.sub("*", str(relative)) == SPLIT_WORD.sub("*", str(own)):
            split = split_named_by(relative) or "test"
            if found.setdefault(split, other) != other:
                raise InputError(
                    f"both {found[split]} and {other} could be the {split} split; name one in a card"
                )
    return found
