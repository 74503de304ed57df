"""`data list`, `prepare`, `split`, `check`, `show` and `export`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.cli.options import DatasetName, Json
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.data.dataset import Dataset

app = typer.Typer(help="Download, convert, split, audit, draw and hand on datasets.", no_args_is_help=True)


@app.command("list")
def list_datasets(as_json: Json = False) -> None:
    """The built-in datasets, and which of them are ready."""
    from uavbench.report.datasets import catalogue, catalogue_table
    from uavbench.report.formats.terminal import show

    if as_json:
        print(json.dumps(catalogue(), indent=2))
    else:
        show(catalogue_table())


@app.command()
def prepare(
    name: DatasetName,
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="ARCHIVE_OR_FOLDER", help="In place of downloading. Only read. Repeatable."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Download a dataset, check it, and copy it into the form that runs read."""
    from uavbench.data.cards import load_card
    from uavbench.data.importing import prepare as preparing
    from uavbench.report.datasets import dataset_table
    from uavbench.report.formats.terminal import show

    card = load_card(name)
    dataset = preparing.prepare(card, sources) if sources else preparing.prepare_or_repair(card)
    if as_json:
        internal = {"format", "label_files", "origin", "downloads", "decoding_notes", "made_with"}
        internal |= {"archives", "base"}
        summary = dataset.manifest.model_dump(exclude=internal)
        print(json.dumps(summary | {"folder": str(dataset.folder)}, indent=2))
    else:
        show(dataset_table(dataset))


@app.command("split")
def split_images(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER_OR_DATASET",
            help="A folder of images with YOLO, VOC or COCO labels, or a dataset.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="CARD.yaml", help="The card to write. Its lists go beside it.")
    ],
    fractions: Annotated[
        str | None, typer.Option(metavar="TRAIN,VAL,TEST", help="In percent. Default: 70,10,20.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="For cross-validation: each image is tested in one fold.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another split.")] = 0,
    flights: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="The part of an image's path that names its flight. Default: guessed."
        ),
    ] = None,
) -> None:
    """Split labelled images, with balanced classes, and keep similar images and each flight together."""
    from uavbench.report.formats.terminal import show
    from uavbench.report.new_split import split_table
    from uavbench.tools.split import split

    made = split(source, out, fractions, folds, seed, flights)
    show(split_table(out.stem, made.datasets, made.notes))
    say(f"Wrote {out}")


@app.command()
def check(name: DatasetName, as_json: Json = False) -> None:
    """Counts, object sizes, crowding, rare classes, and near-duplicate images across splits."""
    from uavbench.data.audit import audit
    from uavbench.report.audit import audit_tables
    from uavbench.report.datasets import dataset_table
    from uavbench.report.formats.terminal import show

    dataset = _prepared(name)
    found = audit(dataset)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        for table in (dataset_table(dataset), *audit_tables(found)):
            show(table)


@app.command("show")
def show_images(
    name: DatasetName,
    split: Annotated[Literal["train", "val", "test"] | None, typer.Option(help="Default: the first.")] = None,
    count: Annotated[int, typer.Option(min=1, max=400, help="Images on the sheet.")] = 16,
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="NAME", help="This image, from any split. Repeatable."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Only images with this class. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed picks other images.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .jpg or .png. Default: a new file here.")
    ] = None,
) -> None:
    """Draw a contact sheet of images with their boxes."""
    from uavbench.data.images import write_image
    from uavbench.data.names import without_image_suffix
    from uavbench.tools.contact_sheet import contact_sheet, representative
    from uavbench.util.files import unused_path

    if out and out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"--out {out}: should end in .jpg or .png")
    dataset = _prepared(name)
    known = dataset.manifest.classes
    classes = classes or []
    raise_faults([f"--class: {unknown('class', given, known)}" for given in classes if given not in known])
    splits = [split] if split else list(dataset.manifest.splits)[: None if images else 1]
    samples = [sample for part in splits for sample in dataset.samples(part)]
    if images:
        wanted = dict.fromkeys(map(without_image_suffix, images))
        samples = [sample for sample in samples if sample.id in wanted]
        found = {sample.id for sample in samples}
        raise_faults([f"--image: no image is called '{given}'" for given in wanted if given not in found])
    if classes:
        labels = {known.index(given) for given in classes}
        samples = [sample for sample in samples if not labels.isdisjoint(sample.labels.tolist())]
    if not samples:
        raise InputError(f"--class: no {' or '.join(splits)} image holds {' or '.join(classes)}")
    sheet = contact_sheet(samples if images else representative(samples, count, seed), known)
    out = out or unused_path(Path(f"{dataset.card.name}-{'-'.join(splits)}.jpg"))
    write_image(sheet, out)
    print(out)


@app.command("export")
def export_dataset(
    name: DatasetName,
    kind: Annotated[Literal["coco", "yolo"], typer.Option("--format")] = "coco",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. Default: DATASET-FORMAT.")
    ] = None,
) -> None:
    """Write the splits as COCO or YOLO files, for other frameworks to train on."""
    from uavbench.data.export import export

    dataset = _prepared(name)
    print(export(dataset, kind, out or Path(f"{dataset.card.name}-{kind}")))
    if dataset.manifest.partial:
        say(f"This is a partial or altered copy: {dataset.manifest.partial}.", "yellow")
    if kind == "yolo" and (ignored := sum(split.ignored_boxes for split in dataset.manifest.splits.values())):
        say(f"YOLO's labels cannot mark ignored boxes. All {ignored:,} are in ignored/, for uavbench alone.")


def _prepared(name: str) -> "Dataset":
    from uavbench.data.cards import load_card
    from uavbench.data.importing.prepare import ensure_prepared

    return ensure_prepared(load_card(name))
