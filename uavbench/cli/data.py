"""`data prepare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from uavbench.cli.options import Json
from uavbench.progress import bar

app = typer.Typer(help="Prepare datasets.", no_args_is_help=True)


@app.command()
def prepare(
    name: Annotated[
        str, typer.Argument(metavar="DATASET", help="A bundled card's name, or a card's YAML file.")
    ],
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="ARCHIVE_OR_FOLDER", help="The download. It is only read."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a dataset and copy it into the form that runs read."""
    from uavbench.data import prepare as preparing
    from uavbench.data.cards import load_card
    from uavbench.report.datasets import dataset_table
    from uavbench.report.terminal import show

    card = load_card(name)
    with bar(f"Preparing {card.name}") as advance:
        if source or card.facts.scenes:
            dataset = preparing.prepare(card, source, advance)
        else:
            dataset = preparing.ensure_prepared(card, advance)
    if as_json:
        summary = dataset.manifest.model_dump(exclude={"format", "label_files"})
        print(json.dumps(summary | {"folder": str(dataset.folder)}, indent=2))
    else:
        show(dataset_table(dataset))
