"""Scoring a run on another dataset than the one that it was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uavbench.data.cards import Card
from uavbench.data.names import plain
from uavbench.errors import unknown
from uavbench.metrics.detections import Truth
from uavbench.util.files import value_digest
from uavbench.util.yamlfile import Place

ClassMap = Mapping[str, str | None]


@dataclass(frozen=True)
class Transfer:
    """The dataset that a run is scored on, and what the model's classes are called there."""

    card: Card
    classes: dict[str, str]  # by the model's class; the detections of the others are dropped

    @classmethod
    def between(cls, source: Card, target: Card, class_map: ClassMap) -> "Transfer | None":
        """Match the classes by `class_map`, and the others by their names. None for the same dataset."""
        if source.identity == target.identity:
            return None
        known = _by_spelling(target.facts.classes)
        classes = {}
        for name in source.facts.classes:
            wanted = class_map.get(name, name)
            # An entry may be meant for another of the table's datasets.
            if wanted is not None and (found := _find(wanted, known) or _find(name, known)):
                classes[name] = found
        return cls(target, classes)

    @property
    def tag(self) -> str:
        """What tells the files of these scores from the run's others."""
        return f"on-{self.card.name}-{value_digest([self.card.digest, self.classes])}"

    @property
    def unscored(self) -> list[str]:
        """The dataset's classes that the model cannot detect."""
        return [name for name in self.card.facts.classes if name not in self.classes.values()]

    def shared_part(self, truth: Truth) -> Truth:
        """Drop the objects of the unscored classes, which then take no part in any mean."""
        return truth[~np.isin(truth.labels, [truth.classes.index(name) for name in self.unscored])]


def transfer_faults(
    source: Card, targets: Sequence[Card], class_map: ClassMap
) -> Iterator[tuple[Place, str]]:
    """Yield what is wrong with a table's `trained_on` and `class_map`."""
    transfers = [own for target in targets if (own := Transfer.between(source, target, class_map))]
    if not transfers:
        yield ("trained_on",), "has no effect, since the table has no other dataset"
        return
    known = _by_spelling([name for own in transfers for name in own.card.facts.classes])
    for name, wanted in class_map.items():
        if name not in source.facts.classes:
            yield ("class_map", name), unknown(f"class of {source.title}", name, source.facts.classes)
        elif wanted is not None and not _find(wanted, known):
            yield ("class_map", name), unknown("class to score as", wanted, dict.fromkeys(known.values()))
    for own in transfers:
        if not own.classes:
            message = (
                f"{own.card.title} has none of the classes of {source.title}. Say what they are called "
                f"there, as in class_map: {{{source.facts.classes[0]}: {own.card.facts.classes[0]}}}"
            )
            yield ("trained_on",), message


def _by_spelling(classes: Sequence[str]) -> dict[str, str]:
    return {plain(name): name for name in classes} | {name: name for name in classes}


def _find(name: str, known: Mapping[str, str]) -> str | None:
    return known.get(name) or known.get(plain(name))
