"""Fetch a card's archives: checked, from mirrors, and taken up again where a connection broke."""

import hashlib
import os
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock

from uavbench.data.cards import Card, Download, Mirror
from uavbench.data.dataset import prepare_command
from uavbench.data.importing.archives import MAX_UNPACKED_BYTES, is_whole
from uavbench.errors import InputError
from uavbench.store.layout import download_folder, home
from uavbench.util.files import require_room, value_digest
from uavbench.util.progress import bar, say

PAUSES = (1, 4, 15)  # seconds before each retry that follows no progress
TIMEOUT = (15, 60)  # seconds to connect, and of silence
_CHUNK = 2**16  # a broken connection loses the chunk that it was in
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}


class Refused(Exception):
    """Asking this host again would not help."""


class Broken(Exception):
    """Asking again may help."""


def can_download(card: Card) -> bool:
    """Say whether the card has downloads and UAVBENCH_OFFLINE allows them."""
    return bool(card.facts.downloads) and not is_offline()


def is_offline() -> bool:
    """Say whether UAVBENCH_OFFLINE forbids downloads."""
    return os.environ.get("UAVBENCH_OFFLINE", "").lower() not in ("", "0", "false")


def download_path(download: Download) -> Path:
    """Where an archive is kept."""
    return download_folder(download.key) / download.file


def fetch_all(card: Card) -> list[Path]:
    """Download those of a card's archives that are not here yet, and give the paths of all."""
    downloads = card.facts.downloads
    targets = [download_path(download) for download in downloads]
    if downloads:
        home().mkdir(parents=True, exist_ok=True)
        held = sum(file.stat().st_size for target in targets for file in target.parent.glob("*"))
        # Once packed and once unpacked. Images hardly shrink in an archive.
        needed = 2 * sum(download.mirrors[0].size or 0 for download in downloads)
        require_room(home(), needed - held, f"getting {card.title}")
    failures: list[str] = []
    for download, target in zip(downloads, targets, strict=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            reasons = [] if target.is_file() else from_any_mirror(download, target)
        if reasons:
            failures += [f"Could not get {download.file}:", *reasons]
            failures.append(f"  Fetch it by hand and save it as {target}")
    if failures:
        if card.facts.source:
            failures.append(f"It is also at {card.facts.source}")
        raise InputError(*failures, f"Then run this again, or pass the files: {prepare_command(card)}")
    return targets


def from_any_mirror(download: Download, target: Path) -> list[str]:
    """Why each mirror failed, or nothing once one has worked."""
    reasons = []
    for mirror in download.mirrors:
        say(f"Downloading {download.file} from {urlsplit(mirror.url).hostname} to {target.parent}")
        # Mirrors are known to serve the same bytes only where they have the same checksum.
        part = target.with_name(f"{value_digest(mirror.sha256 or mirror.url)}.part")
        try:
            _with_retries(mirror, download.file, part)
        except (Refused, Broken) as error:
            reasons.append(f"  {mirror.url}: {error}")
        else:
            part.replace(target)
            for leftover in (*target.parent.glob("*.part"), *target.parent.glob("*.version")):
                leftover.unlink()
            return []
    return reasons


def _with_retries(mirror: Mirror, name: str, part: Path) -> None:
    pauses, furthest = iter(PAUSES), _size(part)
    may_start_again = True
    while True:
        resumed = _size(part) > 0
        try:
            _transfer(mirror, name, part)
        except (Broken, requests.RequestException) as error:
            reason = str(error) if isinstance(error, Broken) else "no connection, or it broke off"
            if _size(part) > furthest:
                pauses, furthest = iter(PAUSES), _size(part)
            elif (pause := next(pauses, None)) is None:
                raise Broken(reason) from error
            else:
                say(f"  {reason}; trying again in {pause} s")
                time.sleep(pause)
            continue
        if not (flaw := _flaw(mirror, part)):
            return
        rejected = part.replace(part.with_name(f"unverified-{name}"))
        if not (resumed and may_start_again):  # the pieces may have been of two versions
            raise Refused(f"{flaw}. It is kept as {rejected}")
        rejected.unlink()
        may_start_again, furthest = False, 0


def _transfer(mirror: Mirror, name: str, part: Path) -> None:
    have, version = _size(part), part.with_name(f"{value_digest(mirror.url)}.version")
    headers = {"Accept-Encoding": "identity"}  # ranges count the bytes as sent
    if have:
        headers["Range"] = f"bytes={have}-"
        if version.is_file() and (known := version.read_text("latin-1")):
            headers["If-Range"] = known
    with requests.get(mirror.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        status = response.status_code
        if have and status == 416:
            return  # there is no more
        if status not in (200, 206):
            failure = Broken if status in _PASSING_STATUSES else Refused
            raise failure(f"the host answered {status} {response.reason}")
        if status == 200:
            have = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
            part.unlink(missing_ok=True)
            raise Broken("the host sent another part than the one asked for")
        chunks = response.iter_content(_CHUNK)
        first = next(chunks, b"")
        if not have and first.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise Refused(
                "the host sent a web page in place of the file, as Google Drive does past its quota"
            )
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else mirror.size
        require_room(part.parent, (total or have) - have, f"downloading {name}")
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        version.write_text(tag, "latin-1")
        with part.open("ab" if have else "wb") as file, bar(f"{name}, MB", have // 10**6) as advance:
            have += file.write(first)
            for chunk in chunks:
                have += file.write(chunk)
                advance(have // 10**6, (total or have) // 10**6)
                if have > (2 * mirror.size if mirror.size else MAX_UNPACKED_BYTES):
                    part.unlink()
                    raise Refused("the file is far larger than it should be")
        if total and have < total:
            raise Broken("the connection broke off")


def _flaw(mirror: Mirror, part: Path) -> str | None:
    if not mirror.sha256:
        return None if is_whole(part) else "the file is not a whole zip or tar archive"
    with part.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    return None if found == mirror.sha256.lower() else f"its SHA-256 is {found}, not {mirror.sha256}"


def _size(part: Path) -> int:
    return part.stat().st_size if part.is_file() else 0
