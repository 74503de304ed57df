"""What a report needs of a dataset's card. It is kept among the results, for machines without that file."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from uavbench.config.suite import Suite
from uavbench.data.cards import Card, CardFile, Format
from uavbench.experiment.grid import Grid
from uavbench.store.layout import stored_card_path
from uavbench.store.records import Stored
from uavbench.util.files import bundled

FileName = Annotated[str, Field(pattern=r"^[^/\x00]*[^/\x00.][^/\x00]*$")]  # it leads to no other folder


class StoredCard(Stored):
    """A card without its paths and its lists of images."""

    name: FileName
    digest: FileName
    title: str
    label_format: Format
    classes: list[str] = Field(min_length=1)
    credit: str | None = None
    caveat: str | None = None
    folds: list["StoredCard"] = []

    @classmethod
    def of(cls, card: Card) -> Self:
        """Keep what finds the card's runs, and what its tables say of it."""
        facts = card.facts
        return cls(
            name=card.name,
            digest=card.digest,
            title=card.title,
            label_format=facts.format,
            classes=facts.classes,
            credit=facts.credit,
            caveat=facts.caveat,
            folds=[StoredCard.of(fold) for fold in card.folds],
        )

    def card(self, absent_file: Path) -> Card:
        """Return a card whose data is at `absent_file`, and so not on this machine."""
        facts = CardFile.model_construct(  # unchecked, since it lacks the keys that say how to read the data
            title=self.title,
            format=self.label_format,
            classes=self.classes,
            path=absent_file.name,
            credit=self.credit,
            caveat=self.caveat,
        )
        folds = tuple(fold.card(absent_file / fold.name) for fold in self.folds)
        return Card(self.name, absent_file, str(absent_file), facts, {}, self.digest, folds)


def store_cards(grid: Grid) -> None:
    """Keep the cards of the user's own datasets among the results."""
    for written, card in grid.cards.items():
        if written not in bundled("dataset"):
            StoredCard.of(card).write(stored_card_path(grid.results, grid.suite.file.path.stem, written))


def cards_of_absent_files(suite: Suite, results: Path) -> dict[str, Card]:
    """Return the stored card of each of the suite's datasets whose own file is not on this machine."""
    found = {}
    for written in suite.datasets:
        path = suite.folder / Path(written).expanduser()
        stored = StoredCard.read_if_there(stored_card_path(results, suite.file.path.stem, written))
        if stored and not path.exists():
            found[written] = stored.card(path)
    return found
