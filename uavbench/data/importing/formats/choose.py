"""Which reader a source needs. A well-known dataset is often passed on in another format than its own."""

from collections.abc import Callable, Sized
from pathlib import Path

from uavbench.data.cards import Card, Format
from uavbench.data.coco_file import looks_like_coco
from uavbench.data.importing.formats import ai_tod, dota, uavdt
from uavbench.data.importing.formats.base import Reader
from uavbench.data.importing.formats.coco import CocoReader
from uavbench.data.importing.formats.nwpu import NwpuReader
from uavbench.data.importing.formats.visdrone import VisDroneReader
from uavbench.data.importing.formats.voc import VocReader
from uavbench.data.importing.formats.yolo import YoloReader
from uavbench.data.importing.sources import Source
from uavbench.data.names import plain
from uavbench.data.synthetic import SyntheticReader

READERS: dict[Format, type[Reader]] = {
    "ai-tod": ai_tod.AiTodReader,
    "coco": CocoReader,
    "dota": dota.DotaReader,
    "nwpu": NwpuReader,
    "synthetic": SyntheticReader,
    "uavdt": uavdt.UavdtReader,
    "visdrone": VisDroneReader,
    "voc": VocReader,
    "yolo": YoloReader,
}
# These formats are looked for only under their own cards.
_OWN_LABELS: dict[Format, Callable[[Source], Sized]] = {
    "ai-tod": ai_tod.label_files,
    "dota": dota.label_folders,
    "uavdt": uavdt.label_files,
}


def open_reader(source: Source, card: Card) -> Reader:
    """Open a source with the reader for the format that it is in."""
    if source.named_file:
        return READERS["coco" if source.named_file.suffix.lower() == ".json" else "yolo"](source, card)
    # A re-packaged copy of a built-in dataset need not have the folder.
    if card.facts.folder and (card.is_users_data or source.called(card.facts.folder)):
        source = source.within(source.folder(card.facts.folder))
    if (find := _OWN_LABELS.get(card.facts.format)) and find(source):
        return READERS[card.facts.format](source, card)
    texts = {plain(part) for folder in source.holding({".txt"}) for part in folder.parts[-2:]}
    present: dict[Format, bool] = {
        "nwpu": "groundtruth" in texts,
        "visdrone": "annotations" in texts,
        "voc": bool(source.holding({".xml"})),
        "yolo": "labels" in texts,
        "coco": any(_holds_coco_labels(file, source, card) for file in source.find({".json"})),
    }
    general: list[Format] = [] if card.is_users_data else ["voc", "yolo", "coco"]
    found = next((name for name in (card.facts.format, *general) if present.get(name)), card.facts.format)
    return READERS[found](source, card)


def _holds_coco_labels(file: Path, source: Source, card: Card) -> bool:
    """A card with its own split lists needs no file for each split."""
    return bool(source.split_of(file)) or (bool(card.splits) and looks_like_coco(file))
