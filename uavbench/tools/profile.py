"""`profile` on named models: their counts, and their latency side by side."""

from collections.abc import Sequence
from pathlib import Path

import torch

from uavbench.config.schema import Inference
from uavbench.engine.devices import choose_device, device_name
from uavbench.runner.frames import Frames
from uavbench.runner.isolation import working_on
from uavbench.runner.sitting import Subject, time_together
from uavbench.store.locks import alone_on
from uavbench.store.profile_records import Profiled
from uavbench.tools.named import Request, open_model
from uavbench.util.progress import say


def profile_models(
    inference: Inference,
    device: str,
    backend: str,
    images: Path | None,
    timed: bool,
    requests: Sequence[Request],
) -> list[list[Profiled]]:
    """Count named models and time them in one sitting. Returns each one's profiles, by back end."""
    where = choose_device(device)
    opened = [_named_subject(request, inference, where, backend) for request in requests]
    if timed:
        frames = Frames.of_folder(images) if images else Frames.synthetic()
        with alone_on(device_name(where)):
            time_together([subject for subject, _ in opened], inference.fitted_to(0), where, frames)
    return [
        [Profiled(subject.key, classes, record) for record in subject.records()]
        for subject, classes in opened
    ]


def _named_subject(
    request: Request, inference: Inference, device: torch.device, backend: str
) -> tuple[Subject, int]:
    """The subject, and its number of classes."""
    say(f"Profiling {request.name}")
    with working_on(request.name), open_model(request) as named:
        backends = named.loaded.contenders(device, inference) if backend == "auto" else [backend]
    subject = Subject.counted(request.name, named.factory, lambda: named.loaded, named.weights, backends)
    return subject, len(named.classes)
