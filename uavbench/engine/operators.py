"""The multiply-adds of PyTorch's operators, counted while a network runs."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Rule = Callable[[Sequence[Any], Tensor], int]  # from an operator's arguments and its output

# By convention these cost nothing: they move data, or take one operation for each element. So do all views,
# and the operators that PyTorch tags as pointwise.
_FREE_OPERATORS = """
    all amax amin any arange argmax argmin avg_pool2d cat clone constant_pad_nd copy cumsum elu embedding
    empty empty_like eq expand_copy fill flip floor_divide full full_like gather gelu hardsigmoid hardswish
    hardtanh index index_put index_select leaky_relu lift_fresh_copy linspace local_scalar_dense log_softmax
    masked_fill max max_pool2d max_pool2d_with_indices mean min mish new_empty new_full new_ones new_zeros
    nonzero ones ones_like pixel_shuffle pixel_unshuffle prelu_kernel prod reflection_pad2d repeat
    repeat_interleave replication_pad2d roll rsub scalar_tensor softmax softplus stack sum to_copy topk
    unsafe_split unsafe_view zero zeros zeros_like
"""
_FREE = frozenset(_FREE_OPERATORS.split())


def _convolution(arguments: Sequence[Any], output: Tensor) -> int:
    images, weight, is_transposed = arguments[0], arguments[1], arguments[6]
    positions = math.prod((images if is_transposed else output).shape[2:])
    return len(images) * positions * weight.numel()


def _product(first: int) -> Rule:
    """For a matrix product whose left operand is the argument with this index."""
    return lambda arguments, output: output.numel() * arguments[first].shape[-1]


def _attention(arguments: Sequence[Any], _output: Tensor) -> int:
    query, key, value = arguments[:3]
    return math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _norm(weight: int) -> Rule:
    """For a norm that takes its own statistics. Its weight is the argument with this index, if it has one."""

    def rule(arguments: Sequence[Any], output: Tensor) -> int:
        has_weight = len(arguments) > weight and arguments[weight] is not None
        return output.numel() * (5 if has_weight else 4)

    return rule


def _batch_norm(arguments: Sequence[Any], output: Tensor) -> int:
    weight, takes_statistics = arguments[1], arguments[5]
    if takes_statistics:
        return _norm(1)(arguments, output)
    return output.numel() * (1 if weight is None else 2)


def _for_each_output(multiply_adds: int) -> Rule:
    return lambda _, output: multiply_adds * output.numel()


# Norms, resizing and sampling have the costs that fvcore gives them, since many papers count with it.
_RULES: dict[str, Rule] = {
    "convolution": _convolution,
    "linear": _product(0),
    "matmul": _product(0),
    "mm": _product(0),
    "bmm": _product(0),
    "addmm": _product(1),
    "baddbmm": _product(1),
    "scaled_dot_product_attention": _attention,
    "batch_norm": _batch_norm,
    "instance_norm": _norm(1),
    "group_norm": _norm(2),
    "layer_norm": _norm(2),
    "upsample_nearest2d": _for_each_output(1),
    "upsample_bilinear2d": _for_each_output(4),
    "grid_sampler": _for_each_output(4),
    "adaptive_avg_pool2d": lambda arguments, _: arguments[0].numel(),
}
_SHOWN_AS = {"convolution": "conv", "scaled_dot_product_attention": "attention"}


class OperatorCounter(TorchDispatchMode):
    """Tells `note` each operator's name and multiply-adds.

    Use it in inference mode. Otherwise PyTorch takes linear layers and attention apart before it sees them.
    """

    def __init__(self, note: Callable[[str, int], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._note = note
        self._enclosing: list[str] = []  # the operators that are being taken apart, outermost first
        self.uncounted: Counter[str] = Counter()  # calls that may do real arithmetic, but have no rule

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__.strip("_"), kwargs or {}
        if name in _RULES:
            output = func(*args, **kwargs)
            self._note(_SHOWN_AS.get(name, name), _RULES[name](args, output))
            return output
        if not (name in _FREE or func.is_view or torch.Tag.pointwise in func.tags):
            self._enclosing.append(name)
            try:
                with self:
                    output = func.decompose(*args, **kwargs)
                if output is not NotImplemented:
                    return output
                self.uncounted[self._enclosing[0]] += 1
            finally:
                self._enclosing.pop()
        return func(*args, **kwargs)
