"""The arguments of RT-DETR and CGWT-DETR. Reports import this module, so it needs no torch."""

from typing import Literal

from pydantic import Field

from uavbench.config.catalog import ModelArgs
from uavbench.models.wavelet_names import Wavelet


class DetrArgs(ModelArgs):
    """The network's size, and a switch for each of CGWT-DETR's blocks."""

    OPTIONS_OF = {"wtf": ("wavelet",)}

    backbone: Literal["r18", "r50", "l"]
    wtf: bool = False
    wavelet: Wavelet = "haar"
    cgd: bool = False
    queries: int = Field(default=300, ge=1, le=10_000)
    width: int = Field(default=256, ge=32, le=2048, multiple_of=32)  # a ResNet backbone scales with it
    decoder_layers: int | None = Field(default=None, ge=1, le=24)

    @property
    def depth(self) -> int:
        """The number of decoder layers."""
        return self.decoder_layers or (3 if self.backbone == "r18" else 6)
