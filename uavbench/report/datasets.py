"""Tables of a dataset's counts."""

from typing import Any

from uavbench.config.schema import SPLITS
from uavbench.data.cards import load_card
from uavbench.data.dataset import Dataset, open_dataset
from uavbench.experiment.dataset_counts import dataset_counts
from uavbench.experiment.grid import Grid
from uavbench.report.phrases import quoted_label, source_notes
from uavbench.report.table import Row, Table
from uavbench.store.layout import home
from uavbench.util.files import bundled

_TOTALS = {
    "images": "Images",
    "boxes": "Scored boxes",
    "ignored_boxes": "Ignored boxes",
    "empty_boxes": "Without area",
    "clipped_boxes": "Clipped to the image",
}


def catalogue() -> list[dict[str, Any]]:
    """The built-in datasets, as `data list` tells of them."""
    found = []
    for card in map(load_card, bundled("dataset")):
        dataset, sizes = open_dataset(card), [own.mirrors[0].size for own in card.facts.downloads]
        state = "not prepared"
        if dataset:
            state = "partial" if dataset.manifest.partial else "ready"
        entry = {
            "name": card.name,
            "title": card.title,
            "classes": card.facts.classes,
            "images": {split: counts.images for split, counts in card.facts.counts.items()},
            "download_bytes": sum(filter(None, sizes)) if all(sizes) else None,
            "state": state,
            "credit": card.facts.credit,
        }
        found.append(entry)
    return found


def catalogue_table() -> Table:
    """Make the table of `data list`."""
    datasets, rows = catalogue(), []
    for item in datasets:
        size = item["download_bytes"]
        download = "not known" if size is None else f"{size / 1e9:.2f} GB" if size else "none"
        images = " / ".join(f"{item['images'].get(split, 0):,}" for split in SPLITS)
        rows.append(Row([item["name"], item["state"], str(len(item["classes"])), images, download]))
    credits = [f"{item['name']}: {item['credit']}." for item in datasets if item["credit"]]
    headers = ["Name", "State", "Classes", "Train / val / test images", "Download"]
    return Table("Datasets", headers, rows, 2, [*credits, f"Kept in {home()}"])


def dataset_table(dataset: Dataset) -> Table:
    """What `data prepare` prints."""
    manifest, facts = dataset.manifest, dataset.card.facts
    splits = manifest.splits.values()
    counts = [(name, [split.per_class[name] for split in splits]) for name in manifest.classes]
    totals = [(label, [getattr(split, field) for split in splits]) for field, label in _TOTALS.items()]
    counts += [(label, values) for label, values in totals if any(values)]
    partial = manifest.partial and f"This is a partial or altered copy: {manifest.partial}."
    credit = facts.credit and f"Credit: {facts.credit}."
    notes = [partial, *manifest.remarks, facts.caveat, credit, f"Prepared in {dataset.folder}"]
    rows = [Row([label, *(f"{value:,}" for value in values)]) for label, values in counts]
    return Table(dataset.card.title, ["", *manifest.splits], rows, notes=[note for note in notes if note])


def statistics_table(grid: Grid, name: str) -> Table:
    """A table of kind `dataset`: from the prepared data, or else from the counts that `run` stored."""
    spec = grid.suite.tables[name]
    classes = dict.fromkeys(c for dataset in spec.datasets for c in grid.cards[dataset].facts.classes)
    keys = ["images", *classes]
    rows, notes, data, filled = [], [], [], {}
    for dataset in spec.datasets:
        card = grid.cards[dataset]
        manifest = dataset_counts(card, grid.results)
        filled[card.name] = manifest is not None
        if manifest:
            counts: dict[str, dict[str, int]] = {
                split: summary.per_class | {"images": summary.images}
                for split, summary in manifest.splits.items()
            }
            counts["total"] = {
                k: sum(row[k] for row in counts.values()) for k in ("images", *manifest.classes)
            }
            for split, row in counts.items():
                rows.append(Row([card.title, split, *(str(row.get(key, "")) for key in keys)]))
                data.append({"dataset": card.name, "split": split, "images": row["images"], **row})
            if manifest.partial:
                notes.append(f"Made from a partial or altered copy of {card.title}: {manifest.partial}.")
        else:
            rows += [Row([card.title, split, *("missing" for _ in keys)]) for split in (*SPLITS, "total")]
        for quote in spec.reported:
            if quote.dataset in (None, dataset):
                label = quoted_label(quote.label or "", quote, spec)
                values = [quote.values.get(key, "") for key in keys]
                rows.append(Row([card.title, label, *values], quoted=True))
    headers = ["Dataset", "Split", "Images", *classes]
    notes += [*spec.notes, *source_notes(spec)]
    caption = "Images, and scored boxes of each class."
    return Table(spec.title or name, headers, rows, 2, notes, caption, data=data, filled=filled)
