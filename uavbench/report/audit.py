"""What `data check` prints."""

from collections.abc import Callable, Iterator

from uavbench.data.audit import BIN_STARTS, MIN_BOXES, MIN_IMAGES, Audit, SplitAudit
from uavbench.data.similar import SIDE, THRESHOLD
from uavbench.report.table import UNDEFINED, Row, Table

LISTED_PAIRS = 10


def audit_tables(found: Audit) -> Iterator[Table]:
    """Make the tables of `data check`, leaving out those that would be empty."""

    def row(label: str, cell: Callable[[SplitAudit], str]) -> Row:
        return Row([label, *map(cell, found.splits.values())])

    def share(size: str) -> Row:
        label = f"Size in px: {size}"
        return row(label, lambda s: f"{s.sizes[size]:,} ({s.sizes[size] / max(1, s.boxes):.0%})")

    rows = [
        *map(share, BIN_STARTS),
        row("Median size, px", lambda s: UNDEFINED if s.median_size is None else f"{s.median_size:.1f}"),
        row("Boxes in an image, mean", lambda s: f"{s.density.mean:.1f}"),
        row("Boxes in an image, median", lambda s: f"{s.density.median:g}"),
        row("Boxes in an image, most", lambda s: f"{s.density.most:,}"),
        row("Images with none", lambda s: f"{s.density.empty_images:,}"),
        row("Images with over 100", lambda s: f"{s.density.over_100:,}"),
        row("Images with over 300", lambda s: f"{s.density.over_300:,}"),
        row("Repeated boxes", lambda s: f"{s.repeated_boxes:,}"),
    ]
    note = "Only scored boxes are counted. A size is the square root of the area, in the image's own pixels."
    yield Table("Sizes and crowding", ["", *found.splits], rows, notes=[note])
    if found.rare_classes:
        rows = [
            Row([rare.name, rare.split, str(rare.boxes), str(rare.images)]) for rare in found.rare_classes
        ]
        note = f"These have under {MIN_BOXES} boxes or {MIN_IMAGES} images, so their AP is unreliable."
        yield Table("Rare classes", ["Class", "Split", "Boxes", "Images"], rows, 2, [note])
    if found.leaks:
        yield _leak_table(found)
    if found.near_duplicates:
        yield _pair_table(found)


def _leak_table(found: Audit) -> Table:
    rows = []
    for leak in found.leaks:
        images = found.splits[leak.split].images
        counts = (leak.near_duplicates, leak.same_group)
        cells = ["not known" if n is None else f"{n:,} of {images:,} ({n / images:.0%})" for n in counts]
        rows.append(Row([leak.split, leak.into, *cells]))
    leaks = any(leak.near_duplicates or leak.same_group for leak in found.leaks)
    notes = [
        "Scores on these images partly measure scenes already seen." if leaks else "None was found.",
        f"Near-duplicates have {SIDE} x {SIDE} thumbnails that correlate at {THRESHOLD} or more. "
        "This does not find frames that only overlap.",
    ]
    headers = ["Split", "Compared with", "Images with a near-duplicate", "Images of a shared capture group"]
    return Table("Leaks between splits", headers, rows, 2, notes)


def _pair_table(found: Audit) -> Table:
    pairs = sorted(found.near_duplicates, key=lambda pair: pair.splits[0] == pair.splits[1])
    across = sum(pair.splits[0] != pair.splits[1] for pair in pairs)
    note = f"Pairs across splits: {across:,}. Within a split: {len(pairs) - across:,}."
    if len(pairs) > LISTED_PAIRS:
        note += " Those across splits come first, and --json lists all."
    rows = []
    for pair in pairs[:LISTED_PAIRS]:
        images = [f"{name} ({split})" for name, split in zip(pair.images, pair.splits, strict=True)]
        rows.append(Row([*images, f"{pair.correlation:.3f}"]))
    return Table("Near-duplicates", ["Image", "Image", "Correlation"], rows, 2, [note])
