"""`doctor`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from uavbench.cli import options
from uavbench.cli.run import FAILED


def doctor(
    device: options.Device = "auto",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document, to attach to a bug report.")
    ] = False,
) -> None:
    """Check in under five minutes that training and the back ends work here, and how fast."""
    from uavbench.report.formats.terminal import show
    from uavbench.tools.doctor.examination import examine
    from uavbench.tools.doctor.tables import advice, tables

    diagnosis = examine(device)
    if as_json:
        print(json.dumps(asdict(diagnosis), indent=2))
    else:
        for table in tables(diagnosis):
            show(table)
        print(advice(diagnosis))
    if diagnosis.with_status("failed"):
        raise typer.Exit(FAILED)
