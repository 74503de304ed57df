"""`train`: write a one-variant suite into a folder, and leave the best weights beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from uavbench.data.cards import Card, load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.errors import InputError, raise_faults
from uavbench.experiment.grid import Grid
from uavbench.experiment.opening import open_grid
from uavbench.experiment.plan import obstacles, work_left
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner.options import Options
from uavbench.store.layout import TrainingFolder
from uavbench.tools.estimate import pace_of
from uavbench.tools.suites import with_pretrained
from uavbench.tools.train_suite import WRITTEN_BY, TrainRequest
from uavbench.util.files import atomic_write, content_digest, unused_path, write_text
from uavbench.util.progress import duration, say
from uavbench.util.yamlfile import parse_assignments

FINISHING_SECONDS = 15  # for the checks before the run, and for the counts and the report after it
SPARE_SHARE = 0.05  # of the time, since a trial of a few seconds does not tell the pace exactly
_DRAFT = f"{WRITTEN_BY}(a draft, which the same command completes)"


def write_suite(request: TrainRequest, device: str, options: Options) -> TrainingFolder:
    """Write the request's suite, unless the folder has it already. It is then kept, with any edits."""
    folder = TrainingFolder(request.out)
    if request.out.exists() and not request.out.is_dir():
        raise InputError(f"--out {request.out}: not a folder")
    if request.minutes and "epochs" in parse_assignments("--set", request.overrides):
        raise InputError("--minutes chooses the number of epochs, so leave out --set epochs")
    card = load_card(request.dataset)
    first_line, draft = request.first_line(card), request.suite_text(card, [])
    with _holding(folder):
        earlier = (
            folder.suite.read_text("utf-8", "replace").partition("\n")[0] if folder.suite.exists() else None
        )
        if earlier == first_line:
            say(f"Going on with {folder.suite}")
            return folder
        _require_nothing_to_lose(folder, earlier)
        write_text(folder.suite, f"{_DRAFT}\n{draft}")
        # As options first, so that a mistake is named as the user wrote it.
        open_grid(folder.suite, folder.results, overrides=request.overrides)
        overrides = [*request.overrides, *_scored_split(card, request), *_scored_tiles(request)]
        if request.minutes:
            grid = open_grid(folder.suite, folder.results, overrides=overrides)
            overrides.append(f"epochs={_epochs_within(request.minutes, grid, device, options)}")
        write_text(folder.suite, f"{first_line}\n{request.suite_text(card, overrides)}")
    say(f"Wrote {folder.suite}")
    return folder


@contextmanager
def _holding(folder: TrainingFolder) -> Iterator[None]:
    try:
        with filelock.FileLock(folder.path / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(f"--out {folder.path}: another command is starting a training there") from None


def _require_nothing_to_lose(folder: TrainingFolder, first_line: str | None) -> None:
    """An earlier request that never trained, such as one with a mistake, gives way."""
    is_ours = first_line is not None and first_line.startswith(WRITTEN_BY)
    if not is_ours and (first_line is not None or folder.weights.exists()):
        found = folder.suite if first_line is not None else folder.weights
        raise InputError(f"--out {folder.path}: already holds a {found.name}; name another folder")
    if is_ours and (folder.weights.exists() or folder.has_trained()):
        raise InputError(
            f"--out {folder.path}: holds a training with other options, which the first line of "
            f"{folder.suite} shows. Give the same options to go on with it, or name another folder"
        )


def _scored_split(card: Card, request: TrainRequest) -> list[str]:
    splits = ensure_prepared(card).manifest.splits
    if not {"train", "val"} <= splits.keys():
        raise InputError(
            f"{card.title} has no {'val' if 'train' in splits else 'train'} split. To make the splits, run:\n"
            f"  uavbench data split {request.dataset} --out split.yaml"
        )
    if "test" in splits or "split" in parse_assignments("--set", request.overrides).get("evaluation", {}):
        return []
    say(f"{card.title} has no test split, so the scores are those of val, and a little too high", "yellow")
    return ["evaluation.split=val"]


def _scored_tiles(request: TrainRequest) -> list[str]:
    """A model that learns on tiles is scored on tiles too."""
    changes = parse_assignments("--set", request.overrides)
    if "slice_size" not in changes or "slice_size" in changes.get("evaluation", {}):
        return []
    return [f"evaluation.slice_size={changes['slice_size']}"]


def _epochs_within(minutes: float, grid: Grid, device: str, options: Options) -> int:
    """The time starts once the data and the backbone are here, and it includes the trial."""
    grid = with_pretrained(grid, ())
    started = time.monotonic()
    (run,) = grid.runs()
    work = work_left(Snapshot(grid), run)
    raise_faults(obstacles(grid, [work]))
    pace, recipe = pace_of(grid, work, device, options), run.settings.recipe
    assert recipe is not None
    left = 60 * minutes * (1 - SPARE_SHARE) - (time.monotonic() - started) - FINISHING_SECONDS
    fitting = pace.epochs_within(left, recipe)
    epochs = max(1, fitting)
    needed = duration(pace.seconds(epochs, recipe.validate_every))
    if fitting:
        say(f"An epoch takes about {pace.epoch_seconds:,.1f} s, so {epochs:,} fit: about {needed} in all")
    else:
        say(f"Even one epoch takes longer than --minutes {minutes:g}: about {needed}. Training one", "yellow")
    return epochs


def copy_best_weights(grid: Grid, folder: TrainingFolder) -> bool:
    """Copy the finished run's weights into the folder. Returns False if there are none yet."""
    run = grid.runs()[0]
    record = Snapshot(grid).state(run).record
    if not record or not run.has_weights(record):
        return False
    if content_digest(folder.weights) not in (None, record.weights):  # as after an edit of the labels
        kept = folder.weights.rename(unused_path(folder.weights.with_stem("earlier")))
        say(f"The earlier {folder.weights.name} is now {kept}", "yellow")
    with atomic_write(folder.weights) as file:
        file.write(run.weights_file(record).read_bytes())
    return True
