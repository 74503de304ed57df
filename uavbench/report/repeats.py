"""Notes that an earlier table of the same report has already, so that a reader gets them once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from uavbench.report.phrases import grouped
from uavbench.report.table import Note, Table


@dataclass(frozen=True)
class Repeat:
    """The notes that a table shares with an earlier one."""

    name: str  # of the earlier table
    title: str
    topics: list[str]
    notes: list[str]

    @property
    def sentence_start(self) -> str:
        """The words that go before the reference to the earlier table."""
        *others, last = self.topics
        topics = f"{', '.join(others)} and {last}" if others else last
        return f"For the notes on {topics}, see"

    def other_notes(self, table: Table) -> list[str]:
        """Return the notes that are the table's own."""
        return [note for note in table.notes if note not in self.notes]


def find_repeat(table: Table, earlier: Mapping[str, Table]) -> Repeat | None:
    """Find the earlier table with the most in common. A topic counts only if all its notes are the same."""
    own, repeats = _by_topic(table), []
    for name, other in earlier.items():
        theirs = _by_topic(other)
        if topics := [topic for topic in own if own[topic] == theirs.get(topic)]:
            repeats.append(Repeat(name, other.title, topics, [note for t in topics for note in own[t]]))
    return max(repeats, key=lambda repeat: len(repeat.notes), default=None)


def without_repeat(table: Table, repeat: Repeat | None) -> Table:
    """Return the table for a page that also shows the earlier one."""
    if not repeat:
        return table
    return replace(table, notes=[*repeat.other_notes(table), f'{repeat.sentence_start} "{repeat.title}".'])


def _by_topic(table: Table) -> dict[str, list[str]]:
    return grouped((note.topic, note) for note in table.notes if isinstance(note, Note) and note.topic)
