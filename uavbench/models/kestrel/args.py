"""The arguments of Kestrel. Reports import this module, so it needs no torch."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from uavbench.config.catalog import BackboneArgs
from uavbench.models.switch_args import SwitchArgs

STRIDES = (4, 8, 16, 32)


class KestrelArgs(SwitchArgs, BackboneArgs):
    """The scale, the backbone and the strides of the head."""

    OWN_BACKBONES = ("plain",)
    TRAINING_ONLY = BackboneArgs.TRAINING_ONLY | SwitchArgs.TRAINING_ONLY | {"least_side"}

    scale: Literal["n", "s"]
    backbone: str = "plain"
    strides: tuple[int, ...] = (8, 16, 32)
    least_side: bool = True

    @field_validator("strides")
    @classmethod
    def _strides_are_neighbours(cls, strides: tuple[int, ...]) -> tuple[int, ...]:
        if not strides or strides not in (STRIDES[start : start + len(strides)] for start in range(4)):
            raise ValueError("should be neighbours among 4, 8, 16 and 32, in that order, such as [4, 8, 16]")
        return strides

    @model_validator(mode="after")
    def _p2_has_an_effect(self) -> Self:
        if self.p2 and self.strides[0] != 8:
            raise ValueError("p2 adds stride 4, so strides must start at 8; or leave p2 out")
        return self

    @property
    def head_strides(self) -> tuple[int, ...]:
        """The strides, with the one that `p2` adds."""
        return (4, *self.strides) if self.p2 else self.strides
