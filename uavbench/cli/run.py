"""`run` and `status`."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.cli import options
from uavbench.cli.options import DEFAULT_RESULTS, given, refuse
from uavbench.errors import InputError
from uavbench.util import stopping
from uavbench.util.processes import without_collection
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.runner.local import Runner, SuiteOutcome

FAILED, BAD_INPUT, WORK_LEFT = 1, 2, 3
_SLURM = "Slurm"


def run(
    suite: options.SuiteName,
    tables: options.Tables = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Only this variant. Repeatable.")
    ] = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    device: Annotated[
        str | None,
        typer.Option(help="auto (default), cpu, cuda, cuda:N or mps; or several, as cuda:0,cuda:1."),
    ] = None,
    results: options.Results = DEFAULT_RESULTS,
    max_minutes: Annotated[
        float | None, typer.Option(min=0, help="Stop after so long. The same command goes on from there.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=256, help="Loader processes: 0 on CPU, up to 8 on a GPU. Changes no result."),
    ] = None,
    cache_gib: Annotated[
        float | None,
        typer.Option(
            min=0, max=4096, help="For decoded training images. Default: 6, or a quarter of memory."
        ),
    ] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="Train under torch.compile.")] = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each run's curves here, for TensorBoard.")
    ] = None,
    backend: options.JobBackend = "auto",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would run and what is done, and make the checks.")
    ] = False,
    estimate: Annotated[
        bool,
        typer.Option("--estimate", help="With --dry-run: estimate time, memory and disk by a short trial."),
    ] = False,
    redo_old: Annotated[
        bool, typer.Option("--redo-old", help="Do again what an earlier revision trained or scored.")
    ] = False,
    in_process: Annotated[
        bool,
        typer.Option("--in-process", help="Do the work in this process, so that a debugger can stop in it."),
    ] = False,
    submission: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each run's detections as VisDrone text files."),
    ] = None,
    executor: Annotated[Literal["local", "slurm"], typer.Option(help="Where the runs go.")] = "local",
    slurm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Slurm's settings as YAML.", rich_help_panel=_SLURM)
    ] = None,
    partition: Annotated[str | None, typer.Option(rich_help_panel=_SLURM)] = None,
    gpus: Annotated[
        str | None, typer.Option(help="For each run: 1 (default), TYPE:1 or 0.", rich_help_panel=_SLURM)
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="For each job, as for sbatch. Default: 1 day.", rich_help_panel=_SLURM)
    ] = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Submit the jobs and leave.", rich_help_panel=_SLURM)
    ] = False,
) -> None:
    """Train, score and profile whatever is not done yet, then write and print the tables."""
    from uavbench.cli.report import write_and_show
    from uavbench.experiment.cluster import Slurm
    from uavbench.experiment.opening import grid_for_report, open_grid
    from uavbench.experiment.plan import write_submissions
    from uavbench.runner.options import Options
    from uavbench.tools.suites import new_runner, with_pretrained

    for_jobs, cluster = given(partition=partition, gpus=gpus, time=time), None
    if not dry_run:
        refuse("without --dry-run", estimate=estimate or None)
    if executor == "slurm":
        refuse("with --executor slurm, since the trial would time this machine", estimate=estimate or None)
        refuse("with --executor slurm, where --gpus decides", device=device)
        refuse("with --executor slurm", in_process=in_process or None)
        if no_wait:
            refuse("with --no-wait", submission=submission, max_minutes=max_minutes)
        cluster = Slurm.of(slurm, for_jobs)
    else:
        refuse("without --executor slurm", slurm=slurm, no_wait=no_wait or None, **for_jobs)
    if submission and submission.exists() and not submission.is_dir():
        raise InputError(f"--submission {submission}: not a folder")
    grid = open_grid(suite, results, tables, seeds, overrides, redo_old=redo_old)
    if not dry_run:
        grid = with_pretrained(grid, variants or ())
    how = Options(workers, cache_gib, compiled, backend, in_process, tensorboard)
    runner = new_runner(grid, variants or (), device or "auto", how, max_minutes, cluster, waits=not no_wait)
    if dry_run:
        _dry_run(runner, estimate=estimate)
        return
    with stoppable():
        summary = runner.run()
    if no_wait:
        return
    grid = grid_for_report(grid)
    write_and_show(grid)
    if submission:
        write_submissions(grid, submission)
    exit_unless_done(summary)


@contextmanager
def stoppable() -> Iterator[None]:
    """In this block, Ctrl-C or SIGTERM ends the command once the work so far is saved."""
    try:
        with stopping.on(signal.SIGINT, signal.SIGTERM):
            yield
    except stopping.Stopped:
        say("Stopped. Give the same command again to go on.", "yellow")
        raise typer.Exit(128 + stopping.received[0]) from None


def exit_unless_done(summary: "SuiteOutcome") -> None:
    """Say what is left or has failed, and exit with the status for that."""
    if summary.left:
        say("\n".join(summary.left), "yellow")
    if summary.problems:
        say("\n".join(summary.problems.values()), "red")
    if not summary.is_done:
        raise typer.Exit(BAD_INPUT if summary.has_bad_input else FAILED if summary.problems else WORK_LEFT)


@without_collection()
def status(
    suite: options.SuiteName,
    tables: options.Tables = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    results: options.Results = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Each run's state, epoch, best score and time left."""
    from uavbench.experiment.opening import open_grid
    from uavbench.report.formats.terminal import show
    from uavbench.report.status import standings, status_table

    grid = open_grid(suite, results, tables, seeds, overrides)
    items = standings(grid)
    if as_json:
        print(json.dumps([asdict(item) for item in items], indent=2))
    else:
        show(status_table(grid, items))


@without_collection()
def _dry_run(runner: "Runner", *, estimate: bool) -> None:
    from uavbench.report.formats.terminal import show
    from uavbench.report.status import plan_table

    works = runner.survey()
    show(plan_table(runner.grid, works))
    pending = [work for work in works if work.is_pending]
    runner.check(pending, downloads=False)
    if estimate and pending:
        from uavbench.report.estimate import estimate_table
        from uavbench.tools.estimate import estimates

        found = estimates(runner.grid, pending, runner.devices[0], runner.options)
        show(estimate_table(runner.grid.suite.name, found, len(pending)))
