"""`train`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from uavbench.cli import options
from uavbench.cli.run import exit_unless_done, stoppable
from uavbench.errors import InputError
from uavbench.util.progress import say


def train(
    dataset: options.DatasetName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the weights, the suite and the report.")],
    model: Annotated[
        str | None, typer.Option(help="Default: that of --weights, or kestrel-n with a pretrained backbone.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="Choose the number of epochs that fits this time.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start from these, or from coco:yolov13n.")
    ] = None,
    args: options.ModelArgs = None,
    overrides: options.Overrides = None,
    device: options.Device = "auto",
) -> None:
    """Train one detector with settings that suit the data. The same command goes on after a stop."""
    from uavbench.cli.report import write_and_show
    from uavbench.experiment.opening import open_grid
    from uavbench.runner.options import Options
    from uavbench.tools.suites import new_runner, with_pretrained
    from uavbench.tools.train import copy_best_weights, write_suite
    from uavbench.tools.train_suite import TrainRequest

    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes {minutes:g}: should be a number above 0")
    request = TrainRequest(dataset, out, model, args or (), weights, minutes, overrides or ())
    with stoppable():
        folder = write_suite(request, device, Options())
        grid = with_pretrained(open_grid(folder.suite, folder.results), ())
        summary = new_runner(grid, (), device, Options(), None).run()
    has_weights = copy_best_weights(grid, folder)
    write_and_show(grid, ["markdown"], folder.report)
    if has_weights:
        say(f"Wrote {folder.weights}", "bold")
    exit_unless_done(summary)
