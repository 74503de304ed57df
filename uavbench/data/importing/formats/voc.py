"""Pascal VOC's format, which HIT-UAV and DIOR use: an XML file for each image."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from uavbench.config.schema import SPLITS, Split
from uavbench.data.cards import Card, read_split_list
from uavbench.data.coco_file import IGNORING_FLAGS, around_turned
from uavbench.data.importing.formats.base import (
    TURNED,
    UNLABELLED,
    Box,
    Labels,
    PairedReader,
    SourceObject,
    numbers,
)
from uavbench.data.importing.sources import Files, Source
from uavbench.data.names import IMAGE_SUFFIXES, SPLIT_WORD, plain, split_named_by
from uavbench.errors import InputError
from uavbench.util.files import read_small_file

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_NOT_LABELS = ("orientedboundingboxes",)  # DIOR's, under the same file names as its horizontal ones
_NOT_IMAGES = ("segmentationclass", "segmentationobject")  # Pascal VOC's masks


class VocReader(PairedReader):
    """Reads XML labels, which are split by lists or by folders."""

    def __init__(self, source: Source, card: Card) -> None:
        super().__init__(source, card)
        xml = [folder for folder in source.holding({".xml"}) if plain(folder.name) not in _NOT_LABELS]
        if not xml:
            raise InputError(f"{source}: holds no XML labels. Is it the right dataset, and complete?")
        images = [f for f in source.holding(IMAGE_SUFFIXES) if plain(f.name) not in _NOT_IMAGES]
        images = [folder for folder in images if plain(folder.name).startswith("jpegimages")] or images
        if card.splits:
            self.add_split("train", *self._index(images, xml))
            return
        if lists := self._split_lists():
            pictures, label_files = self._index(images, xml)
            self.images, self.label_files = dict.fromkeys(lists, pictures), dict.fromkeys(lists, label_files)
            self.splits = lists
            return
        for split in SPLITS:
            folders = [[f for f in found if source.split_of(f) == split] for found in (images, xml)]
            if folders[1]:
                self.add_split(split, *self._index(*folders))
        if strays := [folder for folder in xml if not source.split_of(folder)]:
            raise InputError(
                f"{strays[0]}: nothing says which split these labels are in. Add ImageSets/Main/train.txt, "
                "val.txt and test.txt, or folders with those names, or `split_lists` in the card"
            )

    def labels(self, split: Split, name: str) -> Labels:
        if self.card.is_users_data and name not in self.label_files[split]:
            return Labels(remarks={UNLABELLED})  # labelling tools write no file for an empty image
        path = self.label_files[split][name]
        root = _read_xml(path)
        for element in root.iter():
            element.tag = element.tag.lower()
        if root.tag != "annotation":
            raise InputError(f"{path}: the outermost element is <{root.tag}>, not <annotation>")
        found = Labels()
        for number, element in enumerate(root.iter("object"), 1):
            place = f"{path}: object {number}"
            found.add(place, partial(self._parse, found, place, element))
        parts = root.findall(".//object/part//bndbox")
        if parts:
            found.remarks.add("parts of objects, which are left out")
        if len(root.findall(".//bndbox")) > len(root.findall(".//object[bndbox]")) + len(parts):
            found.faults.append(f"{path}: has a <bndbox> that is not the one box of an <object>")
        if root.findtext("size/width", "").strip():
            try:
                size = _number(root, "size/width"), _number(root, "size/height")
                found.stated_size = size if all(size) else None  # some tools write 0 for "not known"
            except ValueError as error:
                found.faults.append(f"{path}: {error}")
        return found

    def _index(self, images: list[Path], xml: list[Path]) -> tuple[Files, Files]:
        pictures = self.source.files(images or xml, IMAGE_SUFFIXES, "image")
        return pictures, self.source.files(xml, {".xml"}, "XML label file")

    def _split_lists(self) -> dict[Split, list[str]]:
        folder = next((name for name in ("Main", "ImageSets") if self.source.called(name)), None)
        if not folder:
            return {}
        lists = Files([self.source.watch(self.source.folder(folder))], {".txt"}, "split list")
        # Sorted so that val.txt wins over valid.txt.
        stems = sorted(filter(SPLIT_WORD.fullmatch, lists.by_stem), key=len, reverse=True)
        named = {split_named_by(Path(stem)): stem for stem in stems}
        return {split: read_split_list(lists[named[split]]) for split in SPLITS if split in named}

    def _parse(self, found: Labels, place: str, element: Element) -> SourceObject:
        name = element.findtext("name") or element.findtext("possibleresult/name", "")  # FAIR1M's
        label = self.label(name.strip())
        # CVAT writes what VOC has no tag for as attributes.
        extras = element.iterfind("attributes/attribute")
        stated = {extra.findtext("name", ""): extra.findtext("value", "") for extra in extras}
        ignored = label < 0
        for tag in IGNORING_FLAGS:
            for text in (element.findtext(tag, ""), stated.get(tag, "")):
                if (flag := _FLAGS.get(text.strip().lower())) is None:
                    raise ValueError(f"<{tag}> should be 0 or 1, not '{text.strip()}'")
                ignored |= flag
        truncated = _FLAGS.get(element.findtext("truncated", "").strip().lower())
        attributes = {"truncation": 1} if truncated else {}
        box = _box(found, element, stated.get("rotation") or "0")
        return SourceObject(place, box, label, ignored, attributes)


def _read_xml(path: Path) -> Element:
    raw = read_small_file(path)
    content: str | bytes = raw
    # As text, so that a file which was saved again as UTF-8 may still declare its old encoding.
    with suppress(UnicodeDecodeError):
        content = raw.decode("utf-8-sig")
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ParseError, ValueError, LookupError) as error:
        cause = (
            "not UTF-8 text; save it as UTF-8" if isinstance(content, bytes) else f"not valid XML: {error}"
        )
        raise InputError(f"{path}: {cause}") from error


def _box(found: Labels, element: Element, rotation: str) -> Box:
    points = [numbers((point.text or "").split(",")) for point in element.iterfind("points/point")]
    if points and element.find("bndbox") is None:
        if any(len(point) != 2 for point in points):
            raise ValueError("each <point> should be two numbers, as in 10,20")
        found.remarks.add(TURNED)
        xs, ys = zip(*points, strict=True)
        return min(xs), min(ys), max(xs), max(ys)
    x1, y1, x2, y2 = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    if not (degrees := numbers([rotation])):
        raise ValueError(f"the rotation should be a number, not '{rotation}'")
    if degrees[0] % 180 == 0 or x2 < x1 or y2 < y1:
        return x1, y1, x2, y2
    found.remarks.add(TURNED)
    x, y, width, height = around_turned(x1, y1, x2 - x1, y2 - y1, degrees[0])
    return x, y, x + width, y + height


def _number(element: Element, tag: str) -> float:
    text = element.findtext(tag)
    if text is None:
        raise ValueError(f"has no <{tag}>")
    if not (value := numbers([text])):
        raise ValueError(f"<{tag}> should be a number, not '{text.strip()}'")
    return value[0]
