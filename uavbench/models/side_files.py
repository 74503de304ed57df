"""Noting the files that a user's model reads by itself, such as its settings, anchors or weights."""

import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from uavbench.models.user_imports import UserImports, is_in_a_library
from uavbench.store.layout import home

# These open files in native code, of which Python's audit hooks hear nothing.
_NATIVE_FUNCTIONS = {
    "cv2.imread": os.O_RDONLY,
    "safetensors.safe_open": os.O_RDONLY,
    "safetensors.numpy.load_file": os.O_RDONLY,
    "safetensors.torch.load_file": os.O_RDONLY,
    "torch.jit.load": os.O_RDONLY,
    "cv2.imwrite": os.O_WRONLY,
    "safetensors.numpy.save_file": os.O_WRONLY,
    "safetensors.torch.save_file": os.O_WRONLY,
    "torch.jit.save": os.O_WRONLY,
    "torch.save": os.O_WRONLY,
}
_PYTHONS_FOLDERS = ("__pycache__", ".egg-info", ".dist-info")
_watching: list["SideFiles"] = []


class SideFiles:
    """Hears of every file that is opened, and keeps those that the model's own code asked for.

    A file counts if it lies in one of `folders` or beside that code, or if it was named by a relative path.
    """

    def __init__(self, imports: UserImports, folders: Iterable[Path]) -> None:
        self._imports, self._folders = imports, list(folders)
        self.read: dict[Path, int] = {}  # each with the time of its last change before it was read
        self.written: set[Path] = set()

    def start(self) -> None:
        """Begin to listen."""
        _install_hooks()
        _watching.append(self)

    def stop(self) -> None:
        """Stop listening, and keep what is noted."""
        _watching.remove(self)

    def note(self, given: Path, *, is_written: bool) -> None:
        """Called in the thread that opens the file, so the stack tells who wants it."""
        code_folders = [
            Path(frame.f_code.co_filename).parent
            for frame, _ in traceback.walk_stack(sys._getframe())
            if self._imports.owns(frame.f_globals.get("__name__", ""))
        ]
        if not code_folders:  # the harness, at work on its own files
            return
        path = _absolute(given)
        if is_written:
            self.written.add(path)
        elif path not in self.read and path.is_file():
            folders = [*self._folders, *code_folders]
            folders += [folder.resolve() for folder in folders]
            if not given.is_absolute():
                folders.append(path.parent)
            inside = [
                folder for folder in folders if given.is_relative_to(folder) or path.is_relative_to(folder)
            ]
            if any(_is_users_file(path, _absolute(folder)) for folder in inside):
                self.read[path] = path.stat().st_ctime_ns


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - without .., but a link keeps its own name


def _is_users_file(path: Path, folder: Path) -> bool:
    """A project's folder may also hold caches, a virtual environment and uavbench's own store."""
    between = Path(os.path.relpath(path, folder)).parts[:-1]
    if any((part.startswith(".") and part != "..") or part.endswith(_PYTHONS_FOLDERS) for part in between):
        return False
    others = [home().resolve(), Path(sys.prefix).resolve(), Path("/proc"), Path("/sys")]
    return not is_in_a_library(path) and not any(
        path.resolve().is_relative_to(other) and not folder.is_relative_to(other) for other in others
    )


def _tell(name: object, flags: int) -> None:
    if isinstance(name, str | bytes | os.PathLike):  # not a descriptor or a buffer
        for watcher in list(_watching):
            watcher.note(Path(os.fsdecode(name)), is_written=bool(flags & (os.O_WRONLY | os.O_RDWR)))


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _tell(arguments[0], arguments[2])
    elif event == "os.rename":
        _tell(arguments[1], os.O_WRONLY)


def _announcing(function: Callable[..., Any], flags: int) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def announced(*arguments: Any, **keywords: Any) -> Any:
        for value in (*arguments, *keywords.values()):
            _tell(value, flags)
        return function(*arguments, **keywords)

    return announced


@functools.cache
def _install_hooks() -> None:
    """Once for the process, since an audit hook cannot be removed."""
    for full_name, flags in _NATIVE_FUNCTIONS.items():
        module_name, _, name = full_name.rpartition(".")
        module = importlib.import_module(module_name)
        if hasattr(module, name):  # torch 2.16 has no TorchScript
            setattr(module, name, _announcing(getattr(module, name), flags))
    sys.addaudithook(_on_audit_event)
