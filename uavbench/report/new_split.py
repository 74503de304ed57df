"""The table that `data split` prints."""

from collections.abc import Sequence

from uavbench.data.dataset import Dataset
from uavbench.report.table import Row, Table


def split_table(title: str, datasets: Sequence[Dataset], notes: Sequence[str]) -> Table:
    """Show each split's share of the images and of each class or, for folds, each test split's."""
    manifest = datasets[0].manifest
    columns = {str(split): summary for split, summary in manifest.splits.items()}
    caption = "Images, and scored boxes of each class."
    if len(datasets) > 1:
        columns = {f"fold {n}": dataset.manifest.splits["test"] for n, dataset in enumerate(datasets, 1)}
        caption = "Images, and scored boxes of each class, in each fold's test split."
    counts = [("Images", [summary.images for summary in columns.values()])]
    counts += [(name, [summary.per_class[name] for summary in columns.values()]) for name in manifest.classes]
    rows = [
        Row([label, *(f"{value:,} ({value / max(1, sum(values)):.0%})" for value in values)])
        for label, values in counts
    ]
    return Table(title, ["", *columns], rows, notes=[*notes, *manifest.remarks], caption=caption)
