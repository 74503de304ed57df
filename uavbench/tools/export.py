"""`export`: a named model as an ONNX file."""

import re
from pathlib import Path

from uavbench.config.schema import ExportPrecision, Inference
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.engine.count import count
from uavbench.engine.export import export
from uavbench.engine.exported import Exported, ExportHeader
from uavbench.engine.graph_nms import GraphNms
from uavbench.errors import InputError
from uavbench.runner.frames import images_in, spread
from uavbench.store.locks import CPU, using
from uavbench.tools.footage import MediaFile
from uavbench.tools.image_reader import ImageReader
from uavbench.tools.model_request import ModelRequest
from uavbench.tools.named import open_model
from uavbench.util.files import unused_path
from uavbench.util.progress import read_ahead, say

CALIBRATION_IMAGES = 128


def export_model(
    request: ModelRequest,
    precision: ExportPrecision,
    calibration: str | None,
    out: Path | None,
    *,
    any_batch: bool = False,
    nms: Inference | None = None,
) -> Path:
    """Write the model as an ONNX file, and return its path. `nms` gives the thresholds to build into it."""
    name = re.sub(r"[^\w-]+", "-", Path(request.name).name.removesuffix(".safetensors").rpartition(":")[2])
    out = out or unused_path(Path(f"{name}-{precision}.onnx"))
    _require_replaceable(out)
    images = spread(_calibration_images(calibration), CALIBRATION_IMAGES) if calibration else []
    with using(CPU), open_model(request) as named:
        loaded = named.loaded
        if loaded.is_exported:
            raise InputError(f"{request.name}: is exported already; export the model that it came from")
        if not named.weights:
            say(f"{request.name} has no trained weights, so the file is good for timing only", "yellow")
        header = ExportHeader(
            # Without the folders of a user's file, which are no business of whoever gets the export.
            model=named.factory.spec.model_copy(
                update={"family": Path(named.factory.spec.family).name, "args": {}}
            ),
            classes=named.classes,
            image_size=loaded.image_size,
            resize=loaded.resize,
            decoding=loaded.decoding,
            precision=precision,
            selection=loaded.model.selection,
            max_detections=loaded.model.max_detections,
            counts=count(loaded.model, loaded.image_size),
            trained=bool(named.weights),
            any_batch=any_batch,
            nms=GraphNms(conf=nms.conf, iou=nms.iou, max_det=nms.max_det) if nms else None,
        )
        calibrated = f", calibrated on {len(images)} images" if images else ""
        say(f"Exporting {request.name} in {precision}{calibrated}")
        reader = ImageReader(loaded.decoding)
        export(loaded.model, header, out, read_ahead(reader.read, images, 2))
    for note in reader.notes():
        say(note, "yellow")
    return out


def _require_replaceable(out: Path) -> None:
    if out.is_file() and out.stat().st_size:
        try:
            Exported(out)
        except InputError as error:
            raise InputError(
                f"--out {out}: exists and is not a file that `uavbench export` wrote; name another file"
            ) from error


def _calibration_images(source: str) -> list[MediaFile]:
    if Path(source).is_dir():
        return [MediaFile(path.name, path) for path in images_in(Path(source), "--calibration")]
    samples = ensure_prepared(load_card(source)).samples("train")
    return [MediaFile(sample.id, sample.path, sample) for sample in samples]
