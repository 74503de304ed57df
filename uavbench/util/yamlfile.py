"""Users' YAML files, read against a schema.

Scalars stay text until the schema asks for a type. So `1e-4` is a number where a number is wanted, while
a variant called `off` or a label `1.10` is not turned into something else.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from uavbench.errors import InputError, raise_faults
from uavbench.util.files import read_small_file

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases expanded

Place = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=BaseModel)

_TRUTH_VALUES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MESSAGES = {
    "missing": "is required",
    "model_type": "should be a mapping of 'key: value' pairs",
    "dict_type": "should be a mapping of 'key: value' pairs",
    "list_type": "should be a list, such as [a, b]",
}


class Unquoted(str):
    """A scalar written without quotes, which `typed` may read as a number or a truth value."""


def typed(value: Any) -> Any:
    """Give YAML's usual types to a value that has no schema."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if re.fullmatch(r"[-+]?\d{1,30}", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value):
        return float(value)
    return _TRUTH_VALUES.get(value.lower(), str(value))


class YamlFile:
    """A file's content as dicts, lists, strings and None, and the line of each place in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        self.replaced: dict[Place, list[Any]] = {}  # what `<<` would have given a key that has another value
        self._values_left = MAX_VALUES
        text = read_small_file(path, MAX_BYTES)
        # Pasted from a web page, these look like spaces but are part of the key to YAML.
        if pasted := re.search(rb"(^[ -]*|^ *[\w.-]+:)\xc2\xa0", text, re.MULTILINE):
            line = text.count(b"\n", 0, pasted.start()) + 1
            raise InputError(f"{path}:{line}: has a no-break space where YAML needs an ordinary one")
        try:
            root = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
            raise InputError(f"{path}:{line}: not valid YAML: {error.problem}{hint}") from error
        except yaml.YAMLError as error:
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
        except RecursionError as error:
            raise InputError(f"{path}: nested deeper than the limit of {MAX_DEPTH} levels") from error
        self.content = self._convert(root, ()) if root else None

    def fault(self, place: Place, message: str) -> str:
        """Put the file, the line and the keys of `place` before a message."""
        nearest = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self._lines), ())
        keys = f"{'.'.join(map(str, place))}: " if place else ""
        return f"{self.path}:{self._lines.get(nearest, 1)}: {keys}{message}"

    def share_line(self, made: Place, written: Place) -> None:
        """Report the faults of something that is not in the file at the line of what it was made from."""
        self._lines[made] = self._lines.get(written, 1)

    def parse(self, schema: type[Schema]) -> Schema:
        """Check the content against a schema, and raise `InputError` with the line of each fault."""
        if self.content is None:
            raise InputError(f"{self.path}: the file is empty")
        try:
            return schema.model_validate(self.content)
        except ValidationError as error:
            raise InputError(*(self.fault(place, message) for place, message in explain(error))) from error

    def _convert(self, node: yaml.Node, place: Place) -> Any:
        self._values_left -= 1
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH:
            raise InputError(f"{self.path}: nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values_left < 0:
            raise InputError(f"{self.path}: more than the limit of {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, place)
        assert isinstance(node, yaml.ScalarNode)
        if node.tag.endswith(":null"):
            return None
        return node.value if node.style else Unquoted(node.value)

    def _convert_mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(self.fault(place, "a key must be a plain name"))
            inner = (*place, key.value)
            self._lines[inner] = key.start_mark.line + 1
            if key.value in own:
                raise InputError(self.fault(inner, "this key is repeated; keep one"))
            converted = self._convert(value, inner)
            if not key.tag.endswith(":merge"):
                own[key.value] = converted
                continue
            for parent in converted if isinstance(converted, list) else [converted]:
                if not isinstance(parent, dict):
                    raise InputError(self.fault(inner, "only mappings can be merged"))
                inherited = self._merged(place, parent, inherited)
        return self._merged(place, inherited, own)

    def _merged(self, place: Place, weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
        for key in weaker.keys() & stronger.keys():
            self.replaced.setdefault((*place, key), []).append(weaker[key])
        return weaker | stronger


def explain(error: ValidationError) -> Iterable[tuple[Place, str]]:
    """Each of pydantic's findings as a place and a message for users."""
    for finding in error.errors():
        message = _MESSAGES.get(finding["type"], finding["msg"].removeprefix("Value error, "))
        message = message.removeprefix("Input ").removeprefix("List ")
        if finding["type"] not in ("unknown_key", "missing") and isinstance(finding["input"], str):
            message += f" (found '{finding['input']}')"
        yield finding["loc"], message


def parse_assignments(option: str, assignments: Sequence[str]) -> dict[str, Any]:
    """The command line's `a.b=1` pairs as nested mappings."""
    result: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals and value):
            raise InputError(f"{option} {assignment}: expected KEY=VALUE")
        *parents, name = key.split(".")
        level = result
        for parent in parents:
            level = level.setdefault(parent, {}) if isinstance(level, dict) else level
        if not isinstance(level, dict) or name in level:
            raise InputError(f"{option} {assignment}: this key is given twice")
        level[name] = Unquoted(value)
    return result


@contextmanager
def checking_option(option: str) -> Iterator[None]:
    """Report a failed validation as the fault of a command-line option."""
    try:
        yield
    except ValidationError as error:
        places = ((".".join(map(str, place)), message) for place, message in explain(error))
        raise_faults([f"{option} {keys}".rstrip() + f": {message}" for keys, message in places])


def yaml_text(content: dict[str, Any]) -> str:
    """Write plain values as YAML, in their own order."""
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=110, default_flow_style=None)
