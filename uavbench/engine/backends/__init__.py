"""The ways to run a folded network. Each is one class here, and one row in `config/backends.py`."""

import pkgutil

import torch

from uavbench.config.backends import AUTO, BACKENDS, REFERENCE_RUNTIME
from uavbench.config.schema import Precision
from uavbench.engine.backends.base import Backend, refuse_if
from uavbench.engine.backends.onnx import Runtime
from uavbench.engine.devices import CPU


def named(
    name: str, device: torch.device, precision: Precision = "fp32", *, for_many_images: bool = False
) -> Backend:
    """Return the back end of that name, for a device and a precision."""
    return pkgutil.resolve_name(BACKENDS[name].implementation)(name, device, precision, for_many_images)


def runtime(name: str, device: torch.device) -> Runtime:
    """Return a back end whose row says that it runs exported files."""
    backend = named(name, device)
    assert isinstance(backend, Runtime)
    return backend


def require(name: str, device: torch.device, precision: Precision) -> None:
    """Raise `BackendError` unless the back end is available."""
    if name != AUTO:
        refuse_if(name, named(name, device, precision).why_unavailable())


def available(device: torch.device, precision: Precision) -> list[str]:
    """List the back ends that can run here."""
    return [name for name in BACKENDS if not named(name, device, precision).why_unavailable()]


def candidates(device: torch.device, precision: Precision) -> list[str]:
    """List the available back ends that `auto` tries before eager."""
    tried = [name for name, row in BACKENDS.items() if row.auto_on == device.type]
    return [name for name in tried if not named(name, device, precision).why_unavailable()]


def device_for_files(device: torch.device) -> torch.device:
    """Return the device, or the CPU if the installed ONNX Runtime cannot run an exported file on it."""
    return CPU if runtime(REFERENCE_RUNTIME, device).why_no_graph() else device


def runtimes_for(device: torch.device) -> list[str]:
    """List what `auto` tries on an exported file. The reference is always there, to say what it lacks."""
    device = device_for_files(device)
    names = [name for name, row in BACKENDS.items() if row.runs_files and row.auto_on]
    return [name for name in names if name == REFERENCE_RUNTIME or not runtime(name, device).why_no_graph()]
