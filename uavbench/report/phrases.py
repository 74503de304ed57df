"""Pieces of text that several kinds of table and note share."""

from collections.abc import Iterable, Iterator

from uavbench.config.schema import Inference
from uavbench.config.tables import Quote, TableSpec
from uavbench.report.measurements import Measurements
from uavbench.report.table import Note
from uavbench.report.timings import RowKey


def slicing_note(settings: Inference) -> str:
    """Return a sentence on the tiles, with a space before it, or nothing if there are none."""
    tiles = f"tiles of {settings.slice_size} px that overlap by {settings.slice_overlap:.0%} or more"
    return f" Each image is seen whole and in {tiles}." if settings.slice_size else ""


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, as in "2 epochs" or "1 epoch"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def on_topic(topic: str, notes: Iterable[str]) -> list[str]:
    """Give the notes a topic, and keep their brief forms."""
    return [Note(note, topic, brief=note.brief if isinstance(note, Note) else None) for note in notes]


def row_label(measured: Measurements, key: RowKey) -> str:
    """Return the row's label, with its dataset if the table has several."""
    label = measured.variant(key).label
    return f"{label} on {measured.grid.cards[key[1]].title}" if len(measured.spec.datasets) > 1 else label


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Gather the second items under the first, in their order and without repeats."""
    groups: dict[str, list[str]] = {}
    for group, item in dict.fromkeys(pairs):
        groups.setdefault(group, []).append(item)
    return groups


def shared_notes(measured: Measurements, texts: dict[str, list[str]], where: str = "") -> Iterator[str]:
    """Make one note of each of the variants' texts, which names all the variants that have this text."""
    for text, names in grouped((text, name) for name, own in texts.items() for text in own).items():
        labels = ", ".join(measured.suite.variants[name].label for name in names)
        ending = f"{where}: {text}."
        if len(names) < len(texts) or len(names) == 1:
            yield labels + ending
        elif measured.spec.reported:
            yield f"Measured rows{ending}"
        else:
            yield Note(f"Measured rows{ending}", brief=f"All rows{ending}")


def _sources(spec: TableSpec) -> list[str]:
    return list(dict.fromkeys(quote.source for quote in spec.reported))


def quoted_label(label: str, quote: Quote, spec: TableSpec) -> str:
    """Return the label of a quoted row, with the number of its source."""
    return f"{label} (quoted, {_sources(spec).index(quote.source) + 1})"


def source_notes(spec: TableSpec) -> list[str]:
    """Return a note for each source, in the order of their numbers."""
    return [
        f"Quoted, {number}: {source}. Not measured here." for number, source in enumerate(_sources(spec), 1)
    ]
