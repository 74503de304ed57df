"""Taking the user's name and folders out of text that goes into a bug report."""

import getpass
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

# A path from the root, also after a compiler's option such as -I. An address on the web is none.
_PATH = re.compile(r"(?:(?<![\w/])(?<!http:)(?<!https:)|(?<=-[A-Z]))/[^\s\"':,;()\[\]]+")
_INSIDE_A_LIBRARY = re.compile(r".*/(?:site|dist)-packages/(.+)|.*/(uavbench/.+\.py)")


def anonymous(text: str) -> str:
    """Cut each path down to its file or its place in a library, and hide the user's and the host's name."""
    # These may hold spaces, at which a path in a text otherwise ends.
    for folder in sorted({sys.prefix, str(Path.cwd()), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = text.replace(f"{folder}/", "/.../")
    if Path.home().name:
        text = text.replace(str(Path.home()), "~")
    text = _PATH.sub(_shortened, text)
    names = {Path.home().name: "<user>", platform.node(): "<host>"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "<user>"
    for name in sorted(filter(None, names), key=len, reverse=True):
        # An underscore ends a name too, as in torchinductor_NAME.
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
    return text


def _shortened(path: re.Match[str]) -> str:
    inside = _INSIDE_A_LIBRARY.fullmatch(path[0])
    return f".../{inside[1] or inside[2] if inside else Path(path[0]).name}"
