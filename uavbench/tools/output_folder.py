"""The folder that `predict` or `explain` fills. It replaces only its own earlier files, known by digest."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock
from pydantic import TypeAdapter

from uavbench.data.names import is_clutter, listed
from uavbench.errors import InputError
from uavbench.tools.footage import MARKER, Footage
from uavbench.util.files import file_digest, move_files, unused_path, write_text
from uavbench.util.progress import say

Command = Literal["predict", "explain"]
_DEFAULT_FOLDERS = {"predict": "predictions", "explain": "explanations"}
_OUTPUT_NAMES = {
    "predict": re.compile(r"(?s)drawn/.+\.(jpg|mp4)|(predictions|predictions-vs|images)\.json|worst\.jpg"),
    "explain": re.compile(r"(?s).+-(cam|whfd)\.png"),
}
_DIGESTS_BY_COMMAND = TypeAdapter(dict[str, dict[str, str]])


@dataclass(frozen=True)
class OutputFolder:
    """A command writes into `draft`. The earlier output stays until `publish` is called."""

    path: Path
    command: Command

    @property
    def draft(self) -> Path:
        """Return the folder that the command writes into."""
        return self.path / f".unfinished-{self.command}"

    def published(self, drafted: Path) -> Path:
        """Return where a file of the draft ends up."""
        return self.path / drafted.relative_to(self.draft) if drafted.is_relative_to(self.draft) else drafted

    def publish(self) -> None:
        """Put the draft in the place of this command's earlier output."""
        written = self._written_files()
        earlier = written.get(self.command, {})
        new = {name: file_digest(self.draft / name) for name in _files_in(self.draft)}
        write_text(self.path / MARKER, json.dumps(written | {self.command: new}, indent=1))
        names = {*earlier, *new}
        for name, digest in earlier.items():
            if digest and file_digest(self.path / name) == digest:
                (self.path / name).unlink()
        # What is left would be overwritten, or be taken for a part of the new output.
        kept, moved = unused_path(self.path / "kept"), sorted(n for n in names if (self.path / n).exists())
        move_files(moved, self.path, kept)
        move_files(new, self.draft, self.path)
        for folder in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # unless it is empty
                (self.path / folder).rmdir()
        if moved:
            say(f"Moved earlier files that may hold your changes to {kept}: {listed(moved)}", "yellow")

    def _written_files(self) -> dict[str, dict[str, str]]:
        """Return the digests of the files here, by the command that wrote them."""
        present = _files_in(self.path)
        try:
            by_command = _DIGESTS_BY_COMMAND.validate_python(json.loads((self.path / MARKER).read_bytes()))
        except FileNotFoundError:
            return {}
        except ValueError:  # release 0.2.0 listed no files, so none is known to be unchanged
            return {
                command: {name: "" for name in present if pattern.fullmatch(name) and not is_clutter(name)}
                for command, pattern in _OUTPUT_NAMES.items()
            }
        return {
            command: {name: digests[name] for name in present if name in digests}
            for command, digests in by_command.items()
        }


@contextmanager
def output_folder(out: Path | None, command: Command, footage: Footage) -> Iterator[OutputFolder]:
    """Open a folder that is new, empty or an earlier output. What is not published is removed at the end."""
    path = out or unused_path(Path(_DEFAULT_FOLDERS[command]))
    is_new, inside = not path.exists(), path.resolve()
    if not is_new and not (path.is_dir() and ((path / MARKER).is_file() or _is_empty(path))):
        raise InputError(f"--out {path}: holds other files already; name a new or empty folder")
    if any(item.path.resolve().is_relative_to(inside) for item in footage.items):
        raise InputError(f"--out {path}: holds the input, which would be overwritten; name another folder")
    path.mkdir(parents=True, exist_ok=True)
    folder, lock = OutputFolder(path, command), filelock.FileLock(path / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"--out {path}: another command is writing there") from None
    try:
        shutil.rmtree(folder.draft, ignore_errors=True)  # of a command that was killed
        yield folder
    except OSError as error:
        if error.filename:
            error.filename = folder.published(Path(error.filename))
        raise
    finally:
        shutil.rmtree(folder.draft, ignore_errors=True)
        if is_new and _is_empty(path) and not (path / MARKER).exists():
            shutil.rmtree(path, ignore_errors=True)
        lock.release()


def _is_empty(folder: Path) -> bool:
    return all(is_clutter(entry.name) for entry in folder.iterdir())


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
