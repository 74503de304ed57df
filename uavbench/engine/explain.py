"""What a network looks at: class activation maps, and the inner maps of named layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from uavbench.config.schema import Inference, Resize
from uavbench.config.sizes import Size
from uavbench.data.images import Floats, Image, Placement, to_input_size
from uavbench.detector import Detector
from uavbench.engine.devices import place, to_input
from uavbench.engine.predict import deployed
from uavbench.engine.slices import ImageBoxes
from uavbench.errors import InputError, unknown


def _grad_cam(features: Tensor, gradient: Tensor) -> Tensor:
    """(C, H, W) twice -> weights. Selvaraju et al. take the mean; a sum keeps levels comparable."""
    return gradient.sum(dim=(1, 2), keepdim=True)


def _grad_cam_plus_plus(features: Tensor, gradient: Tensor) -> Tensor:
    """Chattopadhay et al., with the exponential of the score as its smooth function."""
    positive = gradient.relu()
    share = 1 / (2 + features.relu().sum(dim=(1, 2), keepdim=True) * positive)
    return (share * positive).sum(dim=(1, 2), keepdim=True)


def _layer_cam(_features: Tensor, gradient: Tensor) -> Tensor:
    """Jiang et al. A weight for each place suits layers far from the scores, and a DETR's sparse looks."""
    return gradient.relu()


METHODS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "grad-cam": _grad_cam,
    "grad-cam++": _grad_cam_plus_plus,
    "layer-cam": _layer_cam,
}


@dataclass(frozen=True)
class Explanation:
    """One image's detections and their heat maps."""

    boxes: ImageBoxes
    heat: dict[str, Floats]  # by method: from 0 to 1, over the image without its padding


class Explainer:
    """Makes the heat maps and inner maps of one model."""

    def __init__(self, model: Detector, image_size: Size, resize: Resize, device: torch.device) -> None:
        self.model, self.image_size = place(deployed(model), device), image_size
        self.resize, self.device = resize, device

    def explain(
        self,
        image: Image,
        settings: Inference,
        methods: Sequence[str],
        layers: Sequence[str],
        labels: Sequence[int],
    ) -> Explanation:
        """The highest of the classes' maps, each of its detections' summed logits and scaled to 1."""
        batch, placement = self._input(image)
        with self._watching(layers) as watched, torch.enable_grad():
            raw = self.model(batch.requires_grad_())
            (found,) = self.model.decode(raw, conf=settings.conf, iou=settings.iou, max_det=settings.max_det)
            kept = torch.isin(found.labels, found.labels.new_tensor(labels))
            maps = [one for name in layers for one in watched[name]]
            heat = {method: batch.new_zeros(batch.shape[2:]) for method in methods}
            for label in found.labels[kept].unique():
                target = found.scores[found.labels == label].double().logit(eps=1e-12).sum()
                pairs = _with_gradients(target, maps, layers)
                for method in methods:
                    heat[method] = heat[method].maximum(self._combined(METHODS[method], pairs))
        xyxy, classes, scores = (
            part[kept].detach().cpu().numpy() for part in (found.xyxy, found.labels, found.scores)
        )
        boxes = placement.to_original(xyxy), classes, scores
        return Explanation(boxes, {name: self._unpadded(one, placement) for name, one in heat.items()})

    @torch.no_grad()
    def outputs(self, image: Image, layers: Sequence[str]) -> tuple[dict[str, Tensor], Placement]:
        """Each layer's first map, as (C, H, W)."""
        batch, placement = self._input(image)
        with self._watching(layers) as watched:
            self.model(batch)
        return {name: maps[0][0] for name, maps in watched.items()}, placement

    def over_image(self, values: Tensor, placement: Placement) -> Floats:
        """An (H, W) map of the input, with each cell as a square."""
        return self._unpadded(F.interpolate(values[None, None], self.image_size[::-1])[0, 0], placement)

    def _input(self, image: Image) -> tuple[Tensor, Placement]:
        padded, placement = to_input_size(image, self.image_size, self.resize)
        return to_input(torch.from_numpy(padded[None]), self.device), placement

    def _unpadded(self, values: Tensor, placement: Placement) -> Floats:
        (left, top), (width, height) = placement.offset, placement.resized
        return values[top : top + height, left : left + width].cpu().numpy()

    @torch.no_grad()
    def _combined(
        self, weigh: Callable[[Tensor, Tensor], Tensor], pairs: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        levels = []
        for features, gradient in pairs:
            level = (weigh(features, gradient) * features).sum(dim=0).relu()
            levels.append(F.interpolate(level[None, None], self.image_size[::-1], mode="bilinear")[0, 0])
        total = torch.stack(levels).sum(dim=0)
        return (total - total.min()) / (total.max() - total.min()).clamp(min=1e-12)

    @contextmanager
    def _watching(self, layers: Sequence[str]) -> Iterator[dict[str, list[Tensor]]]:
        modules = dict(self.model.named_modules())
        watched: dict[str, list[Tensor]] = {name: [] for name in layers}

        def watch(name: str, _module: nn.Module, _inputs: Any, output: Any) -> Any:
            def keep(tensor: Tensor) -> Tensor:
                # Copies: the layer's other outputs must not count as its users, nor may the next change it.
                watched[name].append(tensor.clone())
                return watched[name][-1].clone()

            return pytree.tree_map_only(lambda x: isinstance(x, Tensor) and x.ndim == 4, keep, output)

        with ExitStack() as hooks:
            for name in layers:
                if name not in modules:
                    outer = [known for known in modules if known and known.count(".") < 2]
                    raise InputError(f"--layer: {unknown('layer', name, outer)}")
                hooks.enter_context(modules[name].register_forward_hook(partial(watch, name)))
            yield watched
        for name, maps in watched.items():
            if not maps:
                raise InputError(f"--layer {name}: gives no (batch, channels, height, width) map")


def _with_gradients(target: Tensor, maps: list[Tensor], layers: Sequence[str]) -> list[tuple[Tensor, Tensor]]:
    can = bool(maps) and target.requires_grad and all(one.requires_grad for one in maps)
    gradients = torch.autograd.grad(target, maps, retain_graph=True, allow_unused=True) if can else ()
    pairs = [(one[0], grad[0]) for one, grad in zip(maps, gradients, strict=False) if grad is not None]
    if not pairs:
        raise InputError(
            f"no gradient flows from this model's scores to a map of {', '.join(layers)}; try --layer"
        )
    return pairs
