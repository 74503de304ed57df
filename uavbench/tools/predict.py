"""`predict`: one model or two on a user's footage, with pictures and COCO JSON to show for it."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavbench.config.schema import Inference
from uavbench.data.dataset import open_dataset
from uavbench.data.images import Image, is_tiff, write_image
from uavbench.data.names import listed
from uavbench.data.windowed import AnyImage, WindowedImage, overview_of
from uavbench.engine.classes import are_same, require_same_classes
from uavbench.engine.devices import choose_device, device_name
from uavbench.engine.predict import as_detections
from uavbench.engine.slices import windows
from uavbench.errors import InputError
from uavbench.metrics.ceiling import percent_down
from uavbench.metrics.detections import Detections
from uavbench.runner.evaluate import recall_limit
from uavbench.scoring.truth import truth_of_split
from uavbench.scoring.verdicts import Verdicts
from uavbench.store.locks import using
from uavbench.tools import coco_output
from uavbench.tools.canvas import INK, drawable_names, fitted, headed, sheet, text_size_for
from uavbench.tools.coco_output import Rows, json_list
from uavbench.tools.footage import Footage, MediaFile, usual_split
from uavbench.tools.model_request import ModelRequest
from uavbench.tools.named import NamedModel, open_model, order_assumed
from uavbench.tools.output_folder import OutputFolder, output_folder
from uavbench.tools.overlays import with_detections, with_verdicts
from uavbench.tools.trained_model import TrainedModel
from uavbench.util import stopping
from uavbench.util.processes import reuse_freed_memory
from uavbench.util.progress import bar, read_ahead, say

if TYPE_CHECKING:
    from uavbench.tools.video import Video

GALLERY_TILE = 800


@dataclass
class Tally:
    """One model, the way its classes are written and drawn, and what it has found so far."""

    model: TrainedModel
    ending: str  # of its files' names
    classes: list[str]
    class_ids: list[int]
    captions: list[str]  # the classes as they are drawn
    per_class: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[str] = field(default_factory=Counter)
    recall_ceiling: float | None = None


@dataclass
class _Frame:
    item: MediaFile
    images: list[AnyImage]  # as each model reads it
    place: dict[str, float] = field(default_factory=dict)  # in a video
    found: list[Detections] = field(default_factory=list)  # by each model
    verdicts: list[Verdicts] = field(default_factory=list)

    def described(self) -> dict[str, Any]:
        """The frame's entry in COCO's list of images."""
        item, (height, width) = self.item, self.images[0].shape[:2]
        name = f"{item.name}/{self.place['frame']:06}" if self.place else item.name
        image_id, file = (item.sample.coco_id, name) if item.sample else (name, str(item.path))
        return {"id": image_id, "file_name": file, "width": width, "height": height, **self.place}


class Prediction:
    """One pass over the footage. After `run`, it holds the counts, the notes and the faults."""

    folder: OutputFolder

    def __init__(self, footage: Footage, settings: Inference, *, draws: bool, gallery_size: int) -> None:
        self.footage, self.settings = footage, settings.fitted_to(footage.most_objects())
        self.draws, self.gallery_size = draws, gallery_size
        self.tallies: list[Tally] = []
        self.frames = 0
        self.faults = list(footage.faults)  # files that could not be read or written
        self.notes: list[str] = []
        self._worst: list[tuple[int, int, MediaFile, list[Verdicts]]] = []
        self._names_by_remark: dict[str, list[str]] = {}
        self._stills = [item for item in footage.items if not item.is_video]
        self._videos: dict[str, Video] = {}
        for item in footage.items:
            if item.is_video:
                with self._noting_faults():
                    from uavbench.tools import video  # images alone do not need FFmpeg loaded

                    self._videos[item.name] = video.Video(item.path)
        self._total = len(self._stills) + sum(own.frames for own in self._videos.values())

    def run(
        self, requests: Sequence[ModelRequest], out: Path | None, device_choice: str, backend: str
    ) -> None:
        """Load the one or two models, and fill the output folder."""
        reuse_freed_memory()
        device = choose_device(device_choice)
        passes = self._total * len(windows(1920, 1080, self.settings))  # only to judge whether tuning pays
        with using(device_name(device)):
            for request in requests:
                with open_model(request, self.footage.classes) as named:
                    model = TrainedModel(request.name, named, self.settings, device, backend, passes)
                self._add(model, named)
            # Ctrl-C waits, so that what is done so far ends up in whole files.
            with output_folder(out, "predict", self.footage) as self.folder, stopping.deferred():
                self._write_frames()
                self._write_gallery()
                if self.frames:
                    self.folder.publish()
        for tally in self.tallies:
            self.notes += tally.model.limit_notes()
            self._note_recall_ceiling(tally)
        for reader in dict.fromkeys(tally.model.reader for tally in self.tallies):
            self.notes += reader.notes()
        for remark, names in self._names_by_remark.items():
            self.notes.append(f"{len(names):,} of the images: {remark} ({listed(names)}).")
        self.notes += [video.doubt for video in self._videos.values() if video.doubt]

    def _add(self, model: TrainedModel, named: NamedModel) -> None:
        dataset, classes = self.footage.dataset, self.footage.classes or model.names
        require_same_classes(model.name, model.names, classes)
        if not are_same(model.names, classes):  # they are placeholders, such as LABEL_0
            say(order_assumed(model.name, classes), "yellow")
        ids = dataset.class_ids(self.footage.split) if dataset else _own_class_ids(named)
        first = self.tallies[0] if self.tallies else None
        if first and first.classes == classes:
            captions = first.captions
        else:
            captions = drawable_names(classes) if self.draws or dataset else classes
        if first and first.model.reader.decoding == model.reader.decoding:
            model.reader = first.model.reader  # so that each file is decoded once
        self.tallies.append(Tally(model, "-vs.json" if first else ".json", classes, ids, captions))

    def _note_recall_ceiling(self, tally: Tally) -> None:
        if not self.footage.dataset:
            return
        truth = truth_of_split(self.footage.dataset, self.footage.split)
        if limit := recall_limit(tally.model.predictor.model, self.settings, truth):
            tally.recall_ceiling, cause = limit
            ceiling = percent_down(tally.recall_ceiling)
            self.notes.append(f"With {cause}, the recall of {tally.model.name} cannot pass {ceiling}.")

    def _write_frames(self) -> None:
        draft, first = self.folder.draft, self.tallies[0]
        with ExitStack() as files, bar("frames") as advance:
            result_lists, image_lists = [], []
            feature_lists: dict[str, Rows] = {}  # opened at the first georeferenced image
            for tally in self.tallies:
                result_lists.append(files.enter_context(json_list(draft / f"predictions{tally.ending}")))
                if tally is first or (tally.classes, tally.class_ids) != (first.classes, first.class_ids):
                    about = coco_output.header(tally.class_ids, tally.classes)
                    image_lists.append(files.enter_context(json_list(draft / f"images{tally.ending}", about)))
            # Reading, the network and drawing overlap, with a few frames in hand at most.
            for frame in self._filmed(read_ahead(self._finish, self._detect(), 2)):
                entry = frame.described()
                for add in image_lists:
                    add([entry])
                for add, tally, found in zip(result_lists, self.tallies, frame.found, strict=True):
                    add(coco_output.results(entry["id"], found, tally.class_ids))
                    tally.per_class.update(tally.classes[label] for label in found.labels.tolist())
                for name, features in self._map_features(frame).items():
                    if name not in feature_lists:
                        collection = json_list(draft / name, {"type": "FeatureCollection"}, "features")
                        feature_lists[name] = files.enter_context(collection)
                    feature_lists[name](features)
                self._count(frame)
                advance(self.frames, max(self._total, self.frames))

    def _map_features(self, frame: _Frame) -> dict[str, list[dict[str, object]]]:
        """Give each model's GeoJSON features by the name of its file, if the frame is georeferenced."""
        if frame.place or not _may_be_georeferenced(frame.item.path):
            return {}
        from uavbench.tools.geojson import NoPlace, georeference_of  # rasterio is slow to import

        features, image_id = {}, frame.described()["id"]
        try:
            if place := georeference_of(frame.item.path):
                for tally, found in zip(self.tallies, frame.found, strict=True):
                    name = f"predictions{tally.ending.removesuffix('.json')}.geojson"
                    features[name] = place.features(image_id, found, tally.classes, tally.class_ids)
        except NoPlace as error:
            self._remark(frame, f"left out of the GeoJSON, because {error}")
        return features

    def _remark(self, frame: _Frame, remark: str) -> None:
        self._names_by_remark.setdefault(remark, []).append(frame.item.name)

    def _filmed(self, drawn: Iterable[tuple[_Frame, Image | None]]) -> Iterator[_Frame]:
        """Pass the frames on, and write the pictures of each video to a file."""
        for name, frames in itertools.groupby(drawn, lambda pair: pair[0].item.name):
            writer = None
            for frame, picture in frames:
                if picture is not None:
                    from uavbench.tools.video import VideoWriter

                    path = frame.item.output(self.folder.draft / "drawn", ".mp4")
                    writer = writer or VideoWriter(path, self._videos[name].fps)
                    writer.write(picture)
                yield frame
            if writer:
                with self._noting_faults():
                    writer.close()

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """A file that cannot be read or written costs no other file."""
        try:
            yield
        except InputError as error:
            self.faults.append(str(error))
        except OSError as error:
            self.faults.append(f"{self.folder.published(Path(error.filename))}: {error.strerror}")

    def _read(self, ahead: int) -> Iterator[_Frame]:
        readers = [tally.model.reader for tally in self.tallies]

        def still(item: MediaFile) -> _Frame | InputError:
            try:
                images = {reader: reader.open(item) for reader in set(readers)}
                return _Frame(item, [images[reader] for reader in readers])
            except InputError as error:  # returned, so that the faults are listed in the files' order
                return error

        for frame in read_ahead(still, self._stills, ahead):
            if isinstance(frame, InputError):
                self.faults.append(str(frame))
            else:
                yield frame
        for name, video in self._videos.items():
            with self._noting_faults():
                for number, (image, seconds) in enumerate(video):
                    place = {"frame": number, "seconds": round(seconds, 3)}
                    yield _Frame(MediaFile(name, video.path), [image] * len(readers), place)

    def _detect(self) -> Iterator[_Frame]:
        ahead = max(tally.model.frames_ahead(self.settings) for tally in self.tallies)
        frames: Iterator[_Frame] = itertools.takewhile(lambda _: not stopping.received, self._read(ahead))
        for index in range(len(self.tallies)):
            frames = self._seen_by(index, frames)
        return frames

    def _seen_by(self, index: int, frames: Iterator[_Frame]) -> Iterator[_Frame]:
        """Add one model's detections to each frame. The model takes a few before it gives the first back."""
        model, under_way = self.tallies[index].model, deque[_Frame]()

        def images() -> Iterator[AnyImage]:
            for frame in frames:
                under_way.append(frame)
                yield frame.images[index]

        try:
            for found in model.stream(images(), self.settings):
                frame = under_way.popleft()
                frame.found.append(as_detections([(found.xyxy, found.labels, found.scores)]))
                yield frame
        except FloatingPointError as error:
            self.faults.append(f"{model.name} stopped at {under_way[0].item.path}: {error}")

    def _finish(self, frame: _Frame) -> tuple[_Frame, Image | None]:
        """Judge and draw a frame. A still's picture is written here, and a video's is returned."""
        if sample := frame.item.sample:
            frame.verdicts = [Verdicts.of(found, sample, self.tallies[0].classes) for found in frame.found]
        if not self.draws:
            return frame, None
        panels = []
        for index, (tally, opened) in enumerate(zip(self.tallies, frame.images, strict=True)):
            image = overview_of(opened)
            scale = image.shape[1] / opened.shape[1]
            if frame.verdicts:
                panel = with_verdicts(image, frame.verdicts[index], tally.captions, tally.model.name, scale)
            else:
                panel = with_detections(image, frame.found[index], tally.captions, scale)
                if len(self.tallies) > 1:
                    panel = headed(panel, [(tally.model.name, INK)], text_size_for(panel) + 2)
            panels.append(panel)
        if frame.place:
            return frame, sheet(panels, 2)
        with self._noting_faults():
            write_image(sheet(panels, 2), frame.item.output(self.folder.draft / "drawn", ".jpg"))
        return frame, None

    def _count(self, frame: _Frame) -> None:
        self.frames += 1
        if isinstance(frame.images[0], WindowedImage) and not self.settings.slice_size:
            self._remark(frame, "so large that small objects vanish in the network's input; use --slice-size")
        for tally, verdicts in zip(self.tallies, frame.verdicts, strict=False):
            tally.verdicts.update(verdicts.counts)
        if frame.verdicts and frame.verdicts[0].errors:
            self._worst.append((frame.verdicts[0].errors, -self.frames, frame.item, frame.verdicts))
            self._worst = sorted(self._worst, reverse=True)[: self.gallery_size]

    def _write_gallery(self) -> None:
        tiles, is_pair = [], len(self.tallies) > 1
        for _, _, item, by_model in self._worst:
            image = self.tallies[0].model.reader.open(item)
            side = min(GALLERY_TILE, 3 * max(image.shape[:2]))
            small, scale = fitted(overview_of(image), side), side / max(image.shape[:2])
            for tally, verdicts in zip(self.tallies, by_model, strict=True):
                title = f"{item.name[-40:]}, {tally.model.name}" if is_pair else item.name[-40:]
                tiles.append(with_verdicts(small, verdicts, tally.captions, title, scale))
        if tiles:
            with self._noting_faults():
                write_image(sheet(tiles, 2 if is_pair else 3), self.folder.draft / "worst.jpg")


def _may_be_georeferenced(path: Path) -> bool:
    """An ordinary photo can name its coordinate system only in a file beside it."""
    beside = path.with_suffix(".prj"), Path(f"{path}.aux.xml")
    return is_tiff(path) or path.suffix.lower() == ".jp2" or any(map(os.path.isfile, beside))


def _own_class_ids(named: NamedModel) -> list[int]:
    if not named.card:
        return coco_output.class_ids(named.classes)
    dataset = open_dataset(named.card)
    return dataset.class_ids(usual_split(dataset)) if dataset else named.card.class_ids
