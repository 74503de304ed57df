"""Train, score, profile and compare small-object detectors for drone and satellite images.

docs/python.md describes these functions. Each is imported when it is first used, so `import uavbench`
is quick and imports no torch.
"""

import pkgutil
from typing import TYPE_CHECKING

from uavbench.errors import InputError

if TYPE_CHECKING:
    from uavbench.scoring.standalone import score_predictions as score
    from uavbench.tools.suites import history, run, table
    from uavbench.tools.trained_model import load

__all__ = ["InputError", "history", "load", "run", "score", "table"]

_FUNCTIONS = {
    "history": "uavbench.tools.suites:history",
    "load": "uavbench.tools.trained_model:load",
    "run": "uavbench.tools.suites:run",
    "score": "uavbench.scoring.standalone:score_predictions",
    "table": "uavbench.tools.suites:table",
}


def __getattr__(name: str) -> object:
    if name not in _FUNCTIONS:
        raise AttributeError(f"module 'uavbench' has no attribute '{name}'")
    return pkgutil.resolve_name(_FUNCTIONS[name])


def __dir__() -> list[str]:
    return __all__
