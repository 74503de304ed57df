"""Muon (Jordan et al., 2024) for the weight matrices, with AdamW for all other parameters.

torch's own Muon takes only two-dimensional tensors, and computes in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
MOMENTUM = 0.95
UPDATE_SIZE = 0.2  # the root mean square of AdamW's updates, so that one learning rate serves both
MIN_SIDE = 16  # a depthwise kernel or a narrow output layer is no matrix worth orthogonalising


class Muon(torch.optim.AdamW):
    """Steps each matrix along its orthogonalised momentum, and leaves the rest to AdamW."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, first_beta: float) -> None:
        super().__init__(groups, lr, (first_beta, 0.999), foreach=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        stepped = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    self._step_matrix(weight, group["lr"], group["weight_decay"])
                    stepped[weight], weight.grad = weight.grad, None  # so that AdamW passes it by
        loss = super().step(closure)
        for weight, gradient in stepped.items():
            weight.grad = gradient
        return loss

    def _step_matrix(self, weight: Tensor, lr: float, weight_decay: float) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW expects a step count in every state that it loads
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        nesterov = weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1)
        update = orthogonalised(nesterov).view(weight.shape)
        weight.mul_(1 - lr * weight_decay).sub_(update, alpha=lr * UPDATE_SIZE * max(nesterov.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with all its singular values brought near to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    linear, cubic, quintic = NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[:2]) >= MIN_SIDE
