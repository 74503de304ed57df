"""Parameters and GFLOPs. One multiply-add is two FLOPs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from uavbench.config.sizes import Size
from uavbench.detector import Detector
from uavbench.engine.exported import Exported
from uavbench.engine.operators import OperatorCounter
from uavbench.engine.predict import deployed
from uavbench.errors import InputError
from uavbench.store.profile_records import ModelCounts

CONV_AND_LINEAR = ("conv", "linear", "addmm")
MODULE_DEPTH = 2


def count(model: Detector, image_size: Size) -> ModelCounts:
    """Count an unfolded model's parameters and FLOPs. The FLOPs are its folded form's, on one image."""
    if isinstance(model, Exported):
        return model.header.counts
    folded = deployed(model).to("cpu", torch.float32)
    by_operator, by_module = Counter[str](), Counter[str]()

    def note(operator: str, multiply_adds: int) -> None:
        by_operator[operator] += multiply_adds
        by_module.update(dict.fromkeys(_owners(running), multiply_adds))

    counter = OperatorCounter(note)
    with _running_modules(folded) as running, _attention_in_parts(), torch.inference_mode(), counter:
        folded(torch.zeros(1, 3, image_size.height, image_size.width))

    if not by_operator.total():
        used = ", ".join(counter.uncounted) or "operators that cost nothing"
        raise InputError(f"no FLOPs could be counted in forward(), which uses only: {used}")
    return ModelCounts(
        params=_parameters(model),
        params_fused=_parameters(folded),
        gflops=_giga(by_operator.total()),
        gflops_conv_linear=_giga(sum(by_operator[name] for name in CONV_AND_LINEAR)),
        gflops_by_operator={name: _giga(macs) for name, macs in by_operator.most_common()},
        gflops_by_module={
            name: _giga(by_module[name]) for name, _ in folded.named_modules() if name and by_module[name]
        },
        uncounted_operators=dict(sorted(counter.uncounted.items())),
    )


@contextmanager
def _running_modules(model: nn.Module) -> Iterator[list[str]]:
    """Give a list that always names those of the model's modules whose `forward` is under way."""
    names = {id(module): name for name, module in model.named_modules()}
    running: list[str] = []

    def enter(module: nn.Module, _inputs: object) -> None:
        running.append(names.get(id(module), ""))

    def leave(_module: nn.Module, _inputs: object, _output: object) -> None:
        running.pop()

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
        yield running


def _owners(running: list[str]) -> set[str]:
    """The upper modules that hold the running ones. A list of modules is never called itself."""
    return {".".join(name.split(".")[:depth]) for name in running for depth in range(1, MODULE_DEPTH + 1)}


@contextmanager
def _attention_in_parts() -> Iterator[None]:
    """The fast path runs a whole attention layer as one operator that no counter sees into."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _giga(multiply_adds: float) -> float:
    return 2 * float(multiply_adds) / 1e9
