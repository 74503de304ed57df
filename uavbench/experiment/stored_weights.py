"""Where a finished run's weights are."""

from pathlib import Path

from uavbench.experiment.grid import Run
from uavbench.store.records import RunFacts
from uavbench.util.files import file_digest


def weights_file(run: Run, record: RunFacts) -> Path:
    """Where a finished run's weights should be."""
    given = None if run.settings.recipe else run.variant.weights
    return given or run.store.best_weights(record)


def has_weights(run: Run, record: RunFacts | None) -> bool:
    """Say whether the run has finished, and the weights that it scored are on this machine."""
    if record is None or record.state != "done":
        return False
    path = weights_file(run, record)
    return path.is_file() and file_digest(path) == record.weights
