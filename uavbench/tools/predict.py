"""`predict`: one model or two on a user's footage, with pictures and COCO JSON to show for it."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from uavbench.config.schema import Inference
from uavbench.data.dataset import open_dataset
from uavbench.data.images import Image, write_image
from uavbench.engine.classes import are_same, require_same_classes
from uavbench.engine.devices import device_name
from uavbench.engine.predict import Predictor, as_detections
from uavbench.engine.slices import windows
from uavbench.errors import InputError
from uavbench.metrics.detections import Detections
from uavbench.models.factory import Factory
from uavbench.runner.evaluate import recall_limit
from uavbench.scoring.truth import truth_of_split
from uavbench.scoring.verdicts import Verdicts
from uavbench.store.locks import using
from uavbench.tools import coco_output
from uavbench.tools.canvas import INK, drawable_names, fitted, headed, sheet, text_size_for
from uavbench.tools.footage import Footage, Item
from uavbench.tools.image_reader import ImageReader
from uavbench.tools.named import Named, Request, load_model, order_assumed
from uavbench.tools.output_folder import OutputFolder, output_folder
from uavbench.tools.overlays import with_detections, with_verdicts
from uavbench.tools.video import Video, VideoWriter
from uavbench.util import stopping
from uavbench.util.progress import bar, read_ahead, say

GALLERY_TILE = 800
_ENDINGS = (".json", "-vs.json")  # of each model's files


@dataclass(frozen=True)
class Job:
    requests: Sequence[Request]
    footage: Footage
    out: Path | None
    settings: Inference
    device: torch.device
    backend: str
    draws: bool
    worst: int


@dataclass
class Tally:
    """What one model found."""

    model: str
    file: Path
    backend: str
    per_class: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[str] = field(default_factory=Counter)
    full_frames: int = 0  # in which no more detections were possible
    recall_ceiling: float | None = None


@dataclass
class Outcome:
    folder: Path
    models: list[Tally] = field(default_factory=list)
    frames: int = 0
    faults: list[str] = field(default_factory=list)  # files that could not be read or written
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Model:
    name: str
    factory: Factory
    predictor: Predictor
    reader: ImageReader
    classes: list[str]
    class_ids: list[int]
    captions: list[str]  # the classes as they are drawn

    @property
    def categories(self) -> list[dict[str, object]]:
        return [{"id": n, "name": name} for n, name in zip(self.class_ids, self.classes, strict=True)]


@dataclass
class _Frame:
    item: Item
    images: list[Image]  # as each model reads it
    place: dict[str, float] = field(default_factory=dict)  # in a video
    found: list[Detections] = field(default_factory=list)  # by each model
    verdicts: list[Verdicts] = field(default_factory=list)

    @property
    def id(self) -> int | str:
        if self.item.sample:
            return self.item.sample.coco_id
        return f"{self.item.name}/{self.place['frame']:06}" if self.place else self.item.name


def predict(job: Job) -> Outcome:
    with using(device_name(job.device)):
        videos, faults = {}, list(job.footage.faults)
        for item in (item for item in job.footage.items if item.is_video):
            try:
                videos[item.name] = Video(item.path)
            except InputError as error:
                faults.append(str(error))
        total = sum(video.frames for video in videos.values()) + sum(
            not i.is_video for i in job.footage.items
        )
        models: list[_Model] = []
        for request in job.requests:
            models.append(_open(job, request, total, models))
        # Ctrl-C waits, so that what is done so far ends up in whole files.
        with output_folder(job.out, "predict", job.footage) as folder, stopping.deferred():
            outcome = Outcome(folder.path, faults=faults)
            _Prediction(job, models, videos, folder, outcome).write(total)
            if outcome.frames:
                folder.publish()
    for model, tally in zip(models, outcome.models, strict=True):
        _note_limits(job, model.predictor, tally, outcome)
    for reader in dict.fromkeys(model.reader for model in models):
        outcome.notes += reader.notes()
    outcome.notes += [video.doubt for video in videos.values() if video.doubt]
    return outcome


def _open(job: Job, request: Request, frames: int, earlier: Sequence[_Model]) -> _Model:
    named, dataset = load_model(request), job.footage.dataset
    named.require_trained(request.name)
    if dataset:
        require_same_classes(request.name, named.classes, dataset.manifest.classes)
        if not are_same(named.classes, dataset.manifest.classes):  # they are placeholders, such as LABEL_0
            say(order_assumed(request.name, dataset.manifest.classes), "yellow")
    named.say_assumptions()
    classes = dataset.manifest.classes if dataset else named.classes
    ids = dataset.class_ids(job.footage.split) if dataset else _own_class_ids(named)
    if earlier and earlier[0].classes == classes:
        captions = earlier[0].captions
    else:
        captions = drawable_names(classes) if job.draws or dataset else classes
    passes = frames * len(windows(1920, 1080, job.settings))  # only to judge whether tuning pays
    with named.factory:
        predictor = named.loaded.predictor(job.settings, job.device, job.backend, passes)
    reader = ImageReader(named.loaded.decoding)
    if earlier and earlier[0].reader.decoding == reader.decoding:
        reader = earlier[0].reader
    return _Model(request.name, named.factory, predictor, reader, classes, ids, captions)


def _own_class_ids(named: Named) -> list[int]:
    if not named.card:
        return coco_output.class_ids(named.classes)
    if dataset := open_dataset(named.card):
        return dataset.class_ids("test" if "test" in dataset.manifest.splits else "val")
    return named.card.class_ids


def _note_limits(job: Job, predictor: Predictor, tally: Tally, outcome: Outcome) -> None:
    """Say where the cap or the model's queries left no room for more detections."""
    queries, settings = predictor.queries_limit, job.settings
    limit = f"its {queries:,} queries" if queries else f"--max-det {settings.max_det}"
    tally.full_frames = predictor.full_frames
    if tally.full_frames:
        outcome.notes.append(
            f"{tally.model} reached {limit} in {tally.full_frames:,} of {outcome.frames:,} frames, "
            "so weaker detections may be missing."
        )
    if job.footage.dataset:
        truth = truth_of_split(job.footage.dataset, job.footage.split)
        if ceiling := recall_limit(predictor.model, settings, truth):
            tally.recall_ceiling, cause = ceiling
            percent = math.floor(1000 * tally.recall_ceiling + 1e-9) / 10  # down, so that it never reads 100
            outcome.notes.append(f"With {cause}, the recall of {tally.model} cannot pass {percent:.1f}%.")


class _Prediction:
    def __init__(
        self, job: Job, models: list[_Model], videos: dict[str, Video], folder: OutputFolder, outcome: Outcome
    ) -> None:
        self.job, self.models, self.videos, self.folder, self.outcome = job, models, videos, folder, outcome
        self.batch_size = (
            1 if job.settings.slice_size else max(model.predictor.batch_size for model in models)
        )
        self.worst: list[tuple[int, int, Item, list[Verdicts]]] = []
        for model, ending in zip(models, _ENDINGS, strict=False):
            outcome.models.append(
                Tally(model.name, folder.path / f"predictions{ending}", model.predictor.backend)
            )

    def write(self, total: int) -> None:
        with ExitStack() as files, bar("frames") as advance:

            def new_list(name: str, beside: dict[str, object] | None = None) -> coco_output.Rows:
                return files.enter_context(coco_output.json_list(self.folder.draft / name, beside))

            result_lists = [new_list(tally.file.name) for tally in self.outcome.models]
            image_lists: list[coco_output.Rows] = []
            for model, ending in zip(self.models, _ENDINGS, strict=False):
                if not image_lists or model.categories != self.models[0].categories:
                    about: dict[str, object] = {"info": {}, "categories": model.categories, "annotations": []}
                    image_lists.append(new_list(f"images{ending}", about))
            # Reading, the network and drawing overlap, with a few frames in hand at most.
            for frame in self._filmed(read_ahead(self._finish, self._detect(), 2)):
                for add in image_lists:
                    add([_described(frame)])
                for add, model, found in zip(result_lists, self.models, frame.found, strict=True):
                    add(coco_output.results(frame.id, found, model.class_ids))
                self._count(frame)
                advance(self.outcome.frames, max(total, self.outcome.frames))
        self._write_gallery()

    def _filmed(self, drawn: Iterable[tuple[_Frame, Image | None]]) -> Iterator[_Frame]:
        """Pass the frames on, and write the pictures of each video to a file."""
        for name, frames in itertools.groupby(drawn, lambda pair: pair[0].item.name):
            writer = None
            for frame, picture in frames:
                if picture is not None:
                    path = frame.item.output(self.folder.draft / "drawn", ".mp4")
                    writer = writer or VideoWriter(path, self.videos[name].fps)
                    writer.write(picture)
                yield frame
            if writer:
                with self._noting_failed_writes():
                    writer.close()

    @contextmanager
    def _noting_failed_writes(self) -> Iterator[None]:
        """A picture or a video that cannot be written costs no other file."""
        try:
            yield
        except OSError as error:
            self.outcome.faults.append(f"{self.folder.published(Path(error.filename))}: {error.strerror}")

    def _read(self) -> Iterator[_Frame]:
        def still(item: Item) -> _Frame | InputError:
            try:
                readers = [model.reader for model in self.models]
                images = {reader: reader.read(item) for reader in set(readers)}
                return _Frame(item, [images[reader] for reader in readers])
            except InputError as error:
                return error

        stills = [item for item in self.job.footage.items if not item.is_video]
        for frame in read_ahead(still, stills, self.batch_size + 1):
            if isinstance(frame, InputError):
                self.outcome.faults.append(str(frame))
            else:
                yield frame
        for item in (item for item in self.job.footage.items if item.name in self.videos):
            try:
                for number, (image, seconds) in enumerate(self.videos[item.name]):
                    place = {"frame": number, "seconds": round(seconds, 3)}
                    yield _Frame(item, [image] * len(self.models), place)
            except InputError as error:
                self.outcome.faults.append(str(error))

    def _detect(self) -> Iterator[_Frame]:
        frames = self._read()
        while not stopping.received and (batch := list(itertools.islice(frames, self.batch_size))):
            for index, model in enumerate(self.models):
                try:
                    with model.factory:
                        found = model.predictor([frame.images[index] for frame in batch])
                except FloatingPointError as error:
                    self.outcome.faults.append(f"{model.name} stopped at {batch[0].item.path}: {error}")
                    return
                for frame, boxes in zip(batch, found, strict=True):
                    frame.found.append(as_detections([boxes]))
            yield from batch

    def _finish(self, frame: _Frame) -> tuple[_Frame, Image | None]:
        """Judges and draws a frame. A still's picture is written here, and a video's is returned."""
        if sample := frame.item.sample:
            frame.verdicts = [Verdicts.of(found, sample, self.models[0].classes) for found in frame.found]
        if not self.job.draws:
            return frame, None
        panels = []
        for index, model in enumerate(self.models):
            if frame.verdicts:
                panel = with_verdicts(frame.images[index], frame.verdicts[index], model.captions, model.name)
            else:
                panel = with_detections(frame.images[index], frame.found[index], model.captions)
                if len(self.models) > 1:
                    panel = headed(panel, [(model.name, INK)], text_size_for(panel) + 2)
            panels.append(panel)
        if frame.place:
            return frame, sheet(panels, 2)
        with self._noting_failed_writes():
            write_image(sheet(panels, 2), frame.item.output(self.folder.draft / "drawn", ".jpg"))
        return frame, None

    def _count(self, frame: _Frame) -> None:
        self.outcome.frames += 1
        for tally, model, found in zip(self.outcome.models, self.models, frame.found, strict=True):
            tally.per_class.update(model.classes[label] for label in found.labels.tolist())
        for tally, verdicts in zip(self.outcome.models, frame.verdicts, strict=False):
            tally.verdicts.update(verdicts.counts)
        if frame.verdicts and frame.verdicts[0].errors:
            heapq.heappush(
                self.worst, (frame.verdicts[0].errors, -self.outcome.frames, frame.item, frame.verdicts)
            )
            if len(self.worst) > self.job.worst:
                heapq.heappop(self.worst)

    def _write_gallery(self) -> None:
        tiles = []
        for _, _, item, by_model in sorted(self.worst, reverse=True):
            image = self.models[0].reader.read(item)
            side = min(GALLERY_TILE, 3 * max(image.shape[:2]))
            small, scale = fitted(image, side), side / max(image.shape[:2])
            for model, verdicts in zip(self.models, by_model, strict=True):
                title = item.name[-40:]
                if len(self.models) > 1:
                    title += f", {model.name}"
                tiles.append(with_verdicts(small, verdicts, model.captions, title, scale))
        if tiles:
            with self._noting_failed_writes():
                write_image(sheet(tiles, 2 if len(self.models) > 1 else 3), self.folder.draft / "worst.jpg")


def _described(frame: _Frame) -> dict[str, object]:
    height, width = frame.images[0].shape[:2]
    name = frame.item.name if frame.item.sample else str(frame.item.path)
    return {"id": frame.id, "file_name": name, "width": width, "height": height, **frame.place}
