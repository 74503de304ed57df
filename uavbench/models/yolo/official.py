"""The tensor names of the official YOLOv13 checkpoints."""

from torch import Tensor, nn

from uavbench.models.layers import ConvNorm, SeparableConv
from uavbench.models.yolo.attention import AreaAttention, AttentionBlock, AttentionStage
from uavbench.models.yolo.blocks import CrossStage, DSBottleneck, SplitStage
from uavbench.models.yolo.head import Head
from uavbench.models.yolo.hyperace import HyperACE, Hypergraph

# Our layer -> its place in the official list of layers. Layers without weights are left out.
LAYERS = {
    "backbone.stem": "0",
    "backbone.down2": "1",
    "backbone.stage2": "2",
    "backbone.down3": "3",
    "backbone.stage3": "4",
    "backbone.down4": "5",
    "backbone.stage4": "6",
    "backbone.down5": "7",
    "backbone.stage5": "8",
    "neck.hyperace": "9",
    "neck.context5": "11.channel_adjust",
    "neck.enter4": "12",
    "neck.enter3": "13",
    "neck.enter5": "14",
    "neck.top_down4": "17",
    "neck.middle4": "18",
    "neck.top_down3": "21",
    "neck.context3": "22",
    "neck.exit3": "23",
    "neck.down4": "24",
    "neck.bottom_up4": "26",
    "neck.exit4": "27",
    "neck.down5": "28",
    "neck.bottom_up5": "30",
    "neck.exit5": "31",
    "head": "32",
}

# Within each kind of block: our attribute -> the official one, where they differ.
ATTRIBUTES: dict[type[nn.Module], dict[str, str]] = {
    ConvNorm: {"norm": "bn"},
    SeparableConv: {"depthwise": "dw", "pointwise": "pw", "norm": "bn"},
    DSBottleneck: {"narrow": "cv1", "wide": "cv2"},
    CrossStage: {"main": "cv1", "bypass": "cv2", "inner": "m", "merge": "cv3"},
    SplitStage: {"project": "cv1", "unit": "m.0", "merge": "cv2"},
    AreaAttention: {"query_key": "qk", "value": "v", "position": "pe", "output": "proj"},
    AttentionBlock: {"attention": "attn"},
    AttentionStage: {"project": "cv1", "pairs": "m", "merge": "cv2"},
    Hypergraph: {
        "prototypes": "hgnn.edge_generator.prototype_base",
        "context": "hgnn.edge_generator.context_net",
        "query": "hgnn.edge_generator.pre_head_proj",
        "edge": "hgnn.edge_proj.0",
        "vertex": "hgnn.node_proj.0",
    },
    HyperACE: {
        "fuse": "fuse.conv_out",
        "project": "cv1",
        "high_order1": "branch1",
        "high_order2": "branch2",
        "low_order": "m.0",
        "merge": "cv2",
    },
    Head: {"boxes": "cv2", "classes": "cv3"},
}

BIN_VALUES = "model.32.dfl.conv.weight"  # the constants 0 to 15, which we do not store


def official_model(tensors: dict[str, Tensor]) -> str | None:
    """Return our name for the YOLOv13 that has these official tensors, if they are those of one."""
    stem = tensors.get("model.0.conv.weight")
    if stem is None or BIN_VALUES not in tensors or "model.9.fuse.conv_out.conv.weight" not in tensors:
        return None
    return {16: "yolov13n", 32: "yolov13s"}.get(len(stem))


def official_names(model: nn.Module) -> dict[str, str]:
    """Our tensor name -> the official one."""
    names = {}
    for layer_name, official_layer in LAYERS.items():
        layer = model.get_submodule(layer_name)
        for name in layer.state_dict():
            owner, parts = layer, ["model", official_layer]
            for part in name.split("."):
                parts.append(ATTRIBUTES.get(type(owner), {}).get(part, part))
                owner = getattr(owner, part)
            names[f"{layer_name}.{name}"] = ".".join(parts)
    return names


def from_official_names(model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename what has a place in `model`. Other names stay, so that the loader can report them."""
    ours = {official: name for name, official in official_names(model).items()}
    return {ours.get(name, name): tensor for name, tensor in tensors.items() if name != BIN_VALUES}
