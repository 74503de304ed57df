"""The `uavbench` command. Commands import what they need when called, so that only some pay for torch."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from uavbench.cli import clean, data, doctor, export, predict, profile, report, run, score, train
from uavbench.errors import InputError
from uavbench.util.progress import printing, say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(train.train)
app.command()(run.run)
app.command()(run.status)
app.command()(profile.profile)
app.command()(report.report)
app.command()(report.bundle)
app.command()(score.score)
app.command()(score.compare)
app.command()(predict.predict)
app.command()(predict.explain)
app.command()(export.export)
app.command()(doctor.doctor)
app.command()(clean.clean)
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"uavbench {version('uavbench')}")
        raise typer.Exit


@app.callback()
def _top_level(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train, score, profile and compare small-object detectors. Start with `uavbench run smoke`."""


@printing()
def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold ticks and users' text, whatever the locale
    try:
        app(arguments, prog_name="uavbench")
    except InputError as error:
        say(f"Error: {error}", "red")
        sys.exit(2)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}", "red")
        sys.exit(2)
