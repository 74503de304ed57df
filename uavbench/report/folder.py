"""A report's folder. Nothing that a user wrote or edited there is lost, and neither is a result."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uavbench.errors import InputError
from uavbench.store.records import Stored, StoredPart
from uavbench.util.files import DIGEST_LENGTH, atomic_write, unused_path
from uavbench.util.progress import say

INDEX = ".uavbench-report.json"
EARLIER = "earlier"
_PICTURES = (".png", ".pdf")

Filled = Mapping[str, bool]  # for each place that can show a result, whether it does


@dataclass(frozen=True)
class ReportFile:
    content: bytes
    filled: Filled


class Written(StoredPart):
    digest: str
    results: list[str]  # the places that showed a result


class Index(Stored):
    """What we wrote into a folder. It is a file of its own, since a CSV file has no place for a digest."""

    files: dict[str, Written]


class ReportFolder:
    """Files are named by their paths from the folder.

    An update takes the report's files, and the old figures that the report has no longer.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: dict[str, Written] = {}
        # After a conflict in git, say, no file counts as ours, so none can be lost.
        with suppress(FileNotFoundError, InputError):
            self.written = Index.read(path / INDEX).files

    def own_content(self, name: str) -> bytes:
        """The file's content if it is still as we wrote it, and otherwise nothing."""
        if name in self.written and (self.path / name).is_file():
            content = (self.path / name).read_bytes()
            if _digest(name, content) == self.written[name].digest:
                return content
        return b""

    def update_or_refuse(self, files: Mapping[str, ReportFile], old_figures: Mapping[str, Filled]) -> None:
        """Write the whole report, or nothing at all if something would be lost."""
        unedited = {name: filled for name, filled in old_figures.items() if self.own_content(name)}
        if losses := self._losses(files, unedited):
            raise InputError(
                *(f"{self.path / name}: {reason}" for name, reason in losses.items()),
                "Nothing was written. Move or delete these files, or use another --out",
            )
        self._write(files, unedited)

    def update_keeping_earlier(
        self, files: Mapping[str, ReportFile], old_figures: Mapping[str, Filled]
    ) -> None:
        """Write the whole report, after moving what would be lost into a new folder under `earlier`."""
        if losses := self._losses(files, old_figures):
            kept = unused_path(self.path / EARLIER / "report")
            for name in losses:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(kept / name)
            say(
                f"Files that were edited, or whose results the new report lacks, were moved to {kept}",
                "yellow",
            )
        self._write(files, old_figures)

    def _losses(self, files: Mapping[str, ReportFile], old_figures: Mapping[str, Filled]) -> dict[str, str]:
        """The files that must not be replaced or deleted, each with the reason."""
        changes = {name: file.filled for name, file in files.items() if not self._holds(name, file.content)}
        reasons = {
            name: self._why_kept(name, filled)
            for name, filled in (changes | dict(old_figures)).items()
            if (self.path / name).exists()
        }
        return {name: reason for name, reason in sorted(reasons.items()) if reason}

    def _why_kept(self, name: str, filled: Filled) -> str | None:
        if name not in self.written:
            return "is not uavbench's, or was written by release 0.2.0 or earlier"
        if not self.own_content(name):
            return "was edited after uavbench wrote it"
        results = self.written[name].results
        # A row or column that was taken out of the suite is no loss, as long as some result remains.
        lost = [place for place in results if not filled.get(place, any(filled.values()))]
        if lost:
            return f"shows a result that is now stale or missing ({lost[0]}); 'uavbench status' says why"
        return None

    def _holds(self, name: str, content: bytes) -> bool:
        path = self.path / name
        return path.is_file() and _digest(name, path.read_bytes()) == _digest(name, content)

    def _write(self, files: Mapping[str, ReportFile], old_figures: Mapping[str, Filled]) -> None:
        try:
            for name, file in files.items():
                if not self._holds(name, file.content):
                    with atomic_write(self.path / name) as stream:
                        stream.write(file.content)
                results = [place for place, has_result in file.filled.items() if has_result]
                self.written[name] = Written(digest=_digest(name, file.content), results=results)
            for name in old_figures:
                (self.path / name).unlink(missing_ok=True)
                self.written.pop(name, None)
        finally:
            Index(files=dict(sorted(self.written.items()))).write(self.path / INDEX)


def _digest(name: str, content: bytes) -> str:
    if not name.endswith(_PICTURES):  # git may check text out with other line ends, which is no edit
        content = content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]
