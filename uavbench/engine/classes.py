"""The classes that weights were trained on, against a dataset's."""

from collections.abc import Sequence

from torch import Tensor, nn

from uavbench.data.names import plain
from uavbench.errors import InputError


def require_same_classes(origin: str, trained: Sequence[str], wanted: Sequence[str]) -> None:
    """Refuse to score weights whose class numbers mean other things than the dataset's."""
    is_possible = len(trained) == len(wanted) and _are_placeholders(trained)
    if not are_same(trained, wanted) and (not is_possible or other_order(trained, wanted)):
        raise InputError(
            f"{origin}: was trained on the classes {list(trained)}, but the dataset has {list(wanted)}; "
            "give the variant a recipe to fine-tune it"
        )


def are_same(trained: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether the names are equal and in the same order, apart from their case and separators."""
    return _plain(trained) == _plain(wanted)


def other_order(trained: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """If there are equally many classes and some have moved: each wanted class's trained number."""
    old, new = _plain(trained), _plain(wanted)
    if len(old) != len(new) or all(a == b or b not in old for a, b in zip(old, new, strict=True)):
        return None
    spare = (index for index, name in enumerate(old) if name not in new or old.index(name) != index)
    return [
        old.index(name) if name in old and new.index(name) == index else next(spare)
        for index, name in enumerate(new)
    ]


def reorder_classes(
    tensors: dict[str, Tensor], order: list[int], model: nn.Module, with_one_more: nn.Module
) -> dict[str, Tensor]:
    """Put the rows of the class layers in that order: those that grow when the model has one class more.

    A layer that mixes classes with other outputs is left out, since nothing says which of its rows they are.
    """
    grown, reordered = with_one_more.state_dict(), {}
    for name, tensor in tensors.items():
        shape = grown.get(name, tensor).shape
        axes = [axis for axis, size in enumerate(tensor.shape) if size != shape[axis]]
        owner = model.get_submodule(name.rpartition(".")[0])
        is_padded = isinstance(owner, nn.Embedding) and owner.padding_idx == len(order)
        rows = [*order, len(order)] if is_padded else order
        if all(tensor.shape[axis] == len(rows) for axis in axes):
            reordered[name] = tensor
            for axis in axes:
                reordered[name] = reordered[name].movedim(axis, 0)[rows].movedim(0, axis)
    return reordered


def _plain(names: Sequence[str]) -> list[str]:
    return [plain(name) for name in names]


def _are_placeholders(names: Sequence[str]) -> bool:
    return any(
        _plain(names) == [f"{word}{first + index}" for index in range(len(names))]
        for word in ("", "class", "label")
        for first in (0, 1)
    )
