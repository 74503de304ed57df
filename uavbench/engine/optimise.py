"""Optimiser, schedule, gradient accumulation and the moving average of the weights."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from uavbench.config.schema import Recipe
from uavbench.detector import Detector
from uavbench.errors import InputError

WARMUP_MOMENTUM = 0.8
EMA_RAMP_STEPS = 2000
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.InstanceNorm2d)


class Schedule:
    """Rate, momentum and accumulation at each batch, counted from the start of training."""

    def __init__(self, recipe: Recipe, batches_per_epoch: int) -> None:
        self.recipe, self.batches_per_epoch = recipe, batches_per_epoch
        self.warmup_batches = recipe.applied_warmup(batches_per_epoch)

    def lr(self, batch: int, start: float = 0) -> float:
        """Return the learning rate, which warms up from `start`."""
        progress = batch // self.batches_per_epoch / self.recipe.epochs
        left = 1 - progress if self.recipe.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
        final = self.recipe.final_lr_fraction
        return self._warmed(start, self.recipe.optimizer.lr * (left * (1 - final) + final), batch)

    def momentum(self, batch: int) -> float:
        final = self.recipe.optimizer.momentum
        return self._warmed(min(WARMUP_MOMENTUM, final), final, batch)

    def accumulation(self, batch: int) -> int:
        """Return how many batches make one step."""
        wanted = round(self._warmed(1, self.recipe.effective_batch_size / self.recipe.batch_size, batch))
        # A very short run must still take a step.
        return max(1, min(wanted, self.batches_per_epoch * self.recipe.epochs))

    def ema_decay(self, steps: int) -> float:
        """Return the share of the moving average that stays after so many steps."""
        if window := self.recipe.ema_window:
            return min(self.recipe.ema_decay, 1 - 1 / (1 + window * steps))
        return self.recipe.ema_decay * (1 - math.exp(-steps / EMA_RAMP_STEPS))

    def _warmed(self, start: float, end: float, batch: int) -> float:
        return end if batch >= self.warmup_batches else start + (end - start) * batch / self.warmup_batches


class _Overflows:
    """Undoes what an overflow in an fp16 forward pass would leave behind, without asking the host."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        parameters = {parameter.data_ptr() for parameter in model.parameters()}
        self._statistics = [tensor for tensor in _float_state(model) if tensor.data_ptr() not in parameters]
        self._statistics.append(torch.zeros(1, device=device))  # a model may have none
        self._sound = self._joined()
        parts = zip(self._sound.split([t.numel() for t in self._statistics]), self._statistics, strict=True)
        self._parts = [part.view(tensor.shape) for part, tensor in parts]
        self.in_this_step = torch.tensor(False, device=device)

    def undo(self, loss: Tensor) -> None:
        """Put the norms' statistics back, if the batch that gave this loss overflowed."""
        now = self._joined()
        is_sound = loss.isfinite() & now.isfinite().all()
        self._sound.copy_(torch.where(is_sound, now, self._sound))
        torch._foreach_copy_(self._statistics, self._parts)
        self.in_this_step |= ~is_sound

    def update(self, scaler: torch.GradScaler) -> None:
        """A lower scale does not help a forward pass, and many such halvings would leave no gradient."""
        one = torch.ones((), device=self._sound.device)
        before = scaler.scale(one)
        scaler.update()
        scaler.update(torch.where(self.in_this_step, before, scaler.scale(one)))
        self.in_this_step.zero_()

    def _joined(self) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in self._statistics])


class Optimisation:
    """Takes one loss for each batch, and updates the model and its moving average when a step is due."""

    def __init__(
        self,
        model: Detector,
        recipe: Recipe,
        batches_per_epoch: int,
        device: torch.device,
        *,
        keeps_gradients: bool = False,
    ) -> None:
        """`keeps_gradients` sums them in lasting tensors, since a CUDA graph overwrites its own."""
        self.model, self.recipe, self.keeps_gradients = model, recipe, keeps_gradients
        self.schedule = Schedule(recipe, batches_per_epoch)
        self.optimizer = _build_optimizer(model, recipe, device)
        self.scaler = torch.GradScaler(device.type, enabled=recipe.precision == "fp16")
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self._averaged, self._live = _float_state(self.average), _float_state(model)
        self.batches = self.steps = self.pending = 0
        self._overflows = _Overflows(model, device) if self.scaler.is_enabled() else None
        self._allocate_gradients()

    def add(self, loss: Tensor) -> None:
        """Add a batch's gradients, and take a step if one is due."""
        self.scaler.scale(loss).backward()
        if self._overflows:
            self._overflows.undo(loss)
        self.pending += 1
        if self.pending >= self.schedule.accumulation(self.batches):
            self._step()
        self.batches += 1

    def _step(self) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.lr(self.batches, group["start_lr"]) * group.get("lr_factor", 1)
            if self.recipe.optimizer.kind == "sgd":
                group["momentum"] = self.schedule.momentum(self.batches)
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_norm)
        self.scaler.step(self.optimizer)
        if self._overflows:
            self._overflows.update(self.scaler)
        self.optimizer.zero_grad(set_to_none=not self.keeps_gradients)
        self.steps, self.pending = self.steps + 1, 0
        get_ema_multi_avg_fn(self.schedule.ema_decay(self.steps))(self._averaged, self._live, self.steps)

    def is_finite(self) -> bool:
        """Say whether all the averaged weights are finite."""
        return bool(torch.stack([tensor.isfinite().all() for tensor in self._averaged]).all())

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "counters": [self.batches, self.steps, self.pending],
            "overflowed": bool(self._overflows and self._overflows.in_this_step),
            # Accumulation carries across epochs.
            "gradients": [parameter.grad for parameter in self.model.parameters()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        self.batches, self.steps, self.pending = state["counters"]
        if self._overflows:
            self._overflows = _Overflows(self.model, self._overflows.in_this_step.device)
            self._overflows.in_this_step.fill_(state.get("overflowed", False))
        for parameter, gradient in zip(self.model.parameters(), state["gradients"], strict=True):
            parameter.grad = None if gradient is None else gradient.to(parameter.device)
        self._allocate_gradients()

    def _allocate_gradients(self) -> None:
        for parameter in self.model.parameters():
            if self.keeps_gradients and parameter.requires_grad and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)


def _float_state(model: nn.Module) -> list[Tensor]:
    """Parameters and batch-norm statistics, each once even where layers share one."""
    unique = {id(tensor): tensor for tensor in model.state_dict(keep_vars=True).values()}
    return [tensor.detach() for tensor in unique.values() if tensor.is_floating_point()]


def _build_optimizer(model: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    decayed: list[nn.Parameter] = []
    scales: list[nn.Parameter] = []
    biases: list[nn.Parameter] = []
    for name, parameter in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        if not parameter.requires_grad:
            continue
        if name.endswith("bias"):
            biases.append(parameter)
        else:
            (scales if isinstance(owner, _NORMS) else decayed).append(parameter)
    settings = recipe.optimizer
    # Gradients are summed over a step's images, so the decay follows their actual number.
    step_images = recipe.batch_size * max(1, round(recipe.effective_batch_size / recipe.batch_size))
    decay = settings.weight_decay * step_images / recipe.effective_batch_size
    groups = [
        {"params": decayed, "weight_decay": decay, "start_lr": 0.0},
        {"params": scales, "weight_decay": 0.0, "start_lr": 0.0},
        {"params": biases, "weight_decay": 0.0, "start_lr": recipe.warmup_bias_lr},
    ]
    if settings.backbone_lr_factor != 1:
        groups = _with_backbone_apart(groups, model, settings.backbone_lr_factor)
    # A fused step is one kernel, and skips an fp16 overflow without asking the host.
    fused = device.type != "mps" or None
    if settings.kind == "adamw":
        return torch.optim.AdamW(groups, settings.lr, (settings.momentum, 0.999), fused=fused)
    sgd = torch.optim.SGD(groups, settings.lr, settings.momentum, nesterov=settings.momentum > 0, fused=fused)
    # The fused kernel needs all of these or none, but a parameter may get its first gradient late.
    if settings.momentum:
        for parameter in (*decayed, *scales, *biases):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def _with_backbone_apart(
    groups: list[dict[str, Any]], model: nn.Module, factor: float
) -> list[dict[str, Any]]:
    """Split each group in two, so that the backbone's parameters have their own rate."""
    backbone = {id(tensor) for name, tensor in model.named_parameters() if "backbone" in name.split(".")}
    if not backbone:
        raise InputError("optimizer.backbone_lr_factor has no effect: the model has no module named backbone")
    split = []
    for group in groups:
        split.append(group | {"params": [p for p in group["params"] if id(p) not in backbone]})
        split.append(
            group | {"params": [p for p in group["params"] if id(p) in backbone], "lr_factor": factor}
        )
    return split
