"""Whether a copy is the dataset that its card describes."""

from collections.abc import Iterator

from uavbench.config.schema import Split
from uavbench.data.cards import Card, ExpectedCounts, load_card
from uavbench.data.dataset import SplitSummary
from uavbench.data.importing.formats.base import Reader
from uavbench.errors import InputError
from uavbench.util.files import bundled

AREA_TOLERANCE = 0.01


def require_same_dataset(reader: Reader) -> None:
    """Refuse one built-in dataset under another's name, and say which one it is."""
    card, found = reader.card, {split: len(names) for split, names in reader.splits.items()}
    if card.is_users_data or card.facts.scenes:
        return
    for other in map(load_card, bundled("dataset")):
        sizes = {split: counts.images for split, counts in other.facts.counts.items()}
        if sizes == found and other.facts.classes != card.facts.classes and not other.facts.scenes:
            raise InputError(
                f"{reader.source}: by its counts this is {other.title}; prepare it as {other.name}"
            )


def difference_from_card(summaries: dict[Split, SplitSummary], card: Card) -> str | None:
    """Say how a copy differs from the card's counts, or give None if it does not."""
    differences = [
        f"{split} {text}"
        for split, expected in card.facts.counts.items()
        if (text := next(_differences(summaries.get(split), expected), None))
    ]
    return ", ".join(differences) or None


def _differences(found: SplitSummary | None, expected: ExpectedCounts) -> Iterator[str]:
    """The coarsest first."""
    if not found or found.images != expected.images:
        yield f"has {found.images if found else 0:,} of {expected.images:,} images"
        return
    boxes = sum(expected.per_class) if expected.per_class else expected.boxes
    if boxes is not None and found.boxes != boxes:
        yield f"has {found.boxes:,} boxes in place of {boxes:,}"
    if expected.per_class:
        for (name, count), wanted in zip(found.per_class.items(), expected.per_class, strict=True):
            if count != wanted:
                yield f"has {count:,} boxes of {name} in place of {wanted:,}"
    if expected.ignored is not None and found.ignored_boxes != expected.ignored:
        yield f"has {found.ignored_boxes:,} ignored boxes in place of {expected.ignored:,}"
    if expected.area and abs(found.area / expected.area - 1) > AREA_TOLERANCE:
        yield f"is resized, with boxes of {found.area / expected.area:.0%} of their area"
