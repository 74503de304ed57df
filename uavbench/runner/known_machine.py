"""What torch last said of a device, kept so that a dry run need not import torch to ask again."""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from uavbench.config.schema import Precision
from uavbench.experiment.profile_plan import Machine
from uavbench.store.layout import home
from uavbench.util.files import value_digest, write_text
from uavbench.util.processes import usable_cores

# The starts of the variables that choose the GPU, the number of threads or the libraries.
_DECIDING = ("CUDA", "HIP_", "LD_", "MKL_", "NVIDIA_", "OMP_", "PYTORCH_", "ROCR_", "SLURM_JOB_ID", "TORCH_")
_Stored = tuple[str, Machine]  # after the digest of the circumstances


class KnownMachine:
    """The answer for one device and precision. It holds until anything changes that could alter it."""

    def __init__(self, device: str, precision: Precision) -> None:
        self._path = home() / "machines" / f"{value_digest([platform.node(), device, precision])}.json"
        self._circumstances = _circumstances()

    def recall(self) -> Machine | None:
        """Return the stored answer, if there is one that still holds."""
        with suppress(OSError, ValueError):
            circumstances, machine = TypeAdapter(_Stored).validate_json(self._path.read_bytes())
            if circumstances == self._circumstances:
                return machine
        return None

    def remember(self, machine: Machine) -> None:
        """Store the answer. A folder that cannot be written costs only time."""
        with suppress(OSError):
            write_text(self._path, TypeAdapter(_Stored).dump_json((self._circumstances, machine)).decode())


def _circumstances() -> str:
    """Other hardware or another driver needs a restart. A package's folder is named after its version."""
    packages = sorted(str(found) for folder in sys.path for found in Path(folder).glob("*.dist-info"))
    variables = {name: value for name, value in os.environ.items() if name.startswith(_DECIDING)}
    return value_digest([psutil.boot_time(), usable_cores(), packages, variables])
