"""`explain`: heat maps over a user's images, and the inside of WHFD."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from uavbench.config.schema import MAX_DETECTIONS, Inference
from uavbench.data.images import Floats, Image, write_image
from uavbench.engine.devices import device_name
from uavbench.engine.explain import METHODS, Explainer
from uavbench.engine.predict import as_detections
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.models.yolo.waveuav import WHFD
from uavbench.store.locks import using
from uavbench.tools.canvas import INK, drawable_names, fitted, headed, sheet
from uavbench.tools.footage import Footage, Item
from uavbench.tools.image_reader import ImageReader
from uavbench.tools.named import Request, open_model
from uavbench.tools.output_folder import output_folder
from uavbench.tools.overlays import with_detections
from uavbench.util.progress import say

PANEL, SMALL_PANEL = 800, 560
_TITLES = {"grad-cam": "Grad-CAM", "grad-cam++": "Grad-CAM++", "layer-cam": "LayerCAM"}
_WHFD_ROWS = {".downsample": "spatial base", ".gate": "high-frequency mask", "": "output"}


@dataclass(frozen=True)
class Wanted:
    """Empty for all that apply."""

    methods: Sequence[str]
    layers: Sequence[str]
    classes: Sequence[str]


def explain(
    request: Request,
    footage: Footage,
    out: Path | None,
    wanted: Wanted,
    settings: Inference,
    device: torch.device,
) -> None:
    """Draw the pictures. Those that are done are kept, even if a later one fails."""
    with using(device_name(device)), open_model(request) as named:
        loaded, classes = named.loaded, named.classes
        named.require_trained(request.name)
        if loaded.is_exported:
            raise InputError(
                f"{request.name}: an exported file has no gradients; name the model that it came from"
            )
        raise_faults(
            [f"--class: {unknown('class', name, classes)}" for name in wanted.classes if name not in classes]
        )
        labels = [classes.index(name) for name in wanted.classes or classes]
        blocks = [name for name, module in loaded.model.named_modules() if isinstance(module, WHFD)]
        if "whfd" in wanted.methods and not blocks:
            raise InputError(f"--method whfd: {request.name} has no WHFD block")
        methods = [name for name in METHODS if name in wanted.methods or not wanted.methods]
        layers = wanted.layers or loaded.model.feature_layers()
        if methods and not layers:
            parts = ", ".join(name for name, _ in loaded.model.named_children())
            raise InputError(f"{request.name} has no feature_layers(); give --layer, such as one of {parts}")
        explainer = Explainer(loaded.model, loaded.image_size, loaded.resize, device)

        named.say_assumptions()
        faults, captions = list(footage.faults), drawable_names(classes)
        reader = ImageReader(named.loaded.decoding)

        def pictures(item: Item) -> Iterator[tuple[str, Image]]:
            try:
                image = reader.read(item)
            except InputError as error:
                faults.append(str(error))
                return
            if methods:
                found = explainer.explain(image, settings, methods, layers, labels)
                if not len(found.boxes[0]):
                    say(
                        f"{item.name}: nothing is detected, so there is no heat; try a lower --conf", "yellow"
                    )
                if len(found.boxes[0]) >= min(
                    settings.max_det, loaded.model.max_detections or MAX_DETECTIONS
                ):
                    say(
                        f"{item.name}: only the best {len(found.boxes[0]):,} detections are explained",
                        "yellow",
                    )
                small = fitted(image, PANEL)
                boxes = with_detections(
                    small, as_detections([found.boxes]), captions, PANEL / max(image.shape[:2])
                )
                panels = {"Detections": boxes}
                for method, heat in found.heat.items():
                    title = _TITLES[method] if heat.any() else f"{_TITLES[method]}: no place speaks for it"
                    panels[title] = _heated(small, heat)
                yield (
                    "-cam.png",
                    sheet(
                        [headed(panel, [(title, INK)]) for title, panel in panels.items()],
                        2 + len(panels) % 2,
                    ),
                )
            if blocks and ("whfd" in wanted.methods or not wanted.methods):
                yield "-whfd.png", _inside_whfd(explainer, image, blocks)

        with output_folder(out, "explain", footage) as folder:
            written = 0
            try:
                for item in footage.items:
                    for ending, picture in pictures(item):
                        write_image(picture, item.output(folder.draft, ending))
                        written += 1
                        say(f"Drew {item.output(folder.path, ending)}")
            finally:
                if written:
                    folder.publish()
        for note in reader.notes():
            say(note, "yellow")
        raise_faults(faults)


def _coloured(values: Floats, like: Image, colours: int, interpolation: int) -> Image:
    grey = cv2.resize((255 * values).astype(np.uint8), like.shape[1::-1], interpolation=interpolation)
    return cv2.cvtColor(cv2.applyColorMap(grey, colours), cv2.COLOR_BGR2RGB)


def _heated(image: Image, heat: Floats) -> Image:
    """Over a grey image, in colours that rise in brightness and so need no colour vision."""
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(grey, 0.45, _coloured(heat, image, cv2.COLORMAP_INFERNO, cv2.INTER_LINEAR), 0.7, 0)


def _inside_whfd(explainer: Explainer, image: Image, blocks: Sequence[str]) -> Image:
    """A column for each block. A panel is the mean size over channels, stretched to its own range.

    The mask's size counts from one half, where it lies when the edges say nothing.
    """
    outputs, placement = explainer.outputs(image, [block + part for block in blocks for part in _WHFD_ROWS])
    small, panels = fitted(image, SMALL_PANEL), []
    for part, title in _WHFD_ROWS.items():
        panels.append(headed(small, [(title.capitalize(), INK)]))
        for block in blocks:
            features = outputs[block + part]
            mean = (features.sigmoid() - 0.5 if part == ".gate" else features).abs().mean(dim=0)
            values = explainer.over_image(mean, placement)
            low, high = np.percentile(values, (1, 99.5))
            stretched = ((values - low) / max(high - low, 1e-12)).clip(0, 1)
            panel = _coloured(stretched, small, cv2.COLORMAP_VIRIDIS, cv2.INTER_NEAREST)
            panels.append(headed(panel, [(block, INK), (f"{low:.3g} to {high:.3g}", INK)]))
    return sheet(panels, 1 + len(blocks))
