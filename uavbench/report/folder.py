"""A report's folder. Nothing that a user wrote or edited there is lost, and neither is a result."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uavbench.errors import InputError
from uavbench.store.records import Stored, StoredPart
from uavbench.util.files import DIGEST_LENGTH, atomic_write, move_files, unused_path
from uavbench.util.progress import say

INDEX = ".uavbench-report.json"
EARLIER = "earlier"
_PICTURES = (".png", ".pdf")

Filled = Mapping[str, bool]  # for each place that can show a result, whether it does


@dataclass(frozen=True)
class ReportFile:
    """A file that is about to be written."""

    content: bytes
    filled: Filled


class Written(StoredPart):
    """What the index says of one file."""

    digest: str
    results: list[str]  # the places that showed a result


class Index(Stored):
    """What we wrote into a folder. It is a file of its own, since a CSV file has no place for a digest."""

    files: dict[str, Written]


class ReportFolder:
    """A folder with an index of our files, which are named by their paths from the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: dict[str, Written] = {}
        # After a conflict in git, say, no file counts as ours, so none can be lost.
        with suppress(FileNotFoundError, InputError):
            self.written = Index.read(path / INDEX).files

    def is_unedited(self, name: str) -> bool:
        """Say whether the file is still as we wrote it."""
        return name in self.written and self._has(name, self.written[name].digest)

    def update(self, files: Mapping[str, ReportFile], old: Mapping[str, Filled], *, may_move: bool) -> None:
        """Write the files, and delete the `old` figures that the report has no longer.

        What would be lost is moved into a new folder under `earlier`. Without `may_move`, it is an error,
        and nothing is written.
        """
        old = {name: filled for name, filled in old.items() if may_move or self.is_unedited(name)}
        digests = {name: _digest(name, file.content) for name, file in files.items()}
        changed = {name: file.filled for name, file in files.items() if not self._has(name, digests[name])}
        reasons = {name: self._why_kept(name, filled) for name, filled in sorted((changed | old).items())}
        losses = {name: f"{self.path / name}: {reason}" for name, reason in reasons.items() if reason}
        if losses and not may_move:
            advice = "Nothing was written. Move or delete these files, or use another --out"
            raise InputError(*losses.values(), advice)
        if losses:
            kept = unused_path(self.path / EARLIER / "report")
            move_files(losses, self.path, kept)
            say(f"Earlier files with edits or results that would be lost were moved to {kept}", "yellow")
        try:
            for name, file in files.items():
                if name in changed:
                    with atomic_write(self.path / name) as stream:
                        stream.write(file.content)
                results = [place for place, has_result in file.filled.items() if has_result]
                self.written[name] = Written(digest=digests[name], results=results)
            for name in old:
                (self.path / name).unlink(missing_ok=True)
                self.written.pop(name, None)
        finally:
            Index(files=dict(sorted(self.written.items()))).write(self.path / INDEX)

    def _why_kept(self, name: str, filled: Filled) -> str | None:
        """Say why the file must not be replaced or deleted, or return None if it may be."""
        if not (self.path / name).exists():
            return None
        if name not in self.written:
            return "is not uavbench's, or was written by release 0.2.0 or earlier"
        if not self.is_unedited(name):
            return "was edited after uavbench wrote it"
        results = self.written[name].results
        # A row or column that was taken out of the suite is no loss, as long as some result remains.
        lost = [place for place in results if not filled.get(place, any(filled.values()))]
        if lost:
            return f"shows a result that is now stale or missing ({lost[0]}); 'uavbench status' says why"
        return None

    def _has(self, name: str, digest: str) -> bool:
        path = self.path / name
        return path.is_file() and _digest(name, path.read_bytes()) == digest


def _digest(name: str, content: bytes) -> str:
    if not name.endswith(_PICTURES):  # git may check text out with other line ends, which is no edit
        content = content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]
