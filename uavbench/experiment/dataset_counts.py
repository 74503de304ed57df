"""What a report shows of a dataset. It is stored beside the records, for machines without the data."""

from pathlib import Path

import numpy as np

from uavbench.config.schema import Split
from uavbench.data.cards import Card
from uavbench.data.dataset import Manifest
from uavbench.data.importing.prepare import current_dataset
from uavbench.store.layout import dataset_counts_path

SIZE_EDGES = (4, 8, 16, 32, 64, 128, 256)  # of the square root of a box's area, in pixels


class DatasetCounts(Manifest):
    """A dataset's manifest, with the sizes of its objects."""

    sizes: dict[Split, list[int]] = {}  # scored boxes below, between and above the edges


def dataset_counts(card: Card, results: Path) -> DatasetCounts | None:
    """Count the prepared data or, if it is not on this machine, give the stored counts."""
    path, dataset = dataset_counts_path(results, card.name, card.digest), current_dataset(card)
    stored = DatasetCounts.read_if_there(path)
    if not dataset or (stored and stored.sizes and stored.label_files == dataset.manifest.label_files):
        return stored
    sizes = {}
    for split in dataset.manifest.splits:
        boxes = np.concatenate([sample.box_sizes for sample in dataset.samples(split)])
        sizes[split] = np.histogram(boxes, [0, *SIZE_EDGES, np.inf])[0].tolist()
    return DatasetCounts(**dataset.manifest.model_dump(exclude={"origin"}), sizes=sizes)  # no machine's paths


def store_counts(card: Card, results: Path) -> None:
    """Store a dataset's counts among the results."""
    if counts := dataset_counts(card, results):
        counts.write(dataset_counts_path(results, card.name, card.digest))


def other_names(card: Card, results: Path) -> list[str]:
    """The names that `results` has for the very same images and labels, as before a folder was renamed."""
    own = dataset_counts_path(results, card.name, card.digest)
    others = sorted(set(own.parent.glob(f"*-{card.digest}.json")) - {own})
    counts = dataset_counts(card, results) if others else None
    if not counts:
        return []
    return [
        path.stem.removesuffix(f"-{card.digest}")
        for path in others
        if DatasetCounts.read(path).label_files == counts.label_files
    ]
