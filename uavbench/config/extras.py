"""The optional libraries: which are installed, and whether they can be used. It imports none of them."""

import importlib.util
from dataclasses import dataclass
from importlib.metadata import distributions

from packaging.version import Version

from uavbench.errors import InputError


@dataclass(frozen=True)
class Library:
    """A module that one of the extras installs."""

    extra: str
    oldest: str  # as in pyproject.toml; `nox -s oldest` tests it
    packages: tuple[str, ...]  # any of these provides the module, and the extra asks for the first


# By module. An adapter's library has its family's name.
LIBRARIES = {
    "ultralytics": Library("ultralytics", "8.4.104", ("ultralytics-opencv-headless", "ultralytics")),
    "transformers": Library("transformers", "5.5", ("transformers",)),
    "onnx": Library("export", "1.19", ("onnx",)),
    "onnxscript": Library("export", "0.6", ("onnxscript",)),
    "onnxruntime": Library("export", "1.26", ("onnxruntime", "onnxruntime-gpu")),
    "openvino": Library("export", "2026.5", ("openvino",)),
    "submitit": Library("slurm", "1.5", ("submitit",)),
    "tensorboard": Library("tensorboard", "2.22", ("tensorboard",)),
}
OPENCV_PACKAGES = (
    "opencv-python-headless",
    "opencv-python",
    "opencv-contrib-python-headless",
    "opencv-contrib-python",
)
OLDEST_OPENCV = "5.0.0.93"


def installed(packages: tuple[str, ...]) -> dict[str, str]:
    """Return the versions of those packages that are installed."""
    found = {name: next(iter(distributions(name=name)), None) for name in packages}
    return {name: package.version for name, package in found.items() if package}


def unusable_library(module: str) -> str | None:
    """Say how to install or upgrade an extra's library. Return None if it will do, or is of no extra."""
    if module not in LIBRARIES:
        return None
    if importlib.util.find_spec(module):
        return _too_old(LIBRARIES[module])
    extra = LIBRARIES[module].extra
    # Only what is absent, since pip would write onnxruntime over an onnxruntime-gpu.
    absent = [
        f"'{library.packages[0]}>={library.oldest}'"
        for name, library in LIBRARIES.items()
        if library.extra == extra and not importlib.util.find_spec(name)
    ]
    return f"the '{extra}' extra is not installed. Install it with: pip install {' '.join(absent)}"


def require_library(module: str) -> None:
    """Raise `InputError` if an extra's library is absent or too old."""
    if message := unusable_library(module):
        raise InputError(message)


def _too_old(library: Library) -> str | None:
    versions = installed(library.packages)
    if not versions:  # a checkout on the import path has no version to go by
        return None
    # Of two that share their files, ours is as a rule the newer one and was installed last.
    package = max(versions, key=lambda name: Version(versions[name]))
    if Version(versions[package]) >= Version(library.oldest):
        return None
    return (
        f"{package} {versions[package]} is too old for uavbench. "
        f"Upgrade it with: pip install '{package}>={library.oldest}'"
    )


def overwritten_packages() -> list[str]:
    """Describe each set of installed packages that share their files. pip lets that happen without a word."""
    rivals = [(OPENCV_PACKAGES, OLDEST_OPENCV), *((lib.packages, lib.oldest) for lib in LIBRARIES.values())]
    messages = []
    for packages, oldest in rivals:
        if len(names := list(installed(packages))) > 1:
            messages.append(
                f"{' and '.join(names)} are installed in the same folder, so one has overwritten the other. "
                f"To keep only {names[-1]}, run: "
                f"pip uninstall -y {' '.join(names)} && pip install '{names[-1]}>={oldest}'"
            )
    return messages
