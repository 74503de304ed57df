"""`data split`: write a card with split lists for a folder or a dataset."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from uavbench.data.cards import load_card
from uavbench.data.dataset import Dataset
from uavbench.data.folds import MAX_FOLDS
from uavbench.data.importing.prepare import prepare
from uavbench.data.importing.sources import YAML_SUFFIXES
from uavbench.data.splitting.divide import Division, Wanted, divide
from uavbench.data.splitting.pool import Pool, open_pool
from uavbench.errors import InputError
from uavbench.util.files import write_text
from uavbench.util.yamlfile import yaml_text

DEFAULT_FRACTIONS = (70.0, 10.0, 20.0)


@dataclass(frozen=True)
class NewSplit:
    """The prepared dataset, or one for each fold, and what the user should know about the split."""

    datasets: list[Dataset]
    notes: list[str]


def split(
    source: str,
    out: Path,
    fractions: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    flights: str | None = None,
) -> NewSplit:
    """Split the images, write the card `out` with its lists, and prepare it. No file is replaced."""
    if out.suffix.lower() not in YAML_SUFFIXES:
        raise InputError(f"--out {out}: should end in .yaml")
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"--folds {folds}: expected a number from 2 to {MAX_FOLDS}")
    wanted = Wanted(_shares(fractions, folds), folds, seed, _pattern(flights))
    pool = open_pool(source, out.parent)
    division = divide(pool, wanted)
    cards = [out.with_stem(f"{out.stem}-fold-{n}") for n in range(1, folds + 1)] if folds else [out]
    texts = _texts(pool, division, wanted, out, cards)
    for path, text in texts.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != text.encode()):
            raise InputError(
                f"{path}: exists and would change, and runs on it would become stale. "
                "Name another --out, or delete the earlier card and its lists first"
            )
    for path, text in texts.items():
        write_text(path, text)
    datasets = [prepare(load_card(str(card)), known=pool.known) for card in cards]
    return NewSplit(datasets, [*pool.notes, *division.notes])


def _shares(fractions: str | None, folds: int | None) -> list[float]:
    if fractions is None:
        return list(DEFAULT_FRACTIONS[:2] if folds else DEFAULT_FRACTIONS)
    try:
        shares = [float(part) for part in re.split("[,/:]", fractions.replace("%", ""))]
    except ValueError:
        shares = []
    if shares[2:] == [0]:
        shares.pop()
    if folds and len(shares) == 3:
        raise InputError(
            f"--fractions {fractions}: with --folds, each fold is the test split in turn. "
            "Give two numbers, such as 90,10, to divide the other images into train and val"
        )
    is_whole = any(math.isclose(sum(shares), whole, rel_tol=0.011) for whole in (1, 100))
    if len(shares) not in (2, 3) or min(shares) <= 0 or not is_whole:
        raise InputError(
            f"--fractions {fractions}: expected the percentages of train, val and test, such as 70,10,20, "
            "or of train and val alone. They must be above 0 and add up to 100"
        )
    return shares


def _pattern(flights: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(flights) if flights else None
    except re.error as error:
        raise InputError(f"--flights {flights}: not a regular expression: {error}") from error


def _texts(pool: Pool, division: Division, wanted: Wanted, out: Path, cards: list[Path]) -> dict[Path, str]:
    """Give the content of each file to write. The card `out` comes last."""
    shares = " / ".join(f"{100 * share:.3g}" for share in wanted.split_shares())
    comment = f"# Written by `uavbench data split`, with the seed {wanted.seed} and the shares {shares}.\n"
    texts = {}
    for number, (card, splits) in enumerate(zip(cards, division.folds, strict=True), 1):
        # In a folder of their own: beside the images, they would be taken for YOLO labels.
        folder = f"{out.stem}-splits/fold-{number}" if wanted.folds else f"{out.stem}-splits"
        lists = {name: f"{folder}/{name}.txt" for name in splits}
        for name, places in splits.items():
            images = (pool.images[place] for place in places)
            lines = sorted(f"{image.id}{Path(image.file).suffix}\n" for image in images)
            texts[out.parent / lists[name]] = "".join(lines)
        texts[card] = comment + yaml_text(pool.card_keys | {"split_lists": lists})
    if wanted.folds:
        texts[out] = comment + yaml_text({"folds": [card.name for card in cards]})
    return texts
