"""A file that lists the cards of a dataset's folds. A table pools their runs into one row."""

from pathlib import Path

from pydantic import Field

from uavbench.config.schema import Settings
from uavbench.data.cards import Card, CardFile, load_card
from uavbench.data.importing.sources import YAML_SUFFIXES
from uavbench.errors import InputError
from uavbench.util.files import locate, value_digest
from uavbench.util.yamlfile import YamlFile

MAX_FOLDS = 20


class FoldsFile(Settings):
    """The keys of the file."""

    title: str | None = None
    folds: list[str] = Field(min_length=2, max_length=MAX_FOLDS)  # cards, by their paths from this file


def load_card_or_folds(name: str, relative_to: Path) -> Card:
    """Load a dataset of a suite. For a file of folds, the card holds theirs."""
    path = locate("dataset", name, relative_to)
    file = YamlFile(path) if path.is_file() and path.suffix.lower() in YAML_SUFFIXES else None
    if not file or not isinstance(file.content, dict) or "folds" not in file.content:
        return load_card(name, relative_to)
    written = file.parse(FoldsFile)
    folds = tuple(load_card(fold, path.parent) for fold in written.folds)
    first = folds[0].facts
    if any(fold.facts.classes != first.classes for fold in folds):
        raise InputError(file.fault(("folds",), "all folds must have the same classes, in the same order"))
    if len({fold.identity for fold in folds}) < len(folds):
        raise InputError(file.fault(("folds",), "a fold is listed twice"))
    facts = CardFile.model_construct(  # unchecked, since only the folds say how to read the data
        title=written.title, format=first.format, classes=first.classes, caveat=first.caveat
    )
    return Card(path.stem, path, str(path), facts, {}, value_digest([fold.digest for fold in folds]), folds)
