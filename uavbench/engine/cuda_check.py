"""Finding out whether PyTorch can use a GPU, and if it cannot, the cause and the remedy."""

import functools
import os

import torch
import torch.nn.functional as F

from uavbench.engine import nvidia
from uavbench.errors import InputError

_OR_CPU = "To work without the GPU, give --device cpu."


class UnusableGpu(InputError):
    """The machine has a GPU, but PyTorch cannot compute on it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


def has_cuda() -> bool:
    """Say whether CUDA starts. Raise `UnusableGpu` if it does not although the machine has a GPU."""
    if torch.cuda.is_available():
        return True
    if nvidia.are_hidden():
        return False
    try:
        cards = nvidia.cards()
    except nvidia.DriverFault as fault:
        raise UnusableGpu(
            f"This machine has an NVIDIA GPU, but its driver does not work. {fault}",
            "Restart the machine if the driver was just updated. Otherwise, install NVIDIA's driver "
            f"{nvidia.BUILDS[0].oldest_driver} or newer. {_OR_CPU}",
        ) from fault
    if not cards:
        return False
    try:
        torch.cuda.init()  # unlike is_available, it says what went wrong
    except (RuntimeError, AssertionError) as error:
        raise _explained(cards[0], error) from error
    return True


@functools.cache
def require_working(device: torch.device) -> None:
    """Raise `UnusableGpu` unless kernels run. CUDA also starts on a card that the build has none for."""
    try:
        _run_kernels(device)
    except RuntimeError as error:
        raise _explained(_card_of(device), error) from error


def _run_kernels(device: torch.device) -> None:
    """Use PyTorch, cuDNN, cuBLAS and torchvision once each, since each can be broken on its own."""
    from torchvision.ops import nms  # slow to import, and a CPU needs no check

    images = torch.ones(2, 8, 8, 8, device=device)
    boxes = F.conv2d(images, images).view(2, 2) @ torch.ones(2, 4, device=device)
    nms(boxes, boxes[:, 0], 0.5).cpu()


def _card_of(device: torch.device) -> nvidia.Card | None:
    """The driver numbers its cards in another order than CUDA does, so they are matched by name."""
    try:
        name = torch.cuda.get_device_name(device)
        return next((card for card in nvidia.cards() if card.name == name), None)
    except (RuntimeError, nvidia.DriverFault):
        return None


def _explained(card: nvidia.Card | None, error: Exception) -> UnusableGpu:
    said = str(error).strip().partition("\n")[0]
    what = f"{card.name} (driver {card.driver}, compute capability {card.capability})" if card else "GPU"
    if card and (mismatch := _mismatch(card, said)):
        cause, remedy = mismatch, _how_to_match(card)
    elif "out of memory" in said or "busy" in said:
        cause, remedy = said, "Another program may be using it. nvidia-smi lists them."
    elif "No CUDA GPUs" in said and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        cause, remedy = f"CUDA_VISIBLE_DEVICES={visible} names no GPU", "Correct that variable, or unset it."
    else:
        cause = said
        remedy = "Install torch and torchvision anew, both from one build, as docs/gpu.md shows."
        if not torch.cuda.is_available():
            remedy = f"Restart the machine, which loads the driver anew. If that fails: {remedy}"
    return UnusableGpu(
        f"PyTorch {torch.__version__} cannot use this machine's {what}: {cause}", f"{remedy}\n{_OR_CPU}"
    )


def _mismatch(card: nvidia.Card, said: str) -> str | None:
    """Say how the installed build does not suit the card or its driver."""
    if not torch.version.cuda:
        return "this build of PyTorch has no CUDA"
    major = int(torch.version.cuda.partition(".")[0])
    for build in nvidia.BUILDS:
        if build.cuda_major == major and not build.runs_on_driver_of(card):
            return f"its CUDA {torch.version.cuda} needs driver {build.oldest_driver} or newer"
    if "no kernel image" in said:
        return f"this build has kernels only for {', '.join(torch.cuda.get_arch_list())}"
    return None


def _how_to_match(card: nvidia.Card) -> str:
    builds = [build for build in nvidia.BUILDS if build.has_kernels_for(card)]
    if not builds:
        return "Look at https://pytorch.org/get-started/locally/ for a build that supports this card."
    usable = [build for build in builds if build.runs_on_driver_of(card)]
    build = (usable or builds)[0]
    install = f"pip uninstall -y torch torchvision && pip install {build.requirements}"
    if usable:
        return f"Install the build that suits it: {install}"
    return f"Update NVIDIA's driver to {build.oldest_driver} or newer, and use this build: {install}"
