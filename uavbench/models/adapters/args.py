"""The arguments of the transformers adapter. Reports import this module, so it needs no torch."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from uavbench.config.catalog import AdapterArgs
from uavbench.util.yamlfile import typed


class TransformersArgs(AdapterArgs):
    """A preset, a `config.json` or a checkpoint."""

    PRESETS: ClassVar[tuple[str, ...]] = ("dfine-s", "deformable-detr")

    config: Annotated[dict[str, Any], BeforeValidator(typed)] = {}  # changes to the model's own config

    @property
    def is_checkpoint(self) -> bool:
        return self.source not in self.PRESETS and not self.source.endswith(".json")
