"""What is installed, and what the device offers."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import requires

import psutil
from packaging.requirements import Requirement

from uavbench.config import extras
from uavbench.config.schema import Precision
from uavbench.engine import nvidia
from uavbench.tools.doctor.findings import Check, Finding
from uavbench.util.processes import usable_cores


@dataclass(frozen=True)
class Offer:
    """A device that works."""

    device: str
    lock: str  # its name among the locks of all commands
    facts: dict[str, str]
    unavailable: dict[str, str]  # the back ends that cannot run in fp32, each with its reason
    preferred: dict[Precision, str | None]  # the back end that `auto` tries first, if there is one


def system() -> dict[str, str]:
    """Describe the machine without torch, which may be what is broken."""
    facts = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "cores": str(usable_cores()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "driver": "no NVIDIA driver answers",
    }
    with suppress(nvidia.DriverFault):  # the check of the device reports it
        if cards := nvidia.cards():
            facts["driver"] = f"NVIDIA {cards[0].driver}"
            facts["gpus"] = ", ".join(f"{card.name} (compute capability {card.capability})" for card in cards)
    return facts


def libraries() -> dict[str, str]:
    """Return the versions of uavbench and of the libraries that it can use."""
    needed = [need.name for need in map(Requirement, requires("uavbench") or []) if not need.marker]
    optional = [package for library in extras.LIBRARIES.values() for package in library.packages]
    return extras.installed(("uavbench", *sorted({*needed, *optional, *extras.OPENCV_PACKAGES, "triton"})))


def library_findings() -> list[Finding]:
    """Warn of libraries that are too old or that have overwritten each other. An absent extra is no fault."""
    check = Check("libraries")
    present = [module for module, library in extras.LIBRARIES.items() if extras.installed(library.packages)]
    messages = [*filter(None, map(extras.unusable_library, present)), *extras.overwritten_packages()]
    causes_and_remedies = (message.split(". ", 1) for message in messages)
    warnings = [Finding(check, "warning", None, cause, remedy) for cause, remedy in causes_and_remedies]
    return warnings or [Finding(check, "ok")]
