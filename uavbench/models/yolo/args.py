"""The arguments of YOLOv13 and WaveUAV-YOLO. Reports import this module, so it needs no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from uavbench.models.switch_args import SwitchArgs
from uavbench.models.wavelet_names import Wavelet

FfmNorm = Literal["mean", "sum", "softmax"]


class YoloArgs(SwitchArgs):
    """The scale, and a switch for each of WaveUAV-YOLO's changes."""

    TRAINING_ONLY = SwitchArgs.TRAINING_ONLY | {"nwd", "nwd_weight", "nwd_constant"}
    OPTIONS_OF = {
        "whfd": ("wavelet", "whfd_pointwise"),
        "amsb": ("amsb_square", "amsb_asymmetric"),
        "ffm": ("ffm_norm",),
        "nwd": ("nwd_weight", "nwd_constant"),
    }

    scale: Literal["n", "s"]
    whfd: bool = False
    wavelet: Wavelet = "haar"
    whfd_pointwise: bool = True
    amsb: bool = False
    amsb_square: bool = True
    amsb_asymmetric: bool = True
    ffm: bool = False
    ffm_norm: FfmNorm = "mean"
    csfm: bool = False
    nwd: bool = False
    nwd_weight: float = Field(default=0.5, gt=0, le=1)
    nwd_constant: float = Field(default=12.8, gt=0)

    @model_validator(mode="after")
    def _amsb_has_a_branch(self) -> Self:
        if not (self.amsb_square or self.amsb_asymmetric):
            raise ValueError("C2f_AMSB needs a branch: keep amsb_square or amsb_asymmetric on")
        return self

    @model_validator(mode="after")
    def _box_loss_has_an_effect(self) -> Self:
        if self.box_loss != "ciou" and self.nwd_weight == 1:
            raise ValueError("box_loss has no effect beside 'nwd_weight: 1', which leaves NWD alone")
        return self
