"""Starting a model's timm backbone from its pretrained weights."""

from uavbench.detector import Detector
from uavbench.engine.weights import Weights
from uavbench.errors import InputError
from uavbench.experiment.grid import Run
from uavbench.models.timm_backbone import TimmBackbone
from uavbench.store.layout import pretrained_path
from uavbench.util.files import file_digest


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
    weights = Weights.read(pretrained_path(f"timm:{name}"))
    if file_digest(weights.path) != run.settings.weights:
        raise InputError(f"{weights.path}: has changed since the command started; give the command again")
    try:
        for backbone in backbones:
            backbone.body.load_state_dict(weights.tensors)
    except RuntimeError as error:
        raise InputError(
            f"{weights.path}: does not fit timm:{name} in this version of timm; delete it to get it again"
        ) from error
