"""A variant's `matrix`, which makes one row for each combination of the values that it lists."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uavbench.config.schema import Recipe, flatten
from uavbench.errors import unknown
from uavbench.util.yamlfile import Place, typed

MAX_MATRIX_ROWS = 1_000  # in all the matrices of a suite

Matrix = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class MatrixRow:
    """One combination of a matrix's values."""

    variant: str  # the name of the variant that has the matrix
    variant_label: str
    values: dict[str, Any]  # by keys that are also the names of columns, such as "args.p2"
    words: dict[str, str]  # what names and labels call each of these keys
    ambiguous: frozenset[str]  # the values that several keys can have

    @property
    def name(self) -> str:
        """A name that needs no quotes in a suite or in a shell, such as `grid+p2=true+lr=0.001`."""
        parts = (f"+{self.words[key]}={_text(value)}" for key, value in self.values.items())
        return self.variant + re.sub(r"[^\w.=+-]+", "-", "".join(parts))

    @property
    def args(self) -> dict[str, Any]:
        """The row's changes to the model's arguments."""
        return {key.removeprefix("args."): own for key, own in self.values.items() if key.startswith("args.")}

    @property
    def recipe(self) -> dict[str, Any]:
        """The row's changes to the recipe, as nested mappings."""
        changes: dict[str, Any] = {}
        for key, value in self.values.items():
            if key.startswith("recipe."):
                _, *parents, name = key.split(".")
                level = changes
                for parent in parents:
                    level = level.setdefault(parent, {})
                level[name] = value
        return changes

    def label(self, changed_args: Mapping[str, Any]) -> str:
        """A label such as "YOLOv13n + p2 + cbam, lr 0.001". It leaves out the choices that are defaults."""
        additions, settings = [], []
        for key, written in self.values.items():
            value, word = typed(written), self.words[key]
            is_choice = key.startswith("args.") and (value is None or isinstance(value, str))
            if value is False or (is_choice and key.removeprefix("args.") not in changed_args):
                continue
            if value is True:
                additions.append(f" + {word}")
            elif is_choice and value is not None and value not in self.ambiguous:
                additions.append(f" + {value}")
            else:
                settings.append(f", {word} {_text(written)}")
        return "".join([self.variant_label, *additions, *settings])


def matrix_faults(matrix: Matrix, args: Mapping[str, Any]) -> Iterator[tuple[Place, str]]:
    """Yield the faults of a matrix's keys. `args` are those that the variant itself states."""
    known = flatten(Recipe().model_dump(), "recipe.")
    for key, values in matrix.items():
        section, _, name = key.partition(".")
        if section not in ("args", "recipe") or not name:
            yield (key,), "should be args.NAME or recipe.KEY, such as args.p2 or recipe.optimizer.lr"
        elif section == "args" and name in args:
            yield (key,), f"{name} is also among the variant's args, where it has no effect; remove one"
        elif any(key.startswith(f"{other}.") for other in matrix):
            yield (key,), "lies inside another key of this matrix; remove one"
        elif len(set(map(_text, values))) < len(values):
            yield (key,), "a value is listed twice"
        elif section == "recipe":
            inner_keys = {inner for value in values for inner in flatten({key: value})}
            for inner in sorted(inner_keys - known.keys()):
                yield (key,), unknown("key", inner, known)


def matrix_rows(variant: str, label: str, matrix: Matrix) -> list[MatrixRow]:
    """List every combination. The last key changes fastest, as in a truth table."""
    combinations = []
    for chosen in itertools.product(*matrix.values()):
        values: dict[str, Any] = {}
        for key, value in zip(matrix, chosen, strict=True):
            # Recipe keys that must change together are listed as mappings.
            values |= flatten({key: value}) if key.startswith("recipe.") else {key: value}
        combinations.append(values)
    endings = {key: key.rpartition(".")[2] for values in combinations for key in values}
    uses = Counter(endings.values())
    words = {key: ending if uses[ending] == 1 else key for key, ending in endings.items()}
    texts = Counter(_text(value) for values in matrix.values() for value in values)
    ambiguous = frozenset(text for text, count in texts.items() if count > 1)
    return [MatrixRow(variant, label, values, words, ambiguous) for values in combinations]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key} {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_text, value)) or "none"
    return "none" if value is None else str(value)
