"""The switches that YOLOv13 and Kestrel share. Reports import this module, so it needs no torch."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import field_validator

from uavbench.config.catalog import USER_FACTORY, ModelArgs
from uavbench.errors import unknown
from uavbench.util.yamlfile import typed

AttentionKind = Literal["none", "se", "cbam", "eca", "ca"]
BOX_LOSSES = ("ciou", "giou", "diou", "siou", "eiou", "wiou")


class SwitchArgs(ModelArgs):
    """A stride-4 head, an attention block before each head, and the box loss."""

    TRAINING_ONLY = frozenset({"box_loss"})

    p2: bool = False
    attention: AttentionKind = "none"
    box_loss: str | Callable[..., Any] = "ciou"  # a suite names a function, and `Factory` imports it

    @field_validator("attention", mode="before")
    @classmethod
    def _attention_as_users_write_it(cls, given: object) -> object:
        if given is None or typed(given) is False:
            return "none"
        return given.lower() if isinstance(given, str) else given

    @field_validator("box_loss", mode="before")
    @classmethod
    def _box_loss_is_known(cls, given: object) -> object:
        if callable(given):
            return given
        name = str(given)
        if USER_FACTORY.fullmatch(name):
            return name.removeprefix("./")
        if name.lower() not in BOX_LOSSES:
            raise ValueError(unknown("box loss", name, [*BOX_LOSSES, "./FILE.py:FUNCTION"]))
        return name.lower()
