"""`predict`: one model or two on a user's footage, with pictures and COCO JSON to show for it."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import torch

from uavbench import stopping
from uavbench.data.canvas import INK, fitted, headed, sheet, text_size_for
from uavbench.data.footage import Footage, Item
from uavbench.data.images import Image, read_image, write_image
from uavbench.data.video import Video, VideoWriter
from uavbench.engine.devices import device_name
from uavbench.engine.predict import Predictor, as_detections
from uavbench.engine.slices import windows
from uavbench.engine.weights import require_same_classes
from uavbench.errors import InputError
from uavbench.metrics.detections import Detections
from uavbench.models.factory import Factory
from uavbench.progress import bar, read_ahead
from uavbench.runner import coco_output
from uavbench.runner.named import Request, load_model
from uavbench.runner.overlays import with_detections, with_verdicts
from uavbench.schema import Inference
from uavbench.scoring.verdicts import Verdicts
from uavbench.sharing import using

GALLERY_TILE = 800
_FILES = ("predictions.json", "predictions-vs.json")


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


@dataclass
class Outcome:
    folder: Path
    models: list[Tally] = field(default_factory=list)
    frames: int = 0
    faults: list[str] = field(default_factory=list)  # files that could not be read


@dataclass(frozen=True)
class _Model:
    name: str
    factory: Factory
    predictor: Predictor
    classes: list[str]
    class_ids: list[int]


@dataclass
class _Frame:
    item: Item
    image: Image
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
        models = [_open(job, request, total) for request in job.requests]
        outcome = Outcome(job.footage.output_folder(job.out, "predictions"), faults=faults)
        with stopping.deferred():  # so that what is done so far ends up in whole files
            _Prediction(job, models, videos, outcome).write(total)
    return outcome


def _open(job: Job, request: Request, frames: int) -> _Model:
    named, dataset = load_model(request), job.footage.dataset
    named.require_trained(request.name)
    if dataset:
        require_same_classes(request.name, named.classes, dataset.manifest.classes)
    classes = dataset.manifest.classes if dataset else named.classes
    ids = dataset.class_ids(job.footage.split) if dataset else coco_output.class_ids(classes)
    passes = frames * len(windows(1920, 1080, job.settings))  # only to judge whether tuning pays
    with named.factory:
        predictor = named.loaded.predictor(job.settings, job.device, job.backend, passes)
    return _Model(request.name, named.factory, predictor, classes, ids)


class _Prediction:
    def __init__(self, job: Job, models: list[_Model], videos: dict[str, Video], outcome: Outcome) -> None:
        self.job, self.models, self.videos, self.outcome = job, models, videos, outcome
        self.batch_size = (
            1 if job.settings.slice_size else max(model.predictor.batch_size for model in models)
        )
        self.worst: list[tuple[int, int, Item, list[Verdicts]]] = []
        for model, name in zip(models, _FILES, strict=False):
            outcome.models.append(Tally(model.name, outcome.folder / name, model.predictor.backend))
        (outcome.folder / _FILES[1]).unlink(missing_ok=True)  # an earlier command's

    def write(self, total: int) -> None:
        folder, first = self.outcome.folder, self.models[0]
        categories = [{"id": n, "name": name} for n, name in zip(first.class_ids, first.classes, strict=True)]
        about = {"info": {}, "categories": categories, "annotations": []}
        with ExitStack() as files, bar("frames") as advance:
            add_images = files.enter_context(coco_output.json_list(folder / "images.json", about))
            adders = [files.enter_context(coco_output.json_list(tally.file)) for tally in self.outcome.models]
            # Reading, the network and drawing overlap, with a few frames in hand at most.
            drawn = read_ahead(self._finish, self._detect(), 2)
            for item, frames in itertools.groupby(drawn, lambda pair: pair[0].item.name):
                with ExitStack() as own:
                    writer = None
                    for frame, picture in frames:
                        if picture is not None:
                            path = frame.item.output(folder / "drawn", ".mp4")
                            writer = writer or own.enter_context(
                                closing(VideoWriter(path, self.videos[item].fps))
                            )
                            writer.write(picture)
                        add_images([_described(frame)])
                        for add, model, found in zip(adders, self.models, frame.found, strict=True):
                            add(coco_output.results(frame.id, found, model.class_ids))
                        self._count(frame)
                        advance(self.outcome.frames, max(total, self.outcome.frames))
        self._write_gallery()

    def _read(self) -> Iterator[_Frame]:
        def still(item: Item) -> _Frame | InputError:
            try:
                return _Frame(item, read_image(item.path))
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
                    yield _Frame(item, image, {"frame": number, "seconds": round(seconds, 3)})
            except InputError as error:
                self.outcome.faults.append(str(error))

    def _detect(self) -> Iterator[_Frame]:
        frames = self._read()
        while not stopping.received and (batch := list(itertools.islice(frames, self.batch_size))):
            for model in self.models:
                try:
                    with model.factory:
                        found = model.predictor([frame.image for frame in batch])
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
                panel = with_verdicts(frame.image, frame.verdicts[index], model.classes, model.name)
            else:
                panel = with_detections(frame.image, frame.found[index], model.classes)
                if len(self.models) > 1:
                    panel = headed(panel, [(model.name, INK)], text_size_for(panel) + 2)
            panels.append(panel)
        if frame.place:
            return frame, sheet(panels, 2)
        try:
            write_image(sheet(panels, 2), frame.item.output(self.outcome.folder / "drawn", ".jpg"))
        except OSError as error:
            self.outcome.faults.append(f"{error.filename}: {error.strerror}")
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
        tiles, path = [], self.outcome.folder / "worst.jpg"
        for _, _, item, by_model in sorted(self.worst, reverse=True):
            image = read_image(item.path)
            side = min(GALLERY_TILE, 3 * max(image.shape[:2]))
            small, scale = fitted(image, side), side / max(image.shape[:2])
            for model, verdicts in zip(self.models, by_model, strict=True):
                title = item.name[-40:] + f", {model.name}" * (len(self.models) > 1)
                tiles.append(with_verdicts(small, verdicts, model.classes, title, scale))
        path.unlink(missing_ok=True)
        if tiles:
            write_image(sheet(tiles, 2 if len(self.models) > 1 else 3), path)


def _described(frame: _Frame) -> dict[str, object]:
    height, width = frame.image.shape[:2]
    name = frame.item.name if frame.item.sample else str(frame.item.path)
    return {"id": frame.id, "file_name": name, "width": width, "height": height, **frame.place}
