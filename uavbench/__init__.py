"""Train, score, profile and compare small-object detectors for drone and satellite images.

docs/python.md describes these functions. Each is imported when it is first used, so `import uavbench`
is quick and imports no torch.
"""

import importlib
from typing import TYPE_CHECKING

from uavbench.errors import InputError

if TYPE_CHECKING:
    from uavbench.tools.scores import score
    from uavbench.tools.suites import history, run, table
    from uavbench.tools.trained_model import load

__all__ = ["InputError", "history", "load", "run", "score", "table"]

_MODULES = {
    "history": "suites",
    "load": "trained_model",
    "run": "suites",
    "score": "scores",
    "table": "suites",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'uavbench' has no attribute '{name}'")
    return getattr(importlib.import_module(f"uavbench.tools.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
