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
from uavbench.errors import InputError
from uavbench.store.records import Environment

CPU = torch.device("cpu")
DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

OPTIONAL_LIBRARIES = ("ultralytics", "transformers", "onnxruntime", "openvino")

Module = TypeVar("Module", bound=nn.Module)


def choose_device(name: str) -> torch.device:
    """Turn `--device` into a device. Raise `InputError` if the machine lacks it."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = known_device(name).partition(":")
    if kind == "cuda":
        index, count = int(number or 0), torch.cuda.device_count()
        if index >= count:
            raise InputError(f"--device {name}: PyTorch sees {count} CUDA devices; try --device cpu")
        return torch.device("cuda", index)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: not available on this machine; try --device cpu")
    return torch.device(kind)


def use_device(name: str) -> torch.device:
    """Choose a device, and make it this process's current one."""
    device = choose_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or pinned memory would take a context on the first GPU too
    return device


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
        # PyTorch's own default lets convolutions use TF32 from Ampere on. We record it and leave it alone.
        tf32=on_cuda and torch.cuda.is_tf32_supported() and torch.backends.cudnn.allow_tf32,
        versions=versions,
    )


@functools.cache
def processor() -> str:
    """Return the name of the CPU."""
    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
