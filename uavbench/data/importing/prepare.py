"""Turn a source into a prepared dataset.

Images and label files are stored under their digests and the manifest is replaced last. So an interrupted
or refused prepare leaves the previous copy whole, and a run under way keeps the files that it started with.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from filelock import FileLock

from uavbench.config.schema import SPLITS, Split
from uavbench.data.cards import Card
from uavbench.data.dataset import (
    MANIFEST,
    Dataset,
    LabelledImage,
    Manifest,
    Origin,
    SplitLabels,
    SplitSummary,
    not_prepared,
    open_dataset,
    summary_of,
)
from uavbench.data.importing.based_on import base_card, base_is_here, class_ids_of, divided, state_of_base
from uavbench.data.importing.checking import Checked, Known, check_all
from uavbench.data.importing.completeness import difference_from_card, require_same_dataset
from uavbench.data.importing.download import can_download, fetch_all
from uavbench.data.importing.formats.choose import open_reader
from uavbench.data.importing.image_store import store_images
from uavbench.data.importing.left_out import left_out_notes
from uavbench.data.importing.pixels import JPEG_SUFFIXES, Pixels, choose_decoding, decoding_notes, inspect
from uavbench.data.importing.presence import has_changed, source_is_here
from uavbench.data.importing.sources import Source, opened
from uavbench.data.names import listed, roboflow_original
from uavbench.errors import MAX_LISTED_FAULTS, InputError
from uavbench.util.files import value_digest, write_text
from uavbench.util.progress import in_parallel, say

# Raise it when the same source starts to give other pixels, labels or notes. Copies are then made again.
READERS_REVISION = 2


def can_prepare(card: Card) -> bool:
    """Say whether a dataset can be prepared without being told where the data is."""
    if card.facts.based_on:
        return base_is_here(card) and (can_prepare(base := base_card(card)) or bool(_previous(base)))
    return bool(card.facts.scenes or card.data_path) or can_download(card)


def ensure_prepared(card: Card) -> Dataset:
    """Give the current dataset, after downloading and preparing it if that is needed."""
    return current_dataset(card) or prepare(card)


def prepare_or_repair(card: Card) -> Dataset:
    """Read a user's data anew. Of other data, give the prepared copy if it is whole, or a new one."""
    dataset = _previous(card)
    if not dataset or (card.data_path and card.data_path.exists()):
        return prepare(card)
    try:
        dataset = ensure_prepared(card)
        for split in dataset.manifest.splits:
            dataset.verify(split)
    except InputError:
        if not can_prepare(card):
            raise
        return prepare(card)
    return dataset


def current_dataset(card: Card) -> Dataset | None:
    """The dataset as its source is now, prepared first if need be. None if the data is not on this machine.

    It never downloads. A source that is here but broken raises an InputError.
    """
    if card.facts.based_on:
        return _following_base(card)
    dataset = open_dataset(card)
    origin = dataset.manifest.origin if dataset else None
    if dataset and dataset.manifest.downloads not in (None, _download_keys(card)):
        dataset = None
    given = origin.sources if origin and not card.data_path else []
    if dataset and not (origin and has_changed(origin)):
        if dataset.manifest.made_with == _made_with(card):
            return dataset
        is_whole = all(path.exists() for path in given) and source_is_here(card, given)
        return prepare(card, given) if is_whole else _renew(dataset)
    if not source_is_here(card, given):
        return None
    if dataset:
        say(f"The files of {card.title} have changed; preparing it again")
    return prepare(card, given)


def _following_base(card: Card) -> Dataset | None:
    dataset = open_dataset(card)
    base = current_dataset(base_card(card)) if base_is_here(card) else None
    if not base or (dataset and dataset.manifest.made_with == state_of_base(base.manifest)):
        return dataset
    return _divide(card, base)


def _divide(card: Card, base: Dataset) -> Dataset:
    """Store the images of another prepared dataset under this card's split lists."""
    images, notes = divided(card, base)
    # The base's card says how to decode, but the new training images set the range of deep pixels.
    decoding_keys = base.card.facts.model_dump(include={"bands", "pixel_range"})
    decoding_card = replace(card, facts=card.facts.model_copy(update=decoding_keys))
    sources = {image.file: base.folder / "images" / image.file for part in images.values() for image in part}
    with _workspace(card.folder) as scratch:
        store_images(sources, card.folder, scratch)
        manifest = Manifest(
            dataset=card.name,
            classes=card.facts.classes,
            splits={split: summary_of(part, card.facts.classes) for split, part in images.items()},
            label_files={},
            class_ids=dict.fromkeys(images, class_ids_of(base)),
            notes=notes,
            base=base.folder.name,
        )
        _store_labels(manifest, images, _all_pixels(base, list(sources)), decoding_card)
        manifest.made_with = state_of_base(base.manifest)
        manifest.write(card.folder / MANIFEST)
    return Dataset(card, card.folder, manifest)


def _made_with(card: Card) -> str:
    keys = card.facts.model_dump(mode="json", include={"bands", "pixel_range", "counts"})
    return value_digest([READERS_REVISION, keys])


def _download_keys(card: Card) -> list[str]:
    return sorted(download.key for download in card.facts.downloads)


def prepare(card: Card, given: Sequence[Path] = (), known: Known | None = None) -> Dataset:
    """Check the `given` archives or folders, or else the card's own source, and store them as a dataset.

    `known` holds the images that the caller has decoded already.
    """
    if given and (card.facts.scenes or card.data_path or card.facts.based_on):
        reason = "is generated" if card.facts.scenes else "says where its data is"
        raise InputError(f"{card.reference} {reason}, so --from has no effect")
    if card.facts.based_on:
        return _divide(card, prepare_or_repair(base_card(card)))
    if not given and not can_prepare(card) and not source_is_here(card, given):
        raise InputError(not_prepared(card))
    paths = list(given) or ([card.data_path] if card.data_path else fetch_all(card))
    download_names = [download.file for download in card.facts.downloads]
    with _workspace(card.folder) as scratch, opened(paths, scratch, download_names) as source:
        previous = _previous(card)
        reader = open_reader(source if paths else Source([scratch]), card)
        require_same_dataset(reader)
        splits = check_all(reader, _known_pixels(previous, card) | (known or {}))
        checked = [item for items in splits.values() for item in items]
        store_images({item.image.file: Path(item.source) for item in checked}, card.folder, scratch)
        manifest = Manifest(
            dataset=card.name,
            classes=card.facts.classes,
            splits={split: _summary(items, card.facts.classes) for split, items in splits.items()},
            label_files={},
            class_ids={split: ids for split, ids in reader.class_ids.items() if split in splits},
            notes=[*reader.notes, *_remarks(splits)],
        )
        if card.is_users_data:
            manifest.notes += left_out_notes(source, [item.source for item in checked])
        images = {split: [item.image for item in items] for split, items in splits.items()}
        _store_labels(manifest, images, {item.image.file: item.pixels for item in checked}, card)
        if card.is_users_data and (given or card.data_path):
            source.watch_for_new_splits()
            stamps = {p.absolute(): s for p, s in source.stamps.items() if not p.is_relative_to(scratch)}
            manifest.origin = Origin(sources=[path.absolute() for path in paths], stamps=stamps)
        elif card.is_users_data:
            manifest.downloads = _download_keys(card)
        elif previous and card.facts.downloads and not card.splits and _are_whole(manifest, card):
            _keep_other_splits(manifest, previous.manifest)
        if card.facts.downloads and not given:
            manifest.archives = [f"{download.key}/{download.file}" for download in card.facts.downloads]
        manifest.partial = difference_from_card(manifest.splits, card)
        manifest.write(card.folder / MANIFEST)
    return Dataset(card, card.folder, manifest)


def _renew(dataset: Dataset) -> Dataset:
    """Decode a copy's own images by today's rules. It keeps the source's bytes, so it needs no source."""
    card = dataset.card
    with _workspace(dataset.folder):
        dataset = open_dataset(card) or dataset  # another command may have replaced it meanwhile
        manifest = dataset.manifest
        images = {split: dataset.labels(split).images for split in manifest.splits}
        files = [image.file for part in images.values() for image in part]
        _store_labels(manifest, images, _all_pixels(dataset, files), card)
        if origin := manifest.origin:  # its labels are read by today's rules too, should it come back
            origin.stamps |= {path: "" for path in origin.sources if not path.exists()}
        manifest.partial = difference_from_card(manifest.splits, card)
        manifest.write(dataset.folder / MANIFEST)
    return dataset


def _all_pixels(dataset: Dataset, files: Sequence[str]) -> Known:
    """Say how these stored images decode. Those that are known to be plain are not read."""
    known, folder = _known_pixels(dataset, dataset.card), dataset.folder / "images"
    unknown = list(set(files) - known.keys())
    found = in_parallel("Checking images", lambda file: inspect(folder / file, dataset.card), unknown)
    return known | dict(zip(unknown, found, strict=True))


@contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    """A scratch folder, held by this command alone. A long list of faults is also left in a file."""
    scratch, log = folder.absolute() / ".scratch", folder / "faults.txt"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        shutil.rmtree(scratch, ignore_errors=True)  # of a command that was killed
        scratch.mkdir()
        log.unlink(missing_ok=True)
        try:
            yield scratch
        except InputError as error:
            if len(error.faults) <= MAX_LISTED_FAULTS:
                raise
            log.write_text("\n".join(error.faults) + "\n", "utf-8", "backslashreplace")
            raise InputError(f"{error}; all are listed in {log}") from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _previous(card: Card) -> Dataset | None:
    with suppress(InputError):  # a damaged copy is what preparing again mends
        return open_dataset(card)
    return None


def _known_pixels(previous: Dataset | None, card: Card) -> Known:
    """The images that are known to be plain, so that mending one label does not decode them all again."""
    known: Known = {}
    if previous and not card.facts.bands:
        manifest = previous.manifest
        has_decoding = manifest.decoding or manifest.decoding_notes
        are_plain = manifest.made_with == _made_with(card) and not has_decoding
        for split in manifest.splits:
            with suppress(InputError):
                for image in previous.labels(split).images:
                    if are_plain or image.file.endswith(JPEG_SUFFIXES):
                        known[image.file] = Pixels((image.width, image.height))
    return known


def _store_labels(
    manifest: Manifest, splits: dict[Split, list[LabelledImage]], known: Known, card: Card
) -> None:
    """Write each split's labels with the decoding of its images, and enter in the manifest what they show."""
    pixels = {split: {i.id: known[i.file] for i in splits[split]} for split in SPLITS if split in splits}
    decoding = choose_decoding({split: list(found.values()) for split, found in pixels.items()}, card)
    notes = []
    for split, images in splits.items():
        is_plain = all(found.is_plain for found in pixels[split].values())
        text = SplitLabels(images=images, decoding=None if is_plain else decoding).text()
        manifest.label_files[split] = f"{split}-{value_digest(text)}.json"
        write_text(card.folder / manifest.label_files[split], text)
        notes += decoding_notes(split, pixels[split], decoding)
    manifest.notes = [note for note in manifest.notes if note not in manifest.decoding_notes] + notes
    manifest.decoding, manifest.decoding_notes = decoding, notes
    manifest.caveats, manifest.made_with = list(_caveats(splits)), _made_with(card)


def _summary(items: Sequence[Checked], classes: Sequence[str]) -> SplitSummary:
    return summary_of([item.image for item in items], classes, sum(item.clipped for item in items))


def _remarks(splits: dict[Split, list[Checked]]) -> Iterator[str]:
    for split, items in splits.items():
        for text in sorted({text for item in items for text in item.remarks}):
            names = [item.image.id for item in items if text in item.remarks]
            yield f"{len(names):,} of the {split} images: {text} ({listed(names)})."
        flags = [ignored for item in items for ignored in item.image.ignored]
        if flags and all(flags):
            yield f"Every {split} box is marked as a crowd, difficult or ignored, so none counts."
        if places := [place for item in items for place in item.empty]:
            yield f"{len(places):,} of the {split} boxes: no area, so never found ({listed(places)})."


def _caveats(splits: dict[Split, list[LabelledImage]]) -> Iterator[str]:
    if any(roboflow_original(image.id) for images in splits.values() for image in images):
        yield "This is a Roboflow export, which may be resized, augmented or split anew."
    digests = {split: [Path(image.file).stem for image in splits.get(split, [])] for split in SPLITS}
    originals = {"train": "training images", "val": "val images, on which checkpoints are chosen"}
    for earlier, later in combinations(SPLITS, 2):
        seen = set(digests[earlier])
        if copies := sum(digest in seen for digest in digests[later]):
            yield f"{copies:,} of the {later} images are exact copies of {originals[earlier]}."


def _are_whole(manifest: Manifest, card: Card) -> bool:
    """Only then can they not overlap the splits of another copy."""
    sizes = {split: counts.images for split, counts in card.facts.counts.items()}
    return all(summary.images == sizes.get(split) for split, summary in manifest.splits.items())


def _keep_other_splits(manifest: Manifest, previous: Manifest) -> None:
    """A dataset that comes as an archive for each split may be prepared one archive at a time."""
    if kept := [split for split in previous.splits if split not in manifest.splits]:
        summaries, files = previous.splits | manifest.splits, previous.label_files | manifest.label_files
        manifest.splits = {split: summaries[split] for split in SPLITS if split in summaries}
        manifest.label_files = {split: files[split] for split in manifest.splits}
        manifest.caveats = list(dict.fromkeys([*previous.caveats, *manifest.caveats]))
        manifest.made_with = previous.made_with  # the kept splits may be due to be renewed
        manifest.notes.append(f"Kept from the earlier copy, since this source lacks them: {', '.join(kept)}.")
