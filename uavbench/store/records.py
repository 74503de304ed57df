"""What is stored about a run. A later release must open every file that these classes write."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import msgspec
from pydantic import BaseModel, JsonValue

from uavbench.config.schema import Evaluation, ExportPrecision, Resize, RunSettings, Split
from uavbench.config.sizes import StoredSize
from uavbench.errors import InputError
from uavbench.util.files import write_text

# Raise one when the same settings start to give other weights, or the same weights other scores.
# tests/test_revisions.py ties each to its output.
TRAINER_REVISION, SCORER_REVISION = 3, 2
RECENT_EPOCHS = 10  # that tell how long the next will take
OWN_CHECKPOINT = "checkpoint"  # in place of a digest, for the weights that an adapter's model comes with
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


class _Versioned(msgspec.Struct):
    format: int


def require_known_format(found: int, newest: int, path: Path) -> None:
    """Refuse a file that a later release wrote."""
    if found > newest:
        raise InputError(f"{path}: written by a newer uavbench (format {found}); upgrade")


class StoredPart(BaseModel):
    """A piece of a stored file."""


class Stored(StoredPart):
    """A JSON file with a format version. The default is the newest that this release knows."""

    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file, and raise `InputError` if it is damaged or too new."""
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def read_if_there(cls, path: Path) -> Self | None:
        """Read the file, or return None. This is one step, since another command may move it meanwhile."""
        try:
            return cls.read(path)
        except FileNotFoundError:
            return None

    @classmethod
    def parse(cls, text: str | bytes, path: Path) -> Self:
        """Parse the file's text. `path` names it in messages."""
        newest = cls.model_fields["format"].default
        try:
            stored = cls._validate(text)
            if "format" not in stored.model_fields_set:
                raise ValueError("no format")
        except _UNREADABLE as error:
            with suppress(*_UNREADABLE):
                require_known_format(msgspec.json.decode(text, type=_Versioned).format, newest, path)
            raise InputError(f"{path}: damaged; restore it, or delete it to have it made again") from error
        require_known_format(stored.format, newest, path)
        return stored

    @classmethod
    def _validate(cls, text: str | bytes) -> Self:
        return cls.model_validate_json(text)

    def write(self, path: Path) -> None:
        """Write the file in the newest format, replacing it only when it is whole."""
        current = self.model_copy(update={"format": type(self).model_fields["format"].default})
        write_text(path, current.model_dump_json(indent=1) + "\n")


class StoredResult(Stored):
    """A file about a run or a model. Format 2 may hold settings that 0.2.0 would refuse or overlook."""

    format: int = 2


class Environment(StoredPart):
    """The machine and the library versions that a result came from."""

    device: str  # "cpu", "cuda" or "mps"
    hardware: str
    threads: int
    tf32: bool
    versions: dict[str, str]

    def machine(self) -> dict[str, JsonValue]:
        """The facts that must be equal for two timings to be from one machine."""
        return self.model_dump(exclude={"versions"})


class Epoch(StoredPart):
    """What one epoch of training gave."""

    epoch: int  # from 1
    losses: dict[str, float]
    lr: float
    seconds: float
    val_ap: float | None = None
    val_ap50: float | None = None


class RunFacts(StoredResult):
    """All that a run's record holds, apart from its epochs."""

    format: int = 3  # its recipe has keys that 0.3.0 would refuse
    settings: RunSettings
    state: Literal["training", "done", "diverged", "failed"]
    message: str | None = None  # why it diverged or failed
    started: datetime
    attempt: str  # names the folder of its weights
    image_size: StoredSize | None = None  # a file of predictions has none; format 1 wrote 0
    resize: Resize = "letterbox"
    data: dict[Split, str]  # digests of the splits that it trained and validated on
    partial_data: str | None = None
    sources: dict[str, str] = {}  # digests of the user's source files, by path from the suite
    initial_weights: str | None = None  # the file, by path from the suite, or "timm:NAME"
    initial_share: float | None = None  # of the parameters, that it provided
    environment: Environment
    best_epoch: int | None = None
    weights: str | None = None  # digest of the weights that are scored
    trainer: int | None = None  # its revision, which 0.1.0 and 0.2.0 did not record
    warmup_batches: int | None = None  # the length that the warm-up really had
    fitted: dict[str, JsonValue] = {}  # the values that the recipe left to the data, by dotted key
    too_small_share: float | None = None  # of the training boxes, too small at this size to be learnt
    random_modules: list[str] = []  # those that the initial weights did not fill
    class_order_assumed: bool = False  # the weights that are scored do not name their classes

    @property
    def trainer_revision(self) -> int | None:
        """The revision of the trainer that began the run, or None where nothing was trained."""
        if not self.settings.recipe:
            return None
        return self.trainer or (1 if self.environment.versions.get("uavbench") == "0.1.0" else 2)


class RunRecord(RunFacts):
    """A run's record.json."""

    history: list[Epoch] = []


class RunSummary(RunFacts):
    """A record with only a few of its epochs parsed, which are nearly all of its size. Never stored.

    Parsing them all makes `status` on 5,000 runs take half as long again.
    """

    recent: list[Epoch]
    best: Epoch | None

    @property
    def stopped_after(self) -> int | None:
        """The last epoch of a run that its recipe's `patience` has ended early."""
        recipe, last = self.settings.recipe, self.recent[-1].epoch if self.recent else 0
        return last if self.state == "done" and recipe and recipe.patience and last < recipe.epochs else None

    @classmethod
    def _validate(cls, text: str | bytes) -> Self:
        parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        history = msgspec.json.decode(parts.pop("history", b"[]"), type=list[msgspec.Raw])
        best = msgspec.json.decode(parts.get("best_epoch", b"null"), type=int | None) or 0
        kept = {"recent": history[-RECENT_EPOCHS:], "best": next(iter(history[best - 1 : best]), None)}
        return cls.model_validate_json(msgspec.json.encode(parts | kept))


def seconds_left(history: Sequence[Epoch], epochs: int) -> float:
    """Estimate how long so many more epochs will take."""
    return epochs * statistics.fmean(epoch.seconds for epoch in history[-RECENT_EPOCHS:])


class Slice(StoredPart):
    """Scores on a part of the split."""

    by: str
    name: str
    objects: int
    images: int  # that hold those objects
    ap: float | None
    ap50: float | None


class Errors(StoredPart):
    """The number of hits, and of each kind of mistake."""

    hits: int
    wrong_class: int
    localisation: int
    duplicate: int
    background: int
    missed: int


class Analysis(StoredPart):
    """Where a detector fails."""

    slices: list[Slice]
    errors: Errors
    confusion: list[list[int]]  # true by detected class, with the background last
    pr_curves: dict[str, list[float]]  # precision at IoU 0.5, at recalls of 0, 0.01 and so on to 1


class Scores(StoredPart):
    """A set of scores, as fractions. A score is None where the split has no object to define it."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None = None
    ap_medium: float | None = None
    ap_large: float | None = None
    ap_under_8: float | None = None
    ap_8_16: float | None = None
    ap_16_32: float | None = None
    ap_over_32: float | None = None  # under the ai-tod protocol
    precision: float | None = None  # at the protocol's lowest IoU and the confidence of the best mean F1
    recall: float | None = None
    confidence: float | None = None
    ar1: float | None = None  # recall with so many detections an image, under the visdrone protocol
    ar10: float | None = None
    ar100: float | None = None
    ar500: float | None = None
    per_class: dict[str, dict[str, float | None]]
    plain_class_mean: dict[str, float | None] | None = None  # where the protocol weights its classes
    intervals: dict[str, tuple[float, float] | None] | None = None
    pycocotools_difference: float | None = None
    analysis: Analysis | None = None
    cap: int | None = None  # the protocol's limit on detections, as it was applied to this split
    recall_ceiling: float | None = None  # where that limit keeps even a perfect detector below full recall


class EvaluationRecord(StoredResult):
    """A run's scores under one set of evaluation settings."""

    settings: Evaluation
    condition: str | None = None  # that the images were seen under, such as "fog-2"
    scored_on: str | None = None  # the dataset, where it is not the run's own
    class_map: dict[str, str] = {}  # what the model's classes are called in that dataset
    weights: str
    data: str
    partial_data: str | None = None
    data_caveats: list[str] = []
    images: int
    predictions: str | None = None  # digest of their file, since merged folders may hold another machine's
    backend: str = "eager"
    exported_as: ExportPrecision | None = None
    environment: Environment
    scores: dict[str, Scores]  # by protocol
    groups: int | None = None  # of images, that resampling draws from
    resampled: list[str] = []  # the figures in the file of resamples
    scorer: int = 1  # its revision, which 0.1.0 and 0.2.0 did not record
    max_det: int | None = None  # as it was applied, where that followed the data
    recall_ceiling: float | None = None  # where max_det or the model's queries keep recall below 1
    ceiling_cause: str | None = None  # such as "max_det 300" or "300 queries"
