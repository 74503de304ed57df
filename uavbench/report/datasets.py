"""What `data prepare` prints."""

from uavbench.data.dataset import Dataset
from uavbench.report.table import Row, Table

_TOTALS = {
    "images": "Images",
    "boxes": "Scored boxes",
    "ignored_boxes": "Ignored boxes",
    "empty_boxes": "Ignored for having no area",
    "clipped_boxes": "Clipped to the image",
}


def dataset_table(dataset: Dataset) -> Table:
    manifest, facts = dataset.manifest, dataset.card.facts
    splits = manifest.splits.values()
    counts = [(name, [split.per_class[name] for split in splits]) for name in manifest.classes]
    totals = [(label, [getattr(split, field) for split in splits]) for field, label in _TOTALS.items()]
    counts += [(label, values) for label, values in totals if any(values)]
    partial = manifest.partial and f"This is a partial or altered copy: {manifest.partial}."
    notes = [
        partial,
        facts.caveat,
        facts.credit and f"Credit: {facts.credit}.",
        f"Prepared in {dataset.folder}",
    ]
    return Table(
        dataset.card.title,
        ["", *manifest.splits],
        [Row([label, *(f"{value:,}" for value in values)]) for label, values in counts],
        notes=[note for note in notes if note],
    )
