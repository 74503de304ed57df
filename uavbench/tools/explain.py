"""`explain`: heat maps over a user's images, and the inside of WHFD."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from uavbench.config.schema import MAX_DETECTIONS, Inference
from uavbench.data.images import Floats, Image, write_image
from uavbench.engine.devices import choose_device, device_name
from uavbench.engine.explain import METHODS, Explainer
from uavbench.engine.predict import as_detections
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.metrics.detections import Detections
from uavbench.models.yolo.waveuav import WHFD
from uavbench.runner.frames import spread
from uavbench.store.locks import using
from uavbench.tools.canvas import INK, drawable_names, fitted, headed, sheet
from uavbench.tools.footage import Footage
from uavbench.tools.image_reader import ImageReader
from uavbench.tools.model_request import UNTRAINED, ModelRequest
from uavbench.tools.named import open_model
from uavbench.tools.output_folder import output_folder
from uavbench.tools.overlays import with_detections
from uavbench.util.progress import say

PANEL, SMALL_PANEL = 800, 560
DATASET_IMAGES = 8  # that are explained by default
_TITLES = {"grad-cam": "Grad-CAM", "grad-cam++": "Grad-CAM++", "layer-cam": "LayerCAM"}
_WHFD_ROWS = {".downsample": "spatial base", ".gate": "high-frequency mask", "": "output"}


def explain_images(
    request: ModelRequest,
    footage: Footage,
    out: Path | None,
    settings: Inference,
    device_choice: str,
    count: int | None,
    methods: Sequence[str],
    layers: Sequence[str],
    only_classes: Sequence[str],
) -> None:
    """Draw the pictures, and keep those that are done if a later one fails. An empty choice means all."""
    device, settings = choose_device(device_choice), settings.fitted_to(footage.most_objects())
    items = spread(footage.items, count or (DATASET_IMAGES if footage.dataset else len(footage.items)))
    if len(items) < len(footage.items):
        say(f"Explaining {len(items):,} of {len(footage.items):,} images; --count sets their number")
    with using(device_name(device)), open_model(request, footage.classes) as named:
        loaded, classes = named.loaded, named.classes
        if not named.weights:
            raise InputError(UNTRAINED.format(request.name))
        if loaded.is_exported:
            raise InputError(
                f"{request.name}: an exported file has no gradients; name the model that it came from"
            )
        raise_faults([f"--class: {unknown('class', n, classes)}" for n in only_classes if n not in classes])
        labels = [classes.index(name) for name in only_classes or classes]
        blocks = [name for name, module in loaded.model.named_modules() if isinstance(module, WHFD)]
        if "whfd" in methods and not blocks:
            raise InputError(f"--method whfd: {request.name} has no WHFD block")
        draws_whfd = blocks and ("whfd" in methods or not methods)
        methods = [name for name in METHODS if name in methods or not methods]
        layers = list(dict.fromkeys(layers)) or loaded.model.feature_layers()
        if methods and not layers:
            parts = ", ".join(name for name, _ in loaded.model.named_children())
            raise InputError(f"{request.name} has no feature_layers(); give --layer, such as one of {parts}")
        explainer = Explainer(loaded.model, loaded.image_size, loaded.resize, device)
        faults, captions, reader = list(footage.faults), drawable_names(classes), ImageReader(loaded.decoding)
        cap = min(settings.max_det, loaded.model.max_detections or MAX_DETECTIONS)

        def pictures(name: str, image: Image) -> Iterator[tuple[str, Image]]:
            if methods:
                found = explainer.explain(image, settings, methods, layers, labels)
                if not len(found.boxes[0]):
                    say(f"{name}: nothing is detected, so there is no heat; try a lower --conf", "yellow")
                if len(found.boxes[0]) >= cap:
                    say(f"{name}: only the best {len(found.boxes[0]):,} detections are explained", "yellow")
                yield "-cam.png", _heat_maps(image, as_detections([found.boxes]), found.heat, captions)
            if draws_whfd:
                yield "-whfd.png", _inside_whfd(explainer, image, blocks)

        with output_folder(out, "explain", footage) as folder:
            has_drawn = False
            try:
                for item in items:
                    try:
                        image = reader.read(item)
                    except InputError as error:
                        faults.append(str(error))
                        continue
                    for ending, picture in pictures(item.name, image):
                        write_image(picture, item.output(folder.draft, ending))
                        has_drawn = True
                        say(f"Drew {item.output(folder.path, ending)}")
            finally:
                if has_drawn:
                    folder.publish()
    for note in reader.notes():
        say(note, "yellow")
    raise_faults(faults)


def _heat_maps(
    image: Image, found: Detections, heat_by_method: dict[str, Floats], captions: list[str]
) -> Image:
    """The heat lies over a grey image, in colours that rise in brightness and so need no colour vision."""
    small = fitted(image, PANEL)
    grey = cv2.cvtColor(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    panels = {"Detections": with_detections(small, found, captions, PANEL / max(image.shape[:2]))}
    for method, heat in heat_by_method.items():
        title = _TITLES[method] if heat.any() else f"{_TITLES[method]}: no place speaks for it"
        colours = _coloured(heat, small, cv2.COLORMAP_INFERNO, cv2.INTER_LINEAR)
        panels[title] = cv2.addWeighted(grey, 0.45, colours, 0.7, 0)
    return sheet([headed(panel, [(title, INK)]) for title, panel in panels.items()], 2 + len(panels) % 2)


def _coloured(values: Floats, like: Image, colours: int, interpolation: int) -> Image:
    grey = cv2.resize((255 * values).astype(np.uint8), like.shape[1::-1], interpolation=interpolation)
    return cv2.cvtColor(cv2.applyColorMap(grey, colours), cv2.COLOR_BGR2RGB)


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
