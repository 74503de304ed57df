"""`profile` on named models: their counts, and their latency side by side."""

from functools import partial
from pathlib import Path

from uavbench.config.schema import Inference
from uavbench.runner.failures import Failure
from uavbench.runner.frames import Frames
from uavbench.runner.isolation import working_on
from uavbench.runner.profile_apart import hold_sitting
from uavbench.store.locks import alone_on
from uavbench.store.profile_records import Profiled
from uavbench.tools.model_request import ModelRequest
from uavbench.util.processes import reuse_freed_memory
from uavbench.util.progress import say


def profile_models(
    requests: list[ModelRequest],
    settings: Inference,
    device: str,
    backend: str | None,
    images: Path | None,
    *,
    timed: bool,
) -> tuple[list[list[Profiled]], list[tuple[str, Failure]]]:
    """Count the models and time them in one sitting. Returns their profiles, and those that failed."""
    call = partial(_sitting, settings, device, backend or "auto", images, timed)
    if len(requests) == 1 or not timed:  # no other timing is at stake, so no process is started
        reuse_freed_memory()
        return call(requests), []
    failures: list[tuple[str, Failure]] = []
    found = hold_sitting(call, requests, lambda r: r.name, lambda r, why: failures.append((r.name, why)))
    return found or [], failures


def _sitting(
    settings: Inference,
    device: str,
    backend: str,
    images: Path | None,
    timed: bool,
    requests: list[ModelRequest],
) -> list[list[Profiled]]:
    from uavbench.engine.devices import choose_device, device_name  # only the process that times needs torch
    from uavbench.runner.sitting import Subject, time_together
    from uavbench.tools.named import open_model

    def counted(request: ModelRequest) -> tuple[Subject, int]:
        say(f"Profiling {request.name}")
        with working_on(request.name), open_model(request) as named:
            backends = named.loaded.contenders(where, settings) if backend == "auto" else [backend]
        subject = Subject.counted(request.name, named.factory, lambda: named.loaded, named.weights, backends)
        return subject, len(named.classes)

    where = choose_device(device)
    opened = [counted(request) for request in requests]
    if timed:
        frames = Frames.of_folder(images) if images else Frames.synthetic()
        with alone_on(device_name(where)):
            time_together([subject for subject, _ in opened], settings.fitted_to(0), where, frames)
    return [
        [Profiled(subject.key, count, record) for record in subject.records()] for subject, count in opened
    ]
