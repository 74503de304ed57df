"""Reading the tensors of a .pt checkpoint without its code.

YOLOv13 and Ultralytics pickle whole networks. torch's restricted unpickler opens them here, with an empty
class in the place of each of theirs. So nothing is imported or called that the file names.
"""

import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, serialization

from uavbench.config.sizes import LONGEST_SIDE, SHORTEST_SIDE, STRIDE, Size
from uavbench.detector import Checkpoint
from uavbench.errors import InputError

MAX_BYTES = 8 * 2**30
MAX_MODULES = 100_000
# The classes of layers and of settings. A name without a capital letter is a function.
# NumPy's numbers and a layer's own methods are pickled as calls, and their stand-ins call nothing either.
_REPLACEABLE = re.compile(
    r"(ultralytics|torch\.nn\.modules|pathlib)(\.\w+)*\.\w*[A-Z]\w*"
    r"|numpy\.dtype|numpy\._?core\.multiarray\.scalar|argparse\.Namespace|types\.SimpleNamespace"
    r"|builtins\.getattr"
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, RuntimeError)
_ODD_CONTENT = (AttributeError, LookupError, TypeError, ValueError)


class _StandIn:
    """Keeps the attributes of a pickled object, and does nothing."""

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_pickled(path: Path) -> tuple[dict[str, Tensor], Checkpoint | None]:
    """Return the network's tensors, and its classes and input size if the file has them."""
    try:
        content = _load(path)
        network = next((content[key] for key in ("ema", "model", "state_dict") if content.get(key)), content)
        tensors = dict(network) if isinstance(network, dict) else _state_dict(network)
        if not tensors or not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in tensors.items()):
            raise TypeError("not named tensors")
        # A view can stand for far more values than the file holds.
        if sum(tensor.nbytes for tensor in tensors.values()) > MAX_BYTES:
            raise _too_large(path)
        return tensors, _trained_on(network, content.get("train_args") or {})
    except _DAMAGE as error:
        raise InputError(
            f"{path}: damaged, or not a checkpoint that can be opened without running its code"
        ) from error
    except _ODD_CONTENT as error:
        raise InputError(
            f"{path}: holds no weights that uavbench can find. It reads a state_dict, or a checkpoint with "
            "the network under 'ema', 'model' or 'state_dict'"
        ) from error


def _load(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _too_large(path)
        if broken := archive.testzip():  # torch.load does not look at the checksums
            raise zipfile.BadZipFile(broken)
    with _torchs_own_globals_only():
        names = sorted(serialization.get_unsafe_globals_in_checkpoint(path))
        if refused := [name for name in names if not _REPLACEABLE.fullmatch(name)]:
            raise InputError(
                f"{path}: refused, since opening it would run code ({refused[0][:100]!r}). If you trust the "
                "file, save its state_dict with safetensors.torch.save_file where that code is installed"
            )
        serialization.add_safe_globals([(_StandIn, name) for name in names])
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)


@contextmanager
def _torchs_own_globals_only() -> Iterator[None]:
    """The list is the whole process's, and another library may have put its real classes on it."""
    allowed = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(allowed)


def _too_large(path: Path) -> InputError:
    return InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**30} GiB for a checkpoint")


def _state_dict(network: Any) -> dict[str, Tensor]:
    """What `state_dict` would give if the network had its real classes."""
    modules = list(islice(_named_modules(network, ""), MAX_MODULES + 1))
    if len(modules) > MAX_MODULES:
        raise ValueError("too many modules")
    return {
        prefix + name: tensor.detach()
        for prefix, module in modules
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def _named_modules(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _named_modules(child, f"{prefix}{name}.")


def _trained_on(network: Any, settings: dict[str, Any]) -> Checkpoint | None:
    names = getattr(network, "names", None)
    if not names:
        return None
    return Checkpoint([str(names[index]) for index in range(len(names))], _trained_size(settings))


def _trained_size(settings: dict[str, Any]) -> Size | None:
    """The input size in `train_args`. Given a height and a width, its trainer uses the larger for both."""
    size = settings.get("imgsz") or 0
    side = max(size) if isinstance(size, list | tuple) else size
    if not SHORTEST_SIDE <= side <= LONGEST_SIDE:
        return None
    return Size.square(STRIDE * math.ceil(side / STRIDE))  # as its trainer rounds it
