"""Users' large JSON files, decoded straight into the fields that we read."""

import re
from pathlib import Path
from typing import Any

import msgspec

from uavbench.errors import InputError
from uavbench.util.files import read_small_file

MAX_BYTES = 2 * 2**30


def read_json(path: Path) -> bytes:
    """Read a JSON file's bytes, without a byte order mark."""
    return read_small_file(path, MAX_BYTES).removeprefix(b"\xef\xbb\xbf")


def decode(content: bytes, path: Path, shape: Any, expected: str) -> Any:
    """Decode JSON into `shape`, or name the fault. `expected` tells users what the file should hold."""
    try:
        return msgspec.json.decode(content, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. {expected}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply. {expected}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if not content.strip():
            raise InputError(f"{path}: the file is empty. {expected}") from error
        if isinstance(error, UnicodeDecodeError) or b"\0" in content[:4]:
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
        at = int(found[1]) if (found := re.search(r"byte (\d+)", str(error))) else len(content)
        line = content.count(b"\n", 0, at) + 1
        if re.match(rb"-?(NaN|Inf)", content[at : at + 4]):
            raise InputError(f"{path}:{line}: holds a NaN or infinite number, at byte {at:,}") from error
        raise InputError(f"{path}:{line}: not valid JSON: {error}") from error
