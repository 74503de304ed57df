"""Ultralytics' YOLO networks and losses, under uavbench's data, trainer, scorer and stopwatch.

Ultralytics is AGPL-3.0. It is only called here, and only when a user asks for one of its models.
"""

import functools
import importlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any, Self

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from uavbench.config.extras import require_library
from uavbench.config.sizes import Size
from uavbench.detector import Checkpoint, Detector, Target
from uavbench.errors import InputError
from uavbench.models.boxes import extent, to_centred, to_corners
from uavbench.models.rtdetr.attention import at_least_float32
from uavbench.store.layout import library_folder

NMS_FREE_CANDIDATES = 1000  # its NMS-free heads pick their best boxes inside the network


@functools.cache
def _tasks() -> ModuleType:
    """Import Ultralytics offline, and undo what its import changes for every other model."""
    require_library("ultralytics")
    settings = library_folder("ultralytics")  # the user's own Ultralytics settings stay untouched
    settings.mkdir(parents=True, exist_ok=True)
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    os.environ["YOLO_CONFIG_DIR"] = str(settings)
    environment, save, threads = dict(os.environ), torch.save, (torch.get_num_threads(), cv2.getNumThreads())
    with np.printoptions():
        tasks = importlib.import_module("ultralytics.nn.tasks")
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    torch.save = save
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])
    return tasks


class UltralyticsDetector(Detector):
    """One of Ultralytics' detection networks, with its own loss."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        head = network.model[-1]
        self.is_nms_free = getattr(head, "one2one_cv2", None) is not None  # YOLOv10 and YOLO26
        if self.is_nms_free:
            network.end2end, self.selection = True, "best-class"
            head.max_det = self.max_detections = NMS_FREE_CANDIDATES
        self._criterion: Any = None
        self.start_epoch(0, 1)

    def start_epoch(self, epoch: int, epochs: int) -> None:
        # A two-headed model's loss shifts its weight from one head to the other as training goes on.
        self.network.args = importlib.import_module("ultralytics.cfg").get_cfg(overrides={"epochs": epochs})
        self._epoch, self._criterion = epoch, None

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)[0]

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        if self._criterion is None:  # made now, when the network is on its device
            self._criterion = self.network.init_criterion()
            for _ in range(self._epoch if self.is_nms_free else 0):
                self._criterion.update()
        batch = {
            "batch_idx": torch.cat(
                [torch.full_like(t.labels, image) for image, t in enumerate(targets)]
            ).float(),
            "cls": torch.cat([target.labels for target in targets]).float(),
            "bboxes": to_centred(torch.cat([target.xyxy for target in targets]) / extent(images)),
        }
        output = pytree.tree_map_only(Tensor, at_least_float32, self.network(images))
        with torch.autocast(images.device.type, enabled=False):  # the loss decodes boxes too
            terms, names = self._criterion(output, batch)
        # Ultralytics multiplies by the batch size, which here is the trainer's job.
        return {
            name.removesuffix("_loss"): term / len(images) for name, term in zip(names, terms, strict=True)
        }

    def candidates(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        raw = raw.float()
        if self.is_nms_free:  # (B, K, 6): corners, score and class
            classes = torch.arange(self.network.model[-1].nc, device=raw.device)
            return raw[..., :4], raw[..., 4:5] * (raw[..., 5:] == classes)
        rows = raw.transpose(1, 2)  # from (B, 4 + C, A): centred boxes, then scores
        return to_corners(rows[..., :4]), rows[..., 4:]

    def static_parts(self) -> list[nn.Module]:
        return [self.network]

    def feature_layers(self) -> list[str]:
        index, head = len(self.network.model) - 1, self.network.model[-1]
        branch = "one2one_cv3" if self.is_nms_free else "cv3"
        return [f"network.model.{index}.{branch}.{level}.1" for level in range(head.nl)]

    def translate_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {re.sub(r"^model\.", "network.model.", name): tensor for name, tensor in tensors.items()}

    def deploy(self) -> None:
        # Its older releases cannot fuse weights that are channels-last.
        self.network.to(memory_format=torch.contiguous_format)
        self.network.eval().fuse(verbose=False)
        head = self.network.model[-1]
        head._inference = MethodType(_decode_in_float32, head)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every change of type or device comes through here. The box decoding stays out of 16 bits."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        head = self.network.model[-1]
        head.dfl._apply(at_least_float32)
        head.shape = None  # so that it makes its anchors anew, since those it kept may now be rounded
        return self


def _decode_in_float32(head: Any, output: dict[str, Any]) -> Tensor:
    """The head's own decoding. Of the feature maps it reads only the size, and the type for its anchors."""
    needed = output | {"feats": [level[:, :1] for level in output["feats"]]}
    return type(head)._inference(head, pytree.tree_map_only(Tensor, at_least_float32, needed))


def build(*, num_classes: int | None, source: str) -> Detector:
    """From a name such as `yolo11s`, a model YAML, or a `.pt` checkpoint."""
    if source.endswith(".pt"):
        return _from_checkpoint(Path(source), num_classes)
    description = _tasks().yaml_model_load(source if Path(source).is_absolute() else _stock_config(source))
    if "head" not in description:
        raise InputError(f"{source}: describes no model; it has no 'head'")
    # Ultralytics would only warn, and build the first scale.
    if (scales := description.get("scales")) and description["scale"] not in scales:
        raise InputError(
            f"{source}: the name must carry one of the scales {', '.join(scales)}, as yolo11s does"
        )
    return UltralyticsDetector(_network(description, num_classes, source))


def _stock_config(name: str) -> Path:
    """A path inside the package. Given a bare name, Ultralytics prefers a file in the current folder."""
    stem = re.sub(r"^(yolov[35].*)u$", r"\1", name.removesuffix(".yaml"))
    unscaled = re.sub(r"(?<=\d)[nsmlx]", "", stem, count=1)
    for path in sorted(Path(str(_tasks().__file__)).parents[1].glob("cfg/models/*/*.yaml")):
        if path.stem in (stem, unscaled):
            return path.with_stem(stem)  # it takes the scale from the name, and then finds the shared file
    raise InputError(f"Ultralytics has no model '{name}'; names look like yolov8s or yolo11n")


def _network(description: dict[str, Any], num_classes: int | None, source: str) -> Any:
    if description["head"][-1][2] not in ("Detect", "v10Detect"):
        raise InputError(
            f"{source}: ends in {description['head'][-1][2]}; only YOLO detection models are supported"
        )
    return _tasks().DetectionModel(dict(description), nc=num_classes, verbose=False)


def _from_checkpoint(path: Path, num_classes: int | None) -> Detector:
    try:
        # safe_only is torch.load's weights_only, with Ultralytics' own layer classes allowed.
        content, _ = _tasks().torch_safe_load(str(path), safe_only=True)
        saved = (content.get("ema") or content["model"]).float()
        classes = [saved.names[index] for index in range(len(saved.names))]
    except (TypeError, KeyError, AttributeError, ModuleNotFoundError) as error:
        raise InputError(
            f"{path}: not an Ultralytics checkpoint that can be opened without running its code"
        ) from error
    network = _network(saved.yaml, num_classes or len(classes), str(path))
    given, wanted = saved.state_dict(), network.state_dict()
    if given.keys() != wanted.keys():
        raise InputError(
            f"{path}: its layers are not those of its own description; was it saved after fusing?"
        )
    fitting = {name: tensor for name, tensor in given.items() if tensor.shape == wanted[name].shape}
    network.load_state_dict(fitting, strict=False)
    model = UltralyticsDetector(network)
    size = (content.get("train_args") or {}).get("imgsz")
    unfilled = tuple(f"network.{name}" for name in wanted if name not in fitting)
    # Given a height and a width, Ultralytics trains on squares of the larger.
    model.checkpoint = Checkpoint(
        classes, Size.square(int(np.max(size))) if size else None, unfilled=unfilled
    )
    return model
