"""The modules and import path of one user's model, which are in force only while that model is at work."""

import functools
import site
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from types import ModuleType

import uavbench

_CODE = (".py", ".so")


class UserImports:
    """Lets models whose helper modules have equal names take turns in one process.

    `package` is the factory's own top package, which counts as the user's even if it is installed.
    """

    def __init__(self, package: str | None) -> None:
        self._package = package
        self._modules: dict[str, ModuleType] = {}
        self._path: list[str] = []
        self._files: dict[str, Path] = {}
        self._is_active = False

    def activate(self) -> None:
        """Bring back the modules that the model has imported, and its entries in the import path."""
        self._outer_path, self._outer_bytecode = list(sys.path), sys.dont_write_bytecode
        self._hidden = {name: sys.modules[name] for name in self._modules if name in sys.modules}
        sys.modules.update(self._modules)
        self._known = set(sys.modules)
        sys.path[:0] = self._path
        # Cached bytecode is matched by size and whole seconds, so it can outlive an edit.
        sys.dont_write_bytecode = True
        self._is_active = True

    def put_away(self) -> None:
        """Take them out of the interpreter again."""
        self._note_new_modules()
        for name in self._modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden)
        added = [entry for entry in sys.path if entry not in self._outer_path]
        # A library that was imported meanwhile stays, and may need what it added to the path.
        for_libraries = [entry for entry in added if is_in_a_library(Path(entry))]
        self._path = list(Counter(sys.path) - Counter(self._outer_path))
        sys.path[:] = self._outer_path + for_libraries
        sys.dont_write_bytecode = self._outer_bytecode
        self._is_active = False

    def files(self) -> list[Path]:
        """The source files of the modules that the model has imported so far."""
        if self._is_active:
            self._note_new_modules()
        return list(self._files.values())

    def owns(self, module_name: str) -> bool:
        """Whether the module is the model's, even if it is still being imported."""
        return module_name in self._modules or (
            module_name not in self._known and self._is_users(module_name)
        )

    def _note_new_modules(self) -> None:
        new = sys.modules.keys() - self._known
        self._known |= new
        for name in filter(self._is_users, new):
            self._modules[name] = sys.modules[name]
            if file := _source_file(name):
                self._files[name] = file

    def _is_users(self, name: str) -> bool:
        top, places = name.partition(".")[0], _places(name)
        if not places:
            return False
        # By its top package too: torch, for one, imports code that it generates in a temporary folder.
        return top == self._package or not any(map(is_in_a_library, [*places, *_places(top)]))


@functools.cache
def is_in_a_library(path: Path) -> bool:
    """Whether the path belongs to Python, to an installed package or to uavbench."""
    if {"site-packages", "dist-packages"} & set(path.parts):  # also one that PYTHONPATH or a .pth file adds
        return True
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(
        path.resolve().is_relative_to(Path(root).resolve()) for root in (*libraries, *uavbench.__path__)
    )


def _attribute(module_name: str, name: str) -> object:
    # Through __dict__, since lazy modules import things when asked for an attribute.
    return getattr(sys.modules.get(module_name), "__dict__", {}).get(name)


def _places(module_name: str) -> list[Path]:
    """A module's file, or the folders of a package that has no __init__.py."""
    if file := _source_file(module_name):
        return [file]
    spec = _attribute(module_name, "__spec__")
    if getattr(spec, "origin", None) is not None:
        return []
    return [Path(folder) for folder in getattr(spec, "submodule_search_locations", None) or ()]


def _source_file(module_name: str) -> Path | None:
    file = _attribute(module_name, "__file__")
    if not isinstance(file, str) or not file.endswith(_CODE) or not Path(file).is_file():
        return None
    # The kernels that torch.compile builds are loaded from outside the import path.
    root = Path(*Path(file).parts[: -1 - module_name.count(".")])
    return Path(file) if file.endswith(".py") or str(root) in sys.path else None
