"""The pretrained weights of timm's backbones: keeping a copy of them, and starting a model from it."""

import os

import safetensors.torch

from uavbench.data.importing.download import is_offline
from uavbench.detector import Detector
from uavbench.engine.weights import Weights
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.models.timm_backbone import TimmBackbone, published_weights
from uavbench.store.layout import backbone_file
from uavbench.util.files import atomic_write, file_digest
from uavbench.util.progress import say


def download(name: str) -> None:
    """Store a backbone's published weights. Raise `InputError` if they cannot be had."""
    path = backbone_file(name)
    say(f"Getting the pretrained weights of timm:{name} from the Hugging Face Hub")
    if is_offline():
        os.environ["HF_HUB_OFFLINE"] = "1"  # its cache on this machine may still serve
    try:
        tensors = published_weights(name)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"timm:{name}: its pretrained weights cannot be had: {str(error).splitlines()[0]}\n"
            f"Give the command once where there is a network, and copy {path} from that machine. "
            "Or start at random, with `pretrained: false` in the variant's args"
        ) from error
    with atomic_write(path) as file:
        file.write(
            safetensors.torch.save({key: tensor.contiguous().clone() for key, tensor in tensors.items()})
        )


def load_pretrained(model: Detector, run: Run) -> None:
    """Fill the model's timm backbones from the stored file, which must be the one in the run's key."""
    name = run.variant.pretrained_backbone
    backbones = [m for m in model.modules() if isinstance(m, TimmBackbone) and m.wants_pretrained]
    if run.variant.weights or not (name or backbones):
        return
    if not name or {backbone.name for backbone in backbones} != {name}:
        raise InputError(
            "the model's pretrained backbone is not the one that its variant names. Give the variant the "
            "args `backbone: timm:NAME` and `pretrained: true`, and pass both on to uavbench's network"
        )
    weights = Weights.read(backbone_file(name))
    if file_digest(weights.path) != run.settings.weights:
        raise InputError(f"{weights.path}: has changed since the command started; give the command again")
    try:
        for backbone in backbones:
            backbone.body.load_state_dict(weights.tensors)
    except RuntimeError as error:
        raise InputError(
            f"{weights.path}: does not fit timm:{name} in this version of timm; delete it to get it again"
        ) from error
