"""Weights files. Ours are safetensors, with what the weights were trained as in the header."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from uavbench.config.catalog import architecture
from uavbench.config.pretrained import PICKLE_SUFFIXES
from uavbench.config.schema import ModelSpec, Resize
from uavbench.config.sizes import StoredSize
from uavbench.data.images import Decoding
from uavbench.detector import Checkpoint, Detector
from uavbench.engine.classes import require_same_classes
from uavbench.engine.matching import BATCH_COUNTER, match_tensors
from uavbench.engine.pickled import read_pickled
from uavbench.errors import InputError
from uavbench.store.records import StoredResult
from uavbench.util.files import atomic_write

HEADER_KEY = "uavbench"
LOSS_STATE = "box_loss.running_iou_loss"
TRAINING_STATE = (BATCH_COUNTER, LOSS_STATE)  # these play no part in inference, so a file may lack them
MIN_INITIAL_SHARE = 0.25  # less than this is taken for a file of another model or scale


class TrainedAs(StoredResult):
    """The header of a weights file: all that is needed to use the weights."""

    model: ModelSpec
    classes: list[str]
    image_size: StoredSize
    resize: Resize = "letterbox"
    decoding: Decoding | None = None  # the bands and the pixel range of the training images


def save_weights(model: Detector, trained_as: TrainedAs, path: Path) -> None:
    """Write a model's weights with their header."""
    # Copies, since safetensors takes neither channels-last nor shared memory.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {HEADER_KEY: trained_as.model_dump_json()}))


@dataclass(frozen=True)
class Weights:
    """The content of a weights file."""

    path: Path
    tensors: dict[str, Tensor]
    trained_as: TrainedAs | None  # None for another program's file
    checkpoint: Checkpoint | None = None  # what another program's .pt file says

    @property
    def known(self) -> TrainedAs | Checkpoint | None:
        """The classes and the input size, where the file gives them."""
        return self.trained_as or self.checkpoint

    @classmethod
    def read(cls, path: Path) -> "Weights":
        """Read a file. Raise `InputError` if it is damaged or not finite."""
        if not path.is_file():
            raise InputError(f"{path}: no such weights file")
        header = checkpoint = None
        if path.suffix.lower() in PICKLE_SUFFIXES:
            tensors, checkpoint = read_pickled(path)
        else:
            tensors, header = _read_safetensors(path)
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise InputError(f"{path}: has NaN or infinite values in {_some(broken)}")
        return cls(path, tensors, TrainedAs.parse(header, path) if header else None, checkpoint)

    def load_exactly(self, model: Detector, spec: ModelSpec, classes: Sequence[str] | None = None) -> None:
        """For scoring or timing: every tensor must fit, and mean what it meant in training."""
        if self.trained_as:
            theirs, ours = architecture(self.trained_as.model), architecture(spec)
            if theirs != ours:
                raise InputError(f"{self.path}: was trained as {_describe(theirs)}, not as {_describe(ours)}")
        if self.known and classes is not None:
            require_same_classes(str(self.path), self.known.classes, classes)
        given, wanted = model.translate_weights(self.tensors), model.state_dict()
        absent = [name for name in wanted if name not in given and not name.endswith(TRAINING_STATE)]
        spare = [name for name in given if name not in wanted and not name.endswith(LOSS_STATE)]
        misshapen = [
            f"{name} ({list(given[name].shape)} in the file, {list(tensor.shape)} in the model)"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ]
        kinds = {"missing": absent, "without a place": spare, "of another shape": misshapen}
        if problems := [f"\n  {kind}: {_some(names)}" for kind, names in kinds.items() if names]:
            raise InputError(
                f"{self.path}: does not fit the model. Check the model's name, its args and the number of "
                f"classes, and that the file is unfused.{''.join(problems)}"
            )
        model.load_state_dict(given, strict=False)

    def matching(self, model: Detector) -> dict[str, Tensor]:
        """For fine-tuning: the tensors that have a place in the model, under the model's names."""
        given = self.tensors
        for module in model.modules():  # a user's model may hold one of ours
            if isinstance(module, Detector):
                given = module.translate_weights(given)
        fitting = {name: given[source] for name, source in match_tensors(model.state_dict(), given).items()}
        if (share := share_of(model, fitting)) < MIN_INITIAL_SHARE:
            raise InputError(
                f"{self.path}: fits only {share:.0%} of the model's parameters; is it for another model?"
            )
        return fitting


def _read_safetensors(path: Path) -> tuple[dict[str, Tensor], str | None]:
    """Return a file's tensors, and our header if it has one."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
            return tensors, (file.metadata() or {}).get(HEADER_KEY)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path}: not a whole safetensors file. The name of a checkpoint from torch.save must end in .pt"
        ) from error


def share_of(model: Detector, names: Container[str]) -> float:
    """The share of the model's parameters that the named tensors hold."""
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    return sum(size for name, size in sizes.items() if name in names) / max(1, sum(sizes.values()))


def _some(names: Iterable[str]) -> str:
    first, *rest = names
    return f"{first} and {len(rest)} more" if rest else first


def _describe(settings: dict[str, object]) -> str:
    return "(" + ", ".join(f"{key}: {value}" for key, value in settings.items()) + ")"
