"""A recipe's `freeze`: modules that keep their weights and their batch-norm statistics."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from uavbench.errors import InputError, unknown


def frozen_modules(model: nn.Module, patterns: Sequence[str]) -> dict[str, nn.Module]:
    """Find the modules that the patterns name. Raise `InputError` if one names none, or nothing is left."""
    if not patterns:
        return {}
    with_weights = {name: module for name, module in model.named_modules() if name and module.state_dict()}
    found: dict[str, nn.Module] = {}
    for pattern in patterns:
        # An adapter's network lies deep inside its model, so the end of a name will do as well.
        names = [name for name in with_weights if fnmatchcase(name, pattern)]
        names = names or [name for name in with_weights if fnmatchcase(name, f"*.{pattern}")]
        if not names:
            depth = max(2, pattern.count(".") + 1)
            choices = [name for name in with_weights if name.count(".") < depth]
            raise InputError(f"freeze: {unknown('module', pattern, choices)}")
        found |= {name: with_weights[name] for name in names}
    frozen = {id(parameter) for module in found.values() for parameter in module.parameters()}
    if all(id(parameter) in frozen for parameter in model.parameters() if parameter.requires_grad):
        raise InputError("freeze: leaves nothing to train; to score weights as they are, give no recipe")
    return found


def freeze(model: nn.Module, patterns: Sequence[str]) -> list[nn.Module]:
    """Switch off the named modules' gradients. Returns their norms, which must be kept in `eval` mode."""
    norms = []
    for module in frozen_modules(model, patterns).values():
        module.requires_grad_(False)
        norms += [part for part in module.modules() if getattr(part, "track_running_stats", False)]
    return norms
