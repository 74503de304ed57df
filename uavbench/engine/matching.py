"""Which of a file's tensors belongs where in a model, whose modules may be wrapped or swapped."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

BATCH_COUNTER = "num_batches_tracked"  # exporters often leave it out, so it decides nothing

Places = dict[str, str]  # a tensor's name in the model -> its name in the file


@dataclass(frozen=True, eq=False)
class _Node:
    """A module or a tensor, as far as names and shapes tell."""

    name: str
    children: dict[str, "_Node"]
    tensors: dict[str, Tensor]  # all below it, by their full names
    layout: frozenset[tuple[str, tuple[int, ...]]]  # the same, by their names from here and their shapes

    @classmethod
    def of(cls, tensors: dict[str, Tensor], path: tuple[str, ...] = ()) -> "_Node":
        groups: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            if rest := name.split(".")[len(path) :]:
                groups.setdefault(rest[0], {})[name] = tensor
        own = ".".join(path)
        children = {key: cls.of(group, (*path, key)) for key, group in groups.items()}
        layout = frozenset((name.removeprefix(own), tuple(tensor.shape)) for name, tensor in tensors.items())
        return cls(own, children, tensors, layout)

    @property
    def is_layer(self) -> bool:
        return not any(child.children for child in self.children.values())

    def size(self, names: Collection[str] | None = None) -> int:
        return sum(self.tensors[name].numel() for name in (self.tensors if names is None else names))

    def modules_inside(self) -> Iterator["_Node"]:
        for child in self.children.values():
            if child.children:
                yield child
                yield from child.modules_inside()


def match_tensors(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> Places:
    """Pair whole layers of a model and a file, by name and through wrapping. Equal rivals stay unpaired."""
    ours, theirs = (
        _Node.of({name: tensor for name, tensor in side.items() if not name.endswith(BATCH_COUNTER)})
        for side in (wanted, given)
    )
    places = _match(ours, theirs)
    for name, source in list(places.items()):
        counter, their_counter = (text.replace("running_mean", BATCH_COUNTER) for text in (name, source))
        if counter in wanted and their_counter in given:
            places[counter] = their_counter
    return places


def _match(ours: _Node, theirs: _Node) -> Places:
    by_name = _by_name(ours, theirs)
    if ours.layout == theirs.layout:
        return by_name
    readings = [*_through_wrapping(ours, theirs), _past_insertions(ours, theirs)]
    most = max(map(ours.size, readings))
    best, *rivals = (places for places in readings if ours.size(places) == most)
    if most <= ours.size(by_name):
        return by_name
    return best if all(rival == best for rival in rivals) else {}


def _by_name(ours: _Node, theirs: _Node) -> Places:
    if ours.layout == theirs.layout:
        return {name: theirs.name + name.removeprefix(ours.name) for name in ours.tensors}
    if ours.is_layer:
        return {}
    places: Places = {}
    for key in ours.children.keys() & theirs.children.keys():
        places |= _match(ours.children[key], theirs.children[key])
    # A norm that fits in a block whose kernels do not is a coincidence: its statistics are of other features.
    kernels = {name for name, tensor in ours.tensors.items() if tensor.ndim > 1}
    return {} if kernels and kernels.isdisjoint(places) else places


def _through_wrapping(ours: _Node, theirs: _Node) -> Iterator[Places]:
    """Each way in which one module can be the other inside a wrapper, or both one module in two wrappers."""
    for inner in ours.modules_inside():
        if theirs.children and theirs.children.keys() <= inner.children.keys():
            places = _by_name(inner, theirs)
            if 2 * ours.size(places) > theirs.size():
                yield places
    for inner in theirs.modules_inside():
        if ours.children and ours.children.keys() <= inner.children.keys():
            places = _by_name(ours, inner)
            if 2 * ours.size(places) > ours.size():
                yield places
    for our_core in _cores(ours):
        for their_core in _cores(theirs):
            if our_core.layout == their_core.layout:
                yield _by_name(our_core, their_core)


def _cores(node: _Node) -> list[_Node]:
    """The blocks that make up most of a module."""
    half = node.size() / 2
    return [inner for inner in node.modules_inside() if not inner.is_layer and inner.size() > half]


def _past_insertions(ours: _Node, theirs: _Node) -> Places:
    """Two numbered sequences of which one has members added, if they line up in only one way."""
    if not all(key.isdecimal() for key in (*ours.children, *theirs.children)):
        return {}
    sides = [[node.children[key] for key in sorted(node.children, key=int)] for node in (ours, theirs)]
    short, long = sorted(sides, key=len)
    found = _first_of_each(short, long)
    if len(found) < len(short) or found != _first_of_each(short[::-1], long[::-1])[::-1]:
        return {}
    places: Places = {}
    for member, partner in zip(short, found, strict=True):
        places |= _by_name(member, partner) if short is sides[0] else _by_name(partner, member)
    return places


def _first_of_each(short: list[_Node], long: list[_Node]) -> list[_Node]:
    found: list[_Node] = []
    for member in long:
        if len(found) < len(short) and member.layout == short[len(found)].layout:
            found.append(member)
    return found


def outermost_modules(model: nn.Module, tensors: Collection[str]) -> tuple[str, ...]:
    """The fewest names that cover the parameters among `tensors`, and no other parameter."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    chosen = {id(parameters[name]) for name in tensors if name in parameters}

    def cover(node: _Node) -> list[str]:
        if node.name and all(id(tensor) in chosen for tensor in node.tensors.values()):
            return [node.name]
        return [name for child in node.children.values() for name in cover(child)]

    return tuple(cover(_Node.of({**parameters})))
