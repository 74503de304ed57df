"""Choosing a device, and the few things that differ between devices."""

import functools
import platform
import sys
from importlib.metadata import version
from typing import TypeVar

import cpuinfo
import cv2
import torch
from torch import Tensor, nn

from uavbench.config.schema import Precision, known_device
from uavbench.engine.cuda_check import has_cuda, require_working
from uavbench.errors import InputError
from uavbench.store.records import Environment
from uavbench.util.progress import say

CPU = torch.device("cpu")
DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

AMPERE = 8  # the major compute capability
OPTIONAL_LIBRARIES = ("ultralytics", "transformers", "onnxruntime", "openvino")

Module = TypeVar("Module", bound=nn.Module)


def find_device(name: str) -> torch.device:
    """Turn `--device` into a device. Raise `InputError` if the machine lacks it or cannot use it."""
    if name == "auto":
        name = "cuda" if has_cuda() else "cpu"
    kind, _, number = known_device(name).partition(":")
    if kind == "cuda":
        index, count = int(number or 0), torch.cuda.device_count() if has_cuda() else 0
        if index >= count:
            raise InputError(f"--device {name}: PyTorch sees {count} CUDA devices; try --device cpu")
        require_working(torch.device("cuda", index))
        return torch.device("cuda", index)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: not available on this machine; try --device cpu")
    return torch.device(kind)


def use_device(name: str) -> torch.device:
    """Find a device, and make it this process's current one."""
    device = find_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or pinned memory would take a context on the first GPU too
    return device


def choose_device(name: str) -> torch.device:
    """Start a command's work on a device: find it, make it the current one, and tell the user which it is."""
    device = use_device(name)
    say(f"Device: {description(device)}")
    return device


def description(device: torch.device) -> str:
    """Name the device, as in "cuda:0 (NVIDIA H100)". A processor's name would take a second to find out."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def device_name(device: torch.device) -> str:
    """The same in every process, whatever CUDA_VISIBLE_DEVICES says."""
    return f"cuda-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else device.type


def memory_format(device: torch.device) -> torch.memory_format:
    """Return the layout for images and weights on the device."""
    # Channels-last is much faster on CPU, but is reported to give wrong results on MPS.
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def place(model: Module, device: torch.device, dtype: torch.dtype = torch.float32) -> Module:
    """Move a model to a device, in that device's layout."""
    return model.to(device, dtype, memory_format=memory_format(device))  # type: ignore[call-overload]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device, without waiting where that is safe."""
    return tensor.to(device, non_blocking=device.type == "cuda" and tensor.is_pinned())


def to_input(images: Tensor, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """(B, H, W, 3) uint8 on the host -> (B, 3, H, W) in [0, 1] on the device."""
    return (
        to_device(images, device).permute(0, 3, 1, 2).to(dtype, memory_format=memory_format(device)).div_(255)
    )


def synchronize(device: torch.device) -> None:
    """Wait until the device has done its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def environment(device: torch.device) -> Environment:
    """Describe the hardware and the libraries in use, for a record."""
    on_cuda = device.type == "cuda"
    versions = {name: version(name) for name in ("uavbench", "torch", "torchvision", "numpy")}
    versions |= {"opencv": cv2.__version__, "python": platform.python_version()}
    versions |= {name: sys.modules[name].__version__ for name in OPTIONAL_LIBRARIES if name in sys.modules}
    return Environment(
        device=device.type,
        hardware=torch.cuda.get_device_name(device) if on_cuda else processor(),
        threads=torch.get_num_threads(),
        tf32=on_cuda and _convolves_in_tf32(device),
        versions=versions,
    )


def _convolves_in_tf32(device: torch.device) -> bool:
    """PyTorch's own default lets convolutions use TF32 from Ampere on. We record it and leave it alone."""
    # This follows the older `allow_tf32` too, whereas reading that one raises once a model has set this one.
    is_allowed = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return is_allowed and torch.cuda.get_device_capability(device)[0] >= AMPERE


@functools.cache
def processor() -> str:
    """Return the name of the CPU."""
    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
