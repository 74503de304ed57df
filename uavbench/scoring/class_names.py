"""The names that a set of predictions gives its classes, and their places among a dataset's classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uavbench.data.coco_file import read_coco
from uavbench.data.names import listed, plain
from uavbench.errors import InputError
from uavbench.util.files import read_lines
from uavbench.util.jsonfile import decode, read_json

CLASS_LIST = "classes.txt"
# Where `predict` lists the classes of each file that it writes. The first that exists holds.
_WRITTEN_BESIDE = {
    "predictions.json": ["images.json"],
    "predictions-vs.json": ["images-vs.json", "images.json"],
}


def class_list_beside(path: Path) -> Path | None:
    """The file in which `predict` would have listed the classes of these predictions, if it exists."""
    beside = [path.with_name(name) for name in _WRITTEN_BESIDE.get(path.name, [])]
    return next((file for file in beside if file.is_file()), None)


def ids_by_name(path: Path, classes: Sequence[str]) -> list[int] | None:
    """The id that the predictions use for each of `classes`. None if no file names their classes."""
    if path.is_dir():
        source = path / CLASS_LIST
        names = dict(enumerate(line for _, line in read_lines(source))) if source.is_file() else {}
    else:
        source = class_list_beside(path) or path
        names = read_coco(source).categories if source != path and _is_from_predict(source) else {}
    if not names:
        return None
    remedy = (
        f"If they are the same classes in the same order, give --first-class-id {min(names)} "
        "(for `compare`, -a or -b after its name; in a suite, first_class_id)."
    )
    ids = list(names)
    return [ids[place] for place in places_among(source, list(names.values()), classes, remedy)]


def places_among(source: Path, names: Sequence[str], classes: Sequence[str], remedy: str = "") -> list[int]:
    """The place of each of `classes` among `names`, which must be the same classes in any order."""
    for spelling in (str, plain):
        theirs, ours = list(map(spelling, names)), list(map(spelling, classes))
        if theirs == ours:
            return list(range(len(ours)))
        if sorted(theirs) == sorted(ours) and len(set(ours)) == len(ours):
            return [theirs.index(name) for name in ours]
    extra = listed([name for name in names if plain(name) not in ours], 10)
    lacking = listed([name for name in classes if plain(name) not in theirs], 10)
    raise InputError(
        f"{source}: the predictions were made for other classes. Only they have: {extra or 'none'}. "
        f"Only the dataset has: {lacking or 'none'}. {remedy}".strip()
    )


def _is_from_predict(path: Path) -> bool:
    content = decode(read_json(path), path, Any, "It should list the classes of the predictions beside it")
    return isinstance(content, dict) and content.get("annotations") == [] and "categories" in content
