"""What NVIDIA's driver says of this machine, and which build of PyTorch suits it."""

import csv
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
NO_DEVICES = 6  # nvidia-smi's status in a job that was given none of the machine's GPUs
PATIENCE_SECONDS = 30


class DriverFault(Exception):
    """The machine has a card, but its driver does not answer."""


@dataclass(frozen=True)
class Card:
    """One GPU."""

    name: str
    driver: str  # such as "580.65.06"
    capability: float  # NVIDIA's "compute capability", such as 8.6


@dataclass(frozen=True)
class Build:
    """One of the builds that PyTorch publishes."""

    cuda_major: int
    oldest_driver: int
    capabilities: tuple[float, float]  # the first and the last that it has kernels for
    requirements: str  # for `pip install`

    def has_kernels_for(self, card: Card) -> bool:
        return self.capabilities[0] <= card.capability <= self.capabilities[1]

    def runs_on_driver_of(self, card: Card) -> bool:
        return int(card.driver.partition(".")[0]) >= self.oldest_driver


# The capabilities are those of `torch.cuda.PYTORCH_RELEASES_CODE_CC`.
BUILDS = (
    Build(13, 580, (7.5, 12.9), "torch torchvision"),
    # PyTorch's last release for CUDA 12 is 2.14.
    Build(
        12, 525, (5.0, 9.0), "'torch==2.14.*' torchvision --index-url https://download.pytorch.org/whl/cu126"
    ),
)


def cards() -> list[Card]:
    """List the GPUs that the driver offers, whether or not PyTorch can use them. May raise `DriverFault`."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    except subprocess.TimeoutExpired as error:
        raise DriverFault(f"nvidia-smi gave no answer in {PATIENCE_SECONDS} seconds") from error
    if done.returncode:
        # A cluster installs nvidia-smi on its machines without a GPU too.
        if done.returncode == NO_DEVICES or not _is_on_the_bus():
            return []
        complaint = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise DriverFault(f"nvidia-smi says: {complaint}")
    rows = csv.reader(done.stdout.splitlines(), skipinitialspace=True)
    # It puts warnings among the rows, and "[N/A]" for what it cannot read.
    readable = [row for row in rows if len(row) == 3 and re.fullmatch(r"\d+\.\d+", row[2])]
    return [Card(name, driver, float(capability)) for name, driver, capability in readable]


def are_hidden() -> bool:
    """Say whether CUDA_VISIBLE_DEVICES names no GPU at all, as "" and "-1" do."""
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def _is_on_the_bus() -> bool:
    return any(
        (device / "vendor").read_text().startswith(NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in PCI_DEVICES.glob("*")
    )
