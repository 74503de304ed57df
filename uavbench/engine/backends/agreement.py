"""The check that a back end gives the output that it should."""

from collections.abc import Sequence

import torch
from torch import Tensor

from uavbench.detector import Detector
from uavbench.errors import InputError

# Of the mean difference from eager's output, over its mean size. Rounding stays far below these.
TOLERANCE = {"fp32": 1e-3, "tf32": 0.05, "fp16": 0.05, "bf16": 0.25, "int8": 0.5}


class BackendError(InputError):
    """A back end cannot run this model, or does not give eager's output."""


def first_line(error: Exception) -> str:
    """Return the start of what a library's error says of its cause."""
    return str(error.__cause__ or error).strip().partition("\n")[0]


def require_agreement(
    what: str,
    model: Detector,
    expected: Sequence[Tensor],
    found: Sequence[Tensor],
    device: torch.device,
    precision: str,
) -> None:
    """Raise `BackendError` if the outputs differ by more than rounding explains."""
    # On CUDA, float32 convolutions may round to TF32.
    limit = TOLERANCE["tf32" if (precision, device.type) == ("fp32", "cuda") else precision]
    is_ranked = model.selection != "nms" or model.has_own_decoding
    for wanted, given in zip(expected, found, strict=True):
        difference = _difference(wanted.double().cpu(), given.double().cpu(), is_ranked=is_ranked)
        if not difference <= limit:
            raise BackendError(
                f"{what} does not give the expected output: they differ by {difference:.2%}, "
                f"and rounding explains {limit:.1%}"
            )


def _difference(wanted: Tensor, given: Tensor, *, is_ranked: bool) -> float:
    if wanted.shape != given.shape:
        return float("inf")
    errors = [(wanted - given).abs().mean()]
    if is_ranked and wanted.ndim == 3:
        # A DETR ranks its queries, so near ties come in another order, and at the cut others are chosen.
        nearest = torch.cdist(wanted, given, p=1).amin(dim=2) / wanted.shape[2]
        errors.append(nearest.median() if given.isfinite().all() else errors[0])
    size = wanted.abs().mean().clamp(min=1e-3)  # runtimes approximate tiny scores coarsely
    return float(min(errors) / size)
