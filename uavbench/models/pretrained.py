"""Published weights: each is downloaded once, checked, and kept with a receipt that gives its licence."""

import hashlib
import importlib
import json
import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

import safetensors.torch
from filelock import FileLock

from uavbench.config.pretrained import COCO_LICENCE, COCO_RELEASES
from uavbench.data.cards import Download, Mirror
from uavbench.data.importing.download import from_any_mirror, is_offline
from uavbench.errors import InputError
from uavbench.models.timm_backbone import published_weights
from uavbench.store.layout import pretrained_path, pretrained_receipt
from uavbench.util.files import write_text
from uavbench.util.jsonfile import decode, read_json
from uavbench.util.progress import say

CHECKPOINT_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
UNKNOWN_LICENCE = "not stated"


@dataclass(frozen=True)
class Receipt:
    """Where stored weights came from."""

    source: str
    licence: str
    sha256: str
    is_confirmed: bool  # the source published this checksum


class Unavailable(Exception):
    """The source did not give the weights."""


def obtain(name: str) -> Path:
    """Return the file or folder of published weights, after downloading them if they are not here yet."""
    path = pretrained_path(name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                _download(name, path)
    return path


def receipt_of(name: str) -> Receipt | None:
    """Read the receipt of the weights' first download."""
    path = pretrained_receipt(name)
    return decode(read_json(path), path, Receipt, "Delete this receipt") if path.is_file() else None


def _download(name: str, path: Path) -> None:
    kind, _, place = name.partition(":")
    fetch = {"coco": _coco, "hub": _hub_file, "transformers": _hub_checkpoint, "timm": _timm}[kind]
    say(f"Getting the pretrained weights {name}")
    # The folder outlasts a failure, so that a broken download goes on where it stopped.
    staged = path.with_name(f".{path.name}.download") / path.name
    staged.parent.mkdir(exist_ok=True)
    try:
        receipt = fetch(place, staged)
    except Unavailable as error:
        remedy = f"Give the command once where there is a network, and copy {path} from that machine"
        if kind == "timm":
            remedy += ". Or start at random, with `pretrained: false` in the variant's args"
        raise InputError(f"{name}: its pretrained weights cannot be had: {error}\n{remedy}") from error
    first = receipt_of(name)
    if first and first.sha256 != receipt.sha256:
        shutil.rmtree(staged.parent)
        raise InputError(
            f"{name}: its SHA-256 is now {receipt.sha256}, but was {first.sha256} at the first download. "
            f"To accept the new weights, delete {pretrained_receipt(name)}"
        )
    write_text(pretrained_receipt(name), json.dumps(asdict(receipt), indent=1))
    staged.replace(path)
    shutil.rmtree(staged.parent)
    if receipt.is_confirmed:
        check = "as its source publishes it"
    elif first:
        check = "as at the first download"
    else:
        check = "which is now recorded. uavbench knows no published checksum to compare it with"
    say(f"  Licence: {receipt.licence}. See {receipt.source}")
    say(f"  SHA-256 {receipt.sha256}, {check}")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _coco(model: str, target: Path) -> Receipt:
    place = f"{COCO_RELEASES[model]}/{model}.pt"
    url = f"{(os.environ.get('UAVBENCH_GITHUB_MIRROR') or 'https://github.com').rstrip('/')}/{place}"
    if not re.fullmatch(r"https?://\S+", url):
        raise InputError("UAVBENCH_GITHUB_MIRROR: should be an address that starts with https:// or http://")
    if is_offline():
        raise Unavailable(f"UAVBENCH_OFFLINE forbids the download of {url}")
    if reasons := from_any_mirror(Download(file=target.name, urls=[Mirror(url=url)]), target):
        raise Unavailable(reasons[0].strip())
    repository = place.partition("/releases/")[0]
    return Receipt(f"https://github.com/{repository}", COCO_LICENCE, _sha256(target), is_confirmed=False)


def _timm(name: str, target: Path) -> Receipt:
    if is_offline():
        os.environ["HF_HUB_OFFLINE"] = "1"  # its cache on this machine may still serve
    try:
        tensors, config = published_weights(name)
    except (OSError, RuntimeError) as error:
        raise Unavailable(_first_line(error)) from error
    safetensors.torch.save_file({key: own.contiguous().clone() for key, own in tensors.items()}, target)
    source = f"https://huggingface.co/{config.get('hf_hub_id') or 'timm'}"
    return Receipt(source, config.get("license") or UNKNOWN_LICENCE, _sha256(target), is_confirmed=False)


def _hub_file(place: str, target: Path) -> Receipt:
    owner, name, file = place.split("/", 2)
    if not (cached := _from_hub(f"{owner}/{name}", file)):
        raise Unavailable(f"{owner}/{name} has no file {file}")
    return _copy_from_hub(f"{owner}/{name}", cached, target)


def _hub_checkpoint(repository: str, target: Path) -> Receipt:
    target.mkdir(exist_ok=True)
    for file in ("config.json", "preprocessor_config.json"):
        if cached := _from_hub(repository, file):
            shutil.copyfile(cached, target / file)
    for file in CHECKPOINT_WEIGHTS:
        if (target / "config.json").is_file() and (cached := _from_hub(repository, file)):
            return _copy_from_hub(repository, cached, target / file)
    raise Unavailable(f"{repository} has no config.json with a {' or a '.join(CHECKPOINT_WEIGHTS)}")


def _copy_from_hub(repository: str, cached: Path, target: Path) -> Receipt:
    shutil.copyfile(cached, target)
    found = _sha256(target)
    # The Hub's cache links a large file to a blob that is named after its published SHA-256.
    published = cached.readlink().name if cached.is_symlink() else ""
    is_published = bool(re.fullmatch(r"[0-9a-f]{64}", published))
    if is_published and found != published:
        raise InputError(f"{cached.resolve()}: its SHA-256 is {found}, not {published}; delete it")
    return Receipt(f"https://huggingface.co/{repository}", _hub_licence(repository), found, is_published)


def _hub_licence(repository: str) -> str:
    """Read the licence in the model card. Its header is a stranger's YAML, and need not be valid."""
    try:
        card = _from_hub(repository, "README.md")
    except Unavailable:
        return "not known"
    line = re.search(rb"^license: *['\"]?([\w.+-]+)", card.read_bytes(), re.MULTILINE) if card else None
    return line[1].decode() if line else UNKNOWN_LICENCE


def _from_hub(repository: str, file: str) -> Path | None:
    """Return a file in the Hub's cache, or None if the repository has no such file."""
    hub = _hub_library()
    try:
        return Path(hub.hf_hub_download(repository, file, local_files_only=is_offline()))
    except hub.errors.LocalEntryNotFoundError as error:
        if hub.try_to_load_from_cache(repository, file) is not None:  # the cache knows that there is none
            return None
        raise Unavailable(f"the Hub cannot be reached, and its cache here has no {file}") from error
    except hub.errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise Unavailable(_first_line(error)) from error


def _hub_library() -> ModuleType:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    importlib.import_module("huggingface_hub.errors")
    return importlib.import_module("huggingface_hub")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
