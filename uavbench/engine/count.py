"""Parameters and GFLOPs. One multiply-add is two FLOPs."""

import math
import warnings
from collections import Counter
from typing import Any

import torch
from torch import nn

from uavbench.config.sizes import Size
from uavbench.detector import Detector
from uavbench.engine.exported import Exported
from uavbench.engine.predict import deployed
from uavbench.errors import InputError
from uavbench.store.profile_records import ModelCounts

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # fvcore calls the deprecated torch.jit.script as it is imported
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape

CONV_AND_LINEAR = ("conv", "linear", "addmm")
MODULE_DEPTH = 2

# By convention these cost nothing: they move data, or take one operation for each element.
_FREE_OPERATORS = """
    abs add all amax amin any argmax avg_pool2d cartesian_prod clamp_min clone cos cumsum div elu exp
    expand_as fill flip gelu hardsigmoid hardswish hardtanh leaky_relu linspace log log_softmax logit lt
    max_pool2d maximum mean meshgrid min minimum mish mul ne neg ones_like outer pad pixel_shuffle
    pixel_unshuffle pow prelu reciprocal relu6 repeat repeat_interleave rsqrt rsub sigmoid silu sin softmax
    softplus sqrt sub sum tanh tile topk unflatten where
"""


def count(model: Detector, image_size: Size) -> ModelCounts:
    """Count an unfolded model's parameters and FLOPs. The FLOPs are its folded form's, on one image."""
    if isinstance(model, Exported):
        return model.header.counts
    folded = deployed(model).to("cpu", torch.float32)
    analysis = FlopCountAnalysis(folded, torch.zeros(1, 3, image_size.height, image_size.width))
    analysis.set_op_handle("aten::scaled_dot_product_attention", _attention, "aten::baddbmm", _baddbmm)
    analysis.set_op_handle("aten::matmul", _matmul)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).tracer_warnings("none")

    # The fast path runs a whole attention layer as one operator that no counter sees into.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            total = analysis.total()
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)

    free = set(_FREE_OPERATORS.split())
    skipped = {name.removeprefix("aten::"): calls for name, calls in analysis.unsupported_ops().items()}
    uncounted = {name: calls for name, calls in sorted(skipped.items()) if name.rstrip("_") not in free}
    if not total:
        raise InputError(
            f"no FLOPs could be counted in forward(), which uses only: {', '.join(skipped) or 'nothing'}"
        )
    operators = analysis.by_operator()
    return ModelCounts(
        params=_parameters(model),
        params_fused=_parameters(folded),
        gflops=_giga(total),
        gflops_conv_linear=_giga(sum(operators[name] for name in CONV_AND_LINEAR)),
        gflops_by_operator={name: _giga(macs) for name, macs in operators.most_common()},
        gflops_by_module={
            name: _giga(macs)
            for name, macs in analysis.by_module().items()
            if macs and name and name.count(".") < MODULE_DEPTH
        },
        uncounted_operators=uncounted,
    )


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _giga(multiply_adds: float) -> float:
    return 2 * float(multiply_adds) / 1e9


def _attention(inputs: list[Any], _outputs: list[Any]) -> Counter[str]:
    query, key, value = (get_shape(tensor) for tensor in inputs[:3])
    return Counter(attention=math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1]))


def _matmul(inputs: list[Any], outputs: list[Any]) -> int:
    """fvcore's own rule misses broadcasting over the first operand, and fails on vectors."""
    return math.prod(get_shape(outputs[0])) * get_shape(inputs[0])[-1]


def _baddbmm(inputs: list[Any], outputs: list[Any]) -> int:
    return _matmul(inputs[1:], outputs)
