"""Whether a user's data is on this machine, and whether it still is what was prepared."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from uavbench.data.cards import Card
from uavbench.data.data_yaml import DataYaml
from uavbench.data.dataset import Origin
from uavbench.data.importing.archives import ARCHIVE_SUFFIXES
from uavbench.data.importing.download import download_path
from uavbench.data.importing.formats.choose import open_reader
from uavbench.data.importing.formats.yolo_layout import YoloLayout
from uavbench.data.importing.sources import YAML_SUFFIXES, Source, entries, stamp
from uavbench.data.names import IMAGE_SUFFIXES
from uavbench.errors import InputError
from uavbench.util.yamlfile import YamlFile


def has_changed(origin: Origin) -> bool:
    """Whether a source was edited since it was read. One that is gone as a whole was not edited."""
    gone = [path for path in origin.sources if not path.exists()]
    if gone == origin.sources:
        return False
    here = (path for path in origin.stamps if not any(map(path.is_relative_to, gone)))
    return any(stamp(path) != origin.stamps[path] for path in here)


def source_is_here(card: Card, given: Sequence[Path]) -> bool:
    """Say whether the data that a card names, or else the `given` data, is on this machine."""
    if paths := [card.data_path] if card.data_path else given:
        return any(_has_images(path, card) for path in paths)
    archives = [download_path(download) for download in card.facts.downloads]
    return card.is_users_data and bool(archives) and all(path.is_file() for path in archives)


def _has_images(path: Path, card: Card) -> bool:
    """Whether any of a source's images is here. Its label files may have been copied without them."""
    if not path.exists():
        return False
    if path.is_dir():
        return _folder_has_images(path, card)
    source = Source([path.parent], path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return YoloLayout(source, [], []).has_images(YamlFile(path).parse(DataYaml), path)
    if path.suffix.lower() == ".json":
        return _reader_finds_an_image(source, card)
    return True  # an archive


def _folder_has_images(folder: Path, card: Card) -> bool:
    source = Source([folder])
    with suppress(InputError):
        if _reader_finds_an_image(source, card):
            return True
    # The labels may be packed or broken. The figures of a report, which lie beside its text, are no data.
    pictured = set(source.holding(IMAGE_SUFFIXES)) - set(source.holding({".md", ".tex", ".pdf"}))
    names = (entry.name.lower() for inner in source.folders for entry in entries(inner))
    return bool(pictured) or any(name.endswith(ARCHIVE_SUFFIXES) for name in names)


def _reader_finds_an_image(source: Source, card: Card) -> bool:
    reader = open_reader(source, card)
    for split, names in reader.splits.items():
        for name in names:
            with suppress(InputError):
                return reader.image(split, name).exists()
    return False
