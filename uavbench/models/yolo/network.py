"""YOLOv13, with each of WaveUAV-YOLO's blocks as a switch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.detector import Detector, Target
from uavbench.models.attention_blocks import LevelAttention
from uavbench.models.box_losses import build_box_loss
from uavbench.models.layers import ConvNorm, SeparableConv, fold_layers, upsample
from uavbench.models.yolo.args import YoloArgs
from uavbench.models.yolo.attention import AttentionStage
from uavbench.models.yolo.blocks import Concat, DSBottleneck, SplitStage, Tunnel, dsc3k
from uavbench.models.yolo.head import STRIDES, AnchorOutput, Levels, yolo_head
from uavbench.models.yolo.hyperace import HyperACE
from uavbench.models.yolo.loss import NWD, detection_loss
from uavbench.models.yolo.official import from_official_names
from uavbench.models.yolo.waveuav import AMSB, WHFD, CSFMFusion, FFMConcat

STEM_CHANNELS = {"n": 16, "s": 32}
HYPEREDGES = {"n": 4, "s": 8}


class Backbone(nn.Module):
    """From images to the pyramid, with attention in the last two stages."""

    def __init__(self, args: YoloArgs) -> None:
        super().__init__()
        c = STEM_CHANNELS[args.scale]
        whfd = partial(WHFD, wavelet=args.wavelet, pointwise=args.whfd_pointwise)
        stage = partial(_stage, args=args, unit=DSBottleneck, narrowing=4)

        self.stem = ConvNorm(3, c, 3, stride=2)
        self.down2 = ConvNorm(c, 2 * c, 3, stride=2, groups=2)
        self.stage2 = stage(2 * c, 4 * c)
        self.down3 = whfd(4 * c, 4 * c) if args.whfd else ConvNorm(4 * c, 4 * c, 3, stride=2, groups=4)
        self.stage3 = stage(4 * c, 8 * c)
        self.down4 = whfd(8 * c, 8 * c) if args.whfd else SeparableConv(8 * c, 8 * c, 3, stride=2)
        self.stage4 = AttentionStage(8 * c, areas=4)
        self.down5 = whfd(8 * c, 16 * c) if args.whfd else SeparableConv(8 * c, 16 * c, 3, stride=2)
        self.stage5 = AttentionStage(16 * c, areas=1)
        self.gives_p2 = args.p2

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        p2 = self.stage2(self.down2(self.stem(images)))
        p3 = self.stage3(self.down3(p2))
        p4 = self.stage4(self.down4(p3))
        p5 = self.stage5(self.down5(p4))
        return (p2, p3, p4, p5) if self.gives_p2 else (p3, p4, p5)


class Neck(nn.Module):
    """A top-down and a bottom-up pass, with HyperACE's context let in before, between and after them."""

    def __init__(self, args: YoloArgs) -> None:
        super().__init__()
        c3, c4, c5 = self.out_channels = tuple(STEM_CHANNELS[args.scale] * factor for factor in (4, 8, 16))
        stage = partial(_stage, args=args, unit=dsc3k, narrowing=2)

        def join(channels: int) -> nn.Module:
            return FFMConcat(channels, args.ffm_norm) if args.ffm else Concat()

        self.hyperace = HyperACE(c4, HYPEREDGES[args.scale])
        self.context3, self.context5 = ConvNorm(c4, c3), ConvNorm(c4, c5)
        self.enter3, self.enter4, self.enter5 = Tunnel(), Tunnel(), Tunnel()
        self.top_down_join4, self.top_down4 = join(c5 + c4), stage(c5 + c4, c4)
        self.top_down_join3, self.top_down3 = join(c4 + c4), stage(c4 + c4, c3)
        self.middle4 = Tunnel()
        self.down4, self.down5 = ConvNorm(c3, c3, 3, stride=2), ConvNorm(c4, c4, 3, stride=2)
        self.bottom_up_join4, self.bottom_up4 = join(c3 + c4), stage(c3 + c4, c4)
        self.bottom_up_join5, self.bottom_up5 = join(c4 + c5), stage(c4 + c5, c5)
        self.exit3 = CSFMFusion(c3) if args.csfm else Tunnel()
        self.exit4 = CSFMFusion(c4) if args.csfm else Tunnel()
        self.exit5 = Tunnel()

        self.has_p2 = args.p2
        if args.p2:
            c2 = c3 // 2
            self.out_channels = (c2, c3, c4, c5)
            self.top_down_join2, self.top_down2 = join(c3 + c3), stage(c3 + c3, c2)
            # Its gate starts shut, so the plain model's weights give the other levels what they gave before.
            self.down3, self.bottom_up3 = ConvNorm(c2, c3, 3, stride=2), Tunnel()

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        p3, p4, p5 = features[-3:]
        context4 = self.hyperace(p3, p4, p5)
        context3, context5 = upsample(context4), self.context5(F.avg_pool2d(context4, 2))
        p3, p4, p5 = self.enter3(p3, context3), self.enter4(p4, context4), self.enter5(p5, context5)

        p4 = self.top_down4(self.top_down_join4(upsample(p5), p4))
        p3 = self.top_down3(self.top_down_join3(upsample(p4), p3))
        p3 = self.exit3(p3, self.context3(context3))

        if self.has_p2:
            p2 = self.top_down2(self.top_down_join2(upsample(p3), features[0]))
            p3 = self.bottom_up3(p3, self.down3(p2))
        p4 = self.bottom_up4(self.bottom_up_join4(self.down4(p3), self.middle4(p4, context4)))
        p5 = self.bottom_up5(self.bottom_up_join5(self.down5(p4), p5))
        p4, p5 = self.exit4(p4, context4), self.exit5(p5, context5)
        return (p2, p3, p4, p5) if self.has_p2 else (p3, p4, p5)


def _stage(
    in_channels: int, out_channels: int, args: YoloArgs, unit: Callable[[int], nn.Module], narrowing: int
) -> SplitStage:
    """DSC3k2 around `unit`, or C2f_AMSB in its place."""
    if args.amsb:
        unit, narrowing = partial(AMSB, square=args.amsb_square, asymmetric=args.amsb_asymmetric), 2
    return SplitStage(in_channels, out_channels, out_channels // narrowing, unit)


class YOLOv13(Detector):
    """A backbone, the neck and the head."""

    def __init__(self, num_classes: int, args: YoloArgs) -> None:
        super().__init__()
        self.backbone = Backbone(args)
        self.neck = Neck(args)
        channels = self.neck.out_channels
        self.strides = (4, *STRIDES) if args.p2 else STRIDES
        self.head = yolo_head(channels[-3:], num_classes)
        # Apart from the other levels, which so keep the names that they have in the plain model's files.
        self.p2_head = yolo_head(channels[:1], num_classes, strides=[4]) if args.p2 else None
        self.attention = LevelAttention(args.attention, channels, self.strides)
        self.box_loss = build_box_loss(args.box_loss)
        self.nwd = NWD(args.nwd_weight, args.nwd_constant) if args.nwd else None

    def forward(self, images: Tensor) -> Levels:
        maps = self.attention(self.neck(self.backbone(images)))
        return self.p2_head(maps[:1]) + self.head(maps[1:]) if self.p2_head else self.head(maps)

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        levels = self(images)
        # Pixel coordinates and the assigner's sixth powers do not fit in 16 bits.
        with torch.autocast(images.device.type, enabled=False):
            output = AnchorOutput.of(levels, self.strides)
            return detection_loss(output, targets, self.nwd, box_loss=self.box_loss)

    def candidates(self, raw: Levels) -> tuple[Tensor, Tensor]:
        output = AnchorOutput.of(raw, self.strides)
        return output.boxes(), output.class_logits.sigmoid()

    def deploy(self) -> None:
        fold_layers(self)

    def feature_layers(self) -> list[str]:
        layers = [f"head.classes.{level}.1" for level in range(len(self.head.classes))]
        return ["p2_head.classes.0.1", *layers] if self.p2_head else layers

    def translate_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        # The file's layers are those of the plain network, whatever has been wrapped or swapped in this one.
        with torch.random.fork_rng(devices=[]):
            plain = YOLOv13(1, YoloArgs(scale="n"))
        return from_official_names(plain, tensors)


def build(*, num_classes: int, **args: Any) -> YOLOv13:
    """Build the network from the arguments of `YoloArgs`."""
    return YOLOv13(num_classes, YoloArgs(**args))
