"""The on-disk layout. No other module builds these paths.

RESULTS/runs/DATASET/KEY/   record.json, evaluation-*.json, predictions-*.npz, resamples-*.npz,
                            profile-*.json, error.log
RESULTS/datasets/           counts of the datasets that a table of statistics shows, and their cards
RESULTS/tables/SUITE/       the report
RESULTS/slurm/NAME/         a job array's runs, scripts and logs
HOME/datasets/NAME-DIGEST/  a prepared dataset; an image that several hold is one file with hard links
HOME/downloads/DIGEST/      a downloaded archive, or its parts so far
HOME/backbones/             timm's pretrained weights, a file for each backbone
HOME/pretrained/KIND/       other published weights, each with a receipt
HOME/locks/HOST/DEVICE/     who is using a device
WEIGHTS/KEY/ATTEMPT/        best.safetensors, checkpoint.pt while training, last.safetensors if it diverged
"""

import functools
import os
import platform
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock, Timeout

from uavbench.config.schema import Evaluation, RunSettings
from uavbench.store.profile_records import ProfileRecord
from uavbench.store.records import EvaluationRecord, RunFacts, RunRecord, RunSummary
from uavbench.store.weights_folder import weights_folder
from uavbench.util.files import move_files, remove_partial_writes, value_digest


def home() -> Path:
    """The folder of all that can be made again, such as prepared datasets."""
    return Path(os.environ.get("UAVBENCH_HOME") or platformdirs.user_cache_dir("uavbench")).expanduser()


def dataset_folder(name: str, identity: str) -> Path:
    """The folder of a prepared dataset."""
    return home() / "datasets" / f"{name}-{identity}"


def dataset_folders() -> list[Path]:
    """List the folders of all prepared datasets."""
    return sorted(folder for folder in home().glob("datasets/*") if folder.is_dir())


def pretrained_path(name: str) -> Path:
    """The file of published weights such as `coco:yolov13n`. A `transformers:` checkpoint has a folder."""
    kind, _, place = name.partition(":")
    if kind == "timm":
        return home() / "backbones" / f"{place}.safetensors"
    return home() / "pretrained" / kind / (f"{place}.pt" if kind == "coco" else place)


def pretrained_receipt(name: str) -> Path:
    """The file with the source, the licence and the checksum of published weights."""
    path = pretrained_path(name)
    return path.with_name(f"{path.name}.receipt.json")


def download_folder(identity: str) -> Path:
    """The folder of one downloaded archive."""
    return home() / "downloads" / identity


def decoded_folder() -> Path:
    """The folder of decoded copies of large images, from which training reads its tiles."""
    return home() / "decoded"


def library_folder(name: str) -> Path:
    """Where an adapted library may keep its settings."""
    return home() / "libraries" / name


def dataset_counts_path(results: Path, name: str, card_digest: str) -> Path:
    """The file in which a results folder keeps a dataset's counts."""
    return results / "datasets" / f"{name}-{card_digest}.json"


def stored_card_path(results: Path, suite: str, written: str) -> Path:
    """The file in which a results folder keeps the card of the dataset that a suite names so."""
    return results / "datasets" / "cards" / f"{suite}-{value_digest(written)}.json"


def tables_folder(results: Path, suite: str) -> Path:
    """The default folder of a suite's report."""
    return results / "tables" / suite


def slurm_folder(results: Path) -> Path:
    """The folder of Slurm's scripts and logs."""
    return results / "slurm"


def device_locks(device: str) -> Path:
    """The folder of the locks that say who is using a device of this machine."""
    return home() / "locks" / platform.node() / device


def is_held(lock: Path) -> bool:
    """Say whether some process holds the lock, without waiting for it."""
    try:
        with FileLock(lock).acquire(blocking=False) if lock.is_file() else nullcontext():
            return False
    except Timeout:
        return True
    except OSError:  # in a folder that is not ours to write to
        return False


def is_at_work() -> bool:
    """Say whether any command trains, predicts or times, on any machine that shares this home folder."""
    return any(map(is_held, home().glob("locks/*/*/*")))


def dataset_records(results: Path, dataset: str) -> list[RunSummary]:
    """Read the record of every run on a dataset."""
    return [RunSummary.read(path) for path in sorted((results / "runs" / dataset).glob("*/record.json"))]


@dataclass(frozen=True)
class RunStore:
    """One run's files. A method that reads one returns None if it does not exist."""

    key: str
    folder: Path
    scored_as: str = ""  # ends the names of the scores' files, under a condition or on another dataset

    @classmethod
    def of(cls, results: Path, settings: RunSettings) -> "RunStore":
        """Find the place of the run with these settings."""
        return cls.at(results, settings.dataset, value_digest(settings.changed()))

    @classmethod
    def at(cls, results: Path, dataset: str, key: str) -> "RunStore":
        """Find the place of the run with this key."""
        return cls(key, results / "runs" / dataset / key)

    def lock(self) -> BaseFileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def is_in_use(self) -> bool:
        return is_held(self.folder / ".lock")

    def tidy(self) -> None:
        """Remove what a failed or killed process left behind. Call it with the lock held."""
        self.error_log.unlink(missing_ok=True)
        remove_partial_writes(self.folder)
        if record := self.record():
            remove_partial_writes(self.checkpoint(record).parent)
            if record.state in ("done", "diverged"):
                self.checkpoint(record).unlink(missing_ok=True)

    def record(self) -> RunRecord | None:
        return RunRecord.read_if_there(self.folder / "record.json")

    def summary(self) -> RunSummary | None:
        """Read the record with only a few of its epochs, which is quicker."""
        return RunSummary.read_if_there(self.folder / "record.json")

    def save_record(self, record: RunRecord) -> None:
        record.write(self.folder / "record.json")

    def set_aside(self, record: RunRecord) -> None:
        """Keep a stale attempt's files, out of the way of the next."""
        _move_attempt(self.folder, self.folder / "superseded" / record.attempt)

    def superseded(self) -> list[RunRecord]:
        """Read the records of the attempts that were set aside, newest first."""
        paths = sorted(self.folder.glob("superseded/*/record.json"), reverse=True)
        return [RunRecord.read(path) for path in paths]

    def restore(self, record: RunRecord) -> None:
        """Undo `set_aside`."""
        if current := self.record():
            self.set_aside(current)
        source = self.folder / "superseded" / record.attempt
        _move_attempt(source, self.folder)
        source.rmdir()

    def evaluation(self, settings: Evaluation) -> EvaluationRecord | None:
        return EvaluationRecord.read_if_there(self._evaluation_path(settings))

    def save_evaluation(self, evaluation: EvaluationRecord) -> None:
        evaluation.write(self._evaluation_path(evaluation.settings))

    def predictions_path(self, settings: Evaluation) -> Path:
        return self.folder / f"predictions-{_evaluation_name(settings)}{self.scored_as}.npz"

    def resamples_path(self, settings: Evaluation) -> Path:
        return self.folder / f"resamples-{_evaluation_name(settings)}{self.scored_as}.npz"

    def profiles(self) -> list[ProfileRecord]:
        """Read the run's profiles, newest first."""
        found = filter(None, map(ProfileRecord.read_if_there, self.folder.glob("profile-*.json")))
        return sorted(found, key=lambda profile: profile.measured, reverse=True)

    def save_profile(self, profile: ProfileRecord) -> None:
        name = value_digest(profile.timing.conditions()) if profile.timing else "counts"
        # Apart, so that timing a run whose weights are elsewhere never replaces the trained timing.
        profile.write(self.folder / f"profile-{name}{'' if profile.weights else '-untrained'}.json")

    @property
    def error_log(self) -> Path:
        return self.folder / "error.log"

    def best_weights(self, record: RunFacts) -> Path:
        return weights_folder(self.key, record.attempt) / "best.safetensors"

    def last_weights(self, record: RunFacts) -> Path:
        """The file with the last finite weights of a run that diverged."""
        return self.best_weights(record).with_name("last.safetensors")

    def checkpoint(self, record: RunFacts) -> Path:
        return self.best_weights(record).with_name("checkpoint.pt")

    def _evaluation_path(self, settings: Evaluation) -> Path:
        return self.folder / f"evaluation-{_evaluation_name(settings)}{self.scored_as}.json"


@dataclass(frozen=True)
class TrainingFolder:
    """The folder that `train` fills."""

    path: Path

    @property
    def suite(self) -> Path:
        return self.path / "suite.yaml"

    @property
    def weights(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def results(self) -> Path:
        return self.path / "results"

    @property
    def report(self) -> Path:
        return self.path / "report"

    def has_trained(self) -> bool:
        """Say whether a run here is under way, or has something to go on from."""
        for folder in self.results.glob("runs/*/*"):
            store = RunStore(folder.name, folder)
            record = store.record()
            if store.is_in_use() or (record and (record.history or store.checkpoint(record).is_file())):
                return True
        return False


def _move_attempt(source: Path, target: Path) -> None:
    names = [path.name for path in source.iterdir() if path.is_file() and path.name != ".lock"]
    # The record goes last, so that a move that is cut short is taken up again.
    move_files(sorted(names, key=lambda name: name == "record.json"), source, target)


@functools.cache
def _evaluation_name(settings: Evaluation) -> str:
    return f"{settings.split}-{value_digest(settings.changed())}"
