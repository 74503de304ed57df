"""A card with `based_on` divides the images of another dataset by its own split lists."""

from pathlib import Path

from uavbench.config.schema import Split
from uavbench.data.cards import Card, load_card
from uavbench.data.dataset import Dataset, LabelledImage, Manifest
from uavbench.data.names import listed
from uavbench.errors import InputError, raise_faults
from uavbench.util.files import bundled, value_digest


def base_is_here(card: Card) -> bool:
    """Say whether the card or the data.yaml that this card is based on is on this machine."""
    name = str(card.facts.based_on)
    return name in bundled("dataset") or (card.path.parent / Path(name).expanduser()).is_file()


def base_card(card: Card) -> Card:
    """Load the card that this one is based on."""
    base = load_card(str(card.facts.based_on), card.path.parent)
    if base.facts.based_on:
        raise InputError(f"{card.path}: {base.path} is itself based on {base.facts.based_on}; name that one")
    return base


def state_of_base(manifest: Manifest) -> str:
    """Give a digest that changes whenever the base's images, labels or decoding do."""
    return value_digest([manifest.made_with, manifest.label_files, manifest.class_ids])


def class_ids_of(base: Dataset) -> list[int]:
    """Give the numbers that the classes have in the base's files."""
    return base.class_ids(next(iter(base.manifest.splits)))


def pooled_images(base: Dataset) -> list[LabelledImage]:
    """List the images of all splits. If two splits share a name, every name gets its split in front."""
    pairs = [(split, image) for split in base.manifest.splits for image in base.labels(split).images]
    names_repeat = len({image.id for _, image in pairs}) < len(pairs)
    ids_repeat = len({image.source_id for _, image in pairs}) < len(pairs)
    for split, image in pairs:
        if names_repeat:
            image.id = f"{split}/{image.id}"
        if ids_repeat:
            image.source_id = None
    return [image for _, image in pairs]


def divided(card: Card, base: Dataset) -> tuple[dict[Split, list[LabelledImage]], list[str]]:
    """Give the images of each of the card's splits, and the notes on them."""
    if card.facts.classes != base.manifest.classes:
        classes = ", ".join(base.manifest.classes)
        raise InputError(f"{card.path}: its classes should be those of {base.card.title}: {classes}")
    images = {image.id: image for image in pooled_images(base)}
    faults = [f"{card.path}: the {split} list is empty" for split, names in card.splits.items() if not names]
    first_split: dict[str, Split] = {}
    for split, names in card.splits.items():
        for name in names:
            if name not in images:
                faults.append(f"{card.path}: {base.card.title} has no image '{name}'")
            elif (first := first_split.setdefault(name, split)) != split:
                faults.append(f"'{name}' is listed in more than one split: {first} and {split}")
    raise_faults(faults)
    notes = [f"This is a new split of {base.card.title}, so scores on its own split are not comparable."]
    if base.manifest.partial:
        notes.append(f"It was made from a partial or altered copy: {base.manifest.partial}.")
    if unlisted := sorted(images.keys() - first_split.keys()):
        notes.append(f"{len(unlisted):,} images are in no split list, and are left out: {listed(unlisted)}.")
    return {split: [images[name] for name in names] for split, names in card.splits.items()}, notes
