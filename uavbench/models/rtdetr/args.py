"""The arguments of RT-DETR and CGWT-DETR. Reports import this module, so it needs no torch."""

from typing import Self

from pydantic import Field, model_validator

from uavbench.config.catalog import BackboneArgs
from uavbench.models.wavelet_names import Wavelet


class DetrArgs(BackboneArgs):
    """The network's size, and a switch for each of CGWT-DETR's blocks."""

    OWN_BACKBONES = ("r18", "r50", "l")
    OPTIONS_OF = {"wtf": ("wavelet",)}

    wtf: bool = False
    wavelet: Wavelet = "haar"
    cgd: bool = False
    queries: int = Field(default=300, ge=1, le=10_000)
    width: int = Field(default=256, ge=32, le=2048, multiple_of=32)  # a ResNet backbone scales with it
    decoder_layers: int | None = Field(default=None, ge=1, le=24)
    # RT-DETR-R18 has narrower fusion blocks and fewer decoder layers. This keeps them under another backbone.
    light: bool = False

    @model_validator(mode="after")
    def _light_has_an_effect(self) -> Self:
        if self.light and self.backbone == "r18":
            raise ValueError("light has no effect with the r18 backbone, which is always light")
        return self

    @property
    def is_light(self) -> bool:
        """Whether the encoder and the decoder are those of RT-DETR-R18."""
        return self.light or self.backbone == "r18"

    @property
    def depth(self) -> int:
        """The number of decoder layers."""
        return self.decoder_layers or (3 if self.is_light else 6)
