"""A digest of everything that a network computes."""

import hashlib
import itertools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from uavbench.util.files import content_digest


def fingerprint(network: Callable[[Tensor], Any], example: Tensor) -> str:
    """Run the network, and hash each operation with its arguments, the weights among them.

    A model may take its settings from anywhere, but whatever changes its result changes these operations.
    The source files that called them are hashed too, since code can do something else while it is exported.
    """
    with torch.no_grad(), _Trace() as trace:
        output = network(example)
    trace.note("output", output)
    trace.note("code", sorted(content_digest(Path(file)) or "" for file in trace.source_files))
    return trace.digest.hexdigest()


class _Trace(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.digest = hashlib.sha256()
        self.source_files: set[str] = set()
        self._origins = WeakIdKeyDictionary()
        self._operations = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.note(str(operation), (args, kwargs))
        frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        callers = itertools.takewhile(lambda code: code is not fingerprint.__code__, frames)
        self.source_files.update(code.co_filename for code in callers)
        result = operation(*args, **kwargs or {})
        self._operations += 1
        for place, value in enumerate(pytree.tree_leaves(result)):
            if isinstance(value, Tensor):
                self._origins[value] = f"result {place} of operation {self._operations}"
        return result

    def note(self, name: str, values: Any) -> None:
        self.digest.update(f"{name} {pytree.tree_map_only(Tensor, self._describe, values)}\n".encode())

    def _describe(self, tensor: Tensor) -> str:
        """Name the operation that made a tensor, or hash one that was there before."""
        if tensor not in self._origins:
            content = tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
            self._origins[tensor] = f"{tensor.dtype} {tensor.shape} {hashlib.sha256(content).hexdigest()}"
        return self._origins[tensor]
