"""The arguments of the transformers adapter. Reports import this module, so it needs no torch."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from uavbench.config.catalog import AdapterArgs
from uavbench.util.yamlfile import typed

PRESETS: dict[str, dict[str, Any]] = {
    "dfine-s": {
        "model_type": "d_fine",
        "backbone_config": {  # HGNetv2-B0
            "model_type": "hgnet_v2",
            "stem_channels": [3, 16, 16],
            "stage_in_channels": [16, 64, 256, 512],
            "stage_mid_channels": [16, 32, 64, 128],
            "stage_out_channels": [64, 256, 512, 1024],
            "hidden_sizes": [64, 256, 512, 1024],
            "stage_num_blocks": [1, 1, 2, 1],
            "stage_numb_of_layers": [3, 3, 3, 3],
            "use_learnable_affine_block": True,
            "out_indices": [2, 3, 4],
        },
        "encoder_in_channels": [256, 512, 1024],
        "depth_mult": 0.34,
        "hidden_expansion": 0.5,
        "decoder_layers": 3,
        "decoder_n_points": [3, 6, 3],
        "initializer_bias_prior_prob": 0.01,
    },
    "deformable-detr": {
        "model_type": "deformable_detr",
        "backbone_config": {"model_type": "resnet", "out_indices": [2, 3, 4]},
        "auxiliary_loss": True,
    },
}


class TransformersArgs(AdapterArgs):
    """A preset, a `config.json` or a checkpoint."""

    config: Annotated[dict[str, Any], BeforeValidator(typed)] = {}  # changes to the model's own config

    @property
    def is_checkpoint(self) -> bool:
        return self.source not in PRESETS and not self.source.endswith(".json")
