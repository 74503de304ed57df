"""Imported once by the server that runs are forked from, so that none of them waits for torch."""

import signal

import torchvision  # noqa: F401

from uavbench.engine.devices import processor
from uavbench.runner import job, preflight, profile, steps  # noqa: F401
from uavbench.util.processes import reuse_freed_memory

# The server ends when the command does. Until then it must live, to tell how each run ended.
signal.signal(signal.SIGTERM, lambda *_: None)
processor()
reuse_freed_memory()
