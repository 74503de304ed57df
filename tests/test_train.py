import math

import pytest
import torch
from conftest import NOISY_BODY, edit
from test_contract import batch, build

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Inference, Recipe
from uavbench.config.sizes import Size
from uavbench.data.cards import load_card
from uavbench.data.importing.prepare import ensure_prepared
from uavbench.data.training_set import TrainingSet
from uavbench.engine.convolutions import FastConvolutions
from uavbench.engine.optimise import Optimisation, Schedule
from uavbench.engine.predict import Predictor
from uavbench.engine.train import Diverged, Trainer, _Losses
from uavbench.errors import InputError
from uavbench.metrics.scores import headline_scores
from uavbench.models.factory import build_model
from uavbench.scoring.truth import truth_of

CPU = torch.device("cpu")
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.fixture
def make_trainer(project):
    dataset = ensure_prepared(load_card("tiny.yaml"))

    def make(model="net.py:build", seed=0, workers=0, device="cpu", images=12, **settings):
        torch.manual_seed(seed)
        recipe = Recipe(**{"image_size": 96, "batch_size": 4, "warmup_epochs": 0} | settings)
        examples = TrainingSet(dataset.samples("train")[:images], recipe, seed)
        return Trainer(build_model(resolve_model(model, {}), 3), examples, torch.device(device), workers)

    return make


def train(trainer, epochs):
    for _ in range(epochs):
        trainer.train_epoch(lambda model: None)
    return torch.cat([tensor.flatten() for tensor in trainer.average.state_dict().values()])


def test_schedule():
    schedule = Schedule(Recipe(optimizer={"momentum": 0.98}), batches_per_epoch=405)
    assert schedule.warmup_batches == 1215
    assert [schedule.lr(0), schedule.momentum(0), schedule.accumulation(0)] == [0, 0.8, 1]
    assert schedule.lr(405) == pytest.approx(0.01 * (299 / 300 * 0.99 + 0.01) / 3)
    assert [schedule.momentum(405), schedule.accumulation(405)] == pytest.approx([0.86, 2])
    assert [schedule.momentum(1215), schedule.accumulation(1215)] == [0.98, 4]
    assert schedule.lr(300 * 405 - 1) == pytest.approx(0.01 * (0.99 / 300 + 0.01))
    assert Schedule(Recipe(), batches_per_epoch=5).warmup_batches == 100
    assert Schedule(Recipe(schedule="cosine", final_lr_fraction=0), 100).lr(100 * 100) == pytest.approx(
        0.0075
    )


def test_biases_and_norms_are_not_decayed_but_gates_and_fusion_weights_are():
    model = build_model(resolve_model("waveuav-yolo-n", {}), 3)
    groups = Optimisation(model, Recipe(), 10, CPU).optimizer.param_groups
    decay = {id(parameter): group["weight_decay"] for group in groups for parameter in group["params"]}
    by_name = {name: decay[id(parameter)] for name, parameter in model.named_parameters()}
    assert by_name["backbone.stem.norm.weight"] == by_name["head.boxes.0.2.bias"] == 0
    decayed = ["neck.enter3.gate", "neck.top_down_join3.weight", "neck.hyperace.high_order1.inner.prototypes"]
    assert [by_name[name] for name in decayed] == [0.0005] * 3


@pytest.mark.parametrize(("clip_norm", "gradient"), [(100, 7), (2, 2)])
def test_gradients_are_summed_clipped_and_averaged_into_the_ema(clip_norm, gradient):
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data.fill_(1)
    optimizer = {"lr": 0.1, "momentum": 0, "weight_decay": 0}
    recipe = Recipe(batch_size=32, warmup_epochs=0, clip_norm=clip_norm, optimizer=optimizer)
    optimisation = Optimisation(model, recipe, 10, CPU)
    optimisation.add(3 * model.weight.sum())
    assert model.weight.item() == 1
    optimisation.add(4 * model.weight.sum())
    assert model.weight.item() == pytest.approx(1 - 0.1 * gradient)
    decay = 0.9999 * (1 - math.exp(-1 / 2000))
    assert optimisation.average.weight.item() == pytest.approx(
        decay + (1 - decay) * model.weight.item(), abs=1e-6
    )


def test_a_resumed_run_equals_an_unbroken_one_even_mid_accumulation(make_trainer, tmp_path):
    settings = {"model": "yolov13n", "image_size": 64, "images": 4, "effective_batch_size": 8}
    unbroken = train(make_trainer(**settings), 2)
    first, second = make_trainer(**settings), make_trainer(**settings)
    train(first, 1)
    assert first.optimisation.pending == 1
    first.save(tmp_path / "checkpoint.pt")
    second.resume(tmp_path / "checkpoint.pt")
    assert torch.equal(train(second, 1), unbroken)


@pytest.mark.parametrize("batch", [4, 6])  # within the second epoch, and just before its validation
def test_a_run_resumes_within_an_epoch(make_trainer, tmp_path, batch):
    edit("net.py", "self.body(images)", NOISY_BODY)
    first, second, path = (
        make_trainer(effective_batch_size=12),
        make_trainer(effective_batch_size=12),
        tmp_path / "c",
    )
    for _ in range(3):
        first.train_epoch(lambda model: None, lambda done: done == batch and first.save(path))
    second.resume(path)
    assert torch.equal(train(second, 2), train(first, 0))
    assert [epoch.losses for epoch in second.history] == [epoch.losses for epoch in first.history]


def test_a_damaged_or_newer_checkpoint_is_named(make_trainer, tmp_path):
    trainer, path = make_trainer(), tmp_path / "checkpoint.pt"
    trainer.save(path)
    whole = path.read_bytes()
    middle = whole.index(trainer.model.head.bias.detach().numpy().tobytes())
    for content in (b"", whole[:-100], whole[:middle] + b"oops" + whole[middle + 4 :]):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"checkpoint\.pt: damaged"):
            trainer.resume(path)
    torch.save({"format": 99}, path)
    with pytest.raises(InputError, match=r"checkpoint\.pt: written by a newer"):
        trainer.resume(path)


@pytest.mark.parametrize(
    ("inputs", "kernel", "stride", "size", "form"),
    [
        (32, 3, 2, (21, 30), "_UnfoldedGradient"),
        (40, (1, 5), 1, (9, 8), "_UnfoldedGradient"),
        (128, 3, 1, (32, 36), "_Winograd"),
    ],
)
def test_fast_convolutions_give_the_usual_output_and_gradients(inputs, kernel, stride, size, form):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(inputs, 136, kernel, stride, padding=1)
    x = torch.randn(2, inputs, *size, requires_grad=True)
    with FastConvolutions():
        fast = conv(x)
    assert form in fast.grad_fn.next_functions[0][0].name()
    weights = torch.randn_like(fast)
    results = [(y, *torch.autograd.grad(y, (x, conv.weight, conv.bias), weights)) for y in (fast, conv(x))]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


def test_losses_that_are_read_late_still_name_the_first_nan():
    def crash_after_a_nan():
        with _Losses(3, torch.device("cuda")) as losses:
            losses.add({"box": torch.tensor(1.0), "class": torch.tensor(math.inf)})
            losses.add({"box": torch.tensor(math.nan), "class": torch.tensor(math.nan)})
            raise AssertionError("what NaN weights may lead to")

    with pytest.raises(Diverged, match="the class loss became inf in epoch 3"):
        crash_after_a_nan()


@pytest.mark.cuda
def test_a_yolo_step_never_waits_for_the_gpu(make_trainer):
    trainer = make_trainer("yolov13n", device="cuda", effective_batch_size=4)
    train(trainer, 1)
    images, targets = next(trainer.loader.epoch(1))
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.optimisation.add(sum(trainer.model.loss(images, targets).values()))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.optimisation.steps == 4


def test_the_seed_decides_batches_and_weights_and_the_worker_count_does_not(make_trainer):
    def outcome(seed, workers):
        trainer = make_trainer(seed=seed, workers=workers, effective_batch_size=4)
        batches = [
            part.flatten()
            for epoch in range(2)
            for images, targets in trainer.loader.epoch(epoch)
            for part in (images, *(target.xyxy for target in targets))
        ]
        return torch.cat(batches), train(trainer, 2)

    zero, one, zero_again, *with_workers = (outcome(s, workers) for workers in (0, 2) for s in (0, 1, 0))
    assert not any(map(torch.equal, zero, one))
    for found, expected in zip((zero_again, *with_workers), (zero, zero, one, zero), strict=True):
        assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("precision", "kind"), [("fp32", "sgd"), ("bf16", "adamw"), ("fp16", "sgd")])
def test_every_precision_lowers_the_loss(make_trainer, device, precision, kind):
    optimizer = {"kind": kind, "lr": 0.01}
    trainer = make_trainer(
        device=device, image_size=64, precision=precision, effective_batch_size=4, optimizer=optimizer
    )
    train(trainer, 10)
    assert sum(trainer.history[-1].losses.values()) < 0.9 * sum(trainer.history[0].losses.values())
    assert trainer.model.body[0].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_training_finds_the_objects(make_trainer, device):
    optimizer, augment = {"kind": "adamw", "lr": 0.01}, {"mosaic": 0, "scale": 0.1}
    trainer = make_trainer(
        device=device, epochs=50, effective_batch_size=4, optimizer=optimizer, augment=augment
    )
    train(trainer, 50)
    samples = ensure_prepared(load_card("tiny.yaml")).samples("train")
    detections = Predictor(trainer.average, Size.square(96), Inference(), trainer.device).detect(samples)
    assert headline_scores(detections, truth_of(samples, ["car", "bus", "boat"])).ap50 > 0.6


def overflowing(trainer, batches):
    """In those batches of the run, the first convolution's output is too large for fp16."""

    def overflow(_module, _inputs, output):
        return output * 1e9 if trainer.optimisation.batches in batches else output

    trainer.model.body[0].register_forward_hook(overflow)
    return trainer


def test_an_fp16_overflow_costs_one_step_and_resumes_exactly(make_trainer, tmp_path):
    settings = {"precision": "fp16", "image_size": 64, "effective_batch_size": 8}
    first, second = (overflowing(make_trainer(**settings), {4}) for _ in range(2))
    scales = []

    def after_batch(done):
        scales.append(first.optimisation.scaler.get_scale())
        if done == 5:
            first.save(tmp_path / "c")

    for _ in range(3):
        first.train_epoch(lambda model: None, after_batch)
    assert scales[3] == scales[5]
    assert train(first, 0).isfinite().all()
    assert all(math.isfinite(value) for value in first.history[1].losses.values())
    second.resume(tmp_path / "c")
    assert torch.equal(train(second, 2), train(first, 0))
    assert [epoch.losses for epoch in second.history] == [epoch.losses for epoch in first.history]
    assert second.optimisation.scaler.state_dict() == first.optimisation.scaler.state_dict()


@pytest.mark.parametrize(("batches", "last"), [(range(1, 99), 11), (range(0, 99, 2), 12)])
def test_fp16_that_keeps_overflowing_has_diverged(make_trainer, batches, last):
    trainer = overflowing(make_trainer(precision="fp16", image_size=64, batch_size=1), batches)
    with pytest.raises(Diverged, match="epoch 1"):
        train(trainer, 1)
    assert trainer.optimisation.batches == last


def test_fp16_gradients_that_are_never_finite_have_diverged(make_trainer):
    trainer = make_trainer(precision="fp16", image_size=64, batch_size=1, effective_batch_size=1)
    trainer.model.head.bias.register_hook(lambda gradient: gradient * math.nan)
    with pytest.raises(Diverged, match="not finite at any scale in epoch 3"):
        train(trainer, 3)


@pytest.mark.parametrize("name", ["yolov13n", "rtdetr-r18", "ultralytics:yolo26n", "transformers:dfine-s"])
def test_no_matcher_fails_on_an_overflow(name):
    images, targets = batch(size=(128, 128))
    loss = sum(build(name, {}).loss(images * math.nan, targets).values())
    assert loss.requires_grad
    assert not loss.isfinite()


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
def test_lasting_gradients_stay_in_place_and_give_the_same_weights(kind):
    recipe, weights = Recipe(batch_size=32, warmup_epochs=0, optimizer={"kind": kind}), []
    for keeps_gradients in (False, True):
        torch.manual_seed(0)
        model = torch.nn.Linear(16, 16)
        optimisation = Optimisation(model, recipe, 10, CPU, keeps_gradients=keeps_gradients)
        first = model.weight.grad
        for _ in range(6):
            optimisation.add(model(torch.randn(4, 16)).square().sum())
        weights.append(model.weight)
    assert first is not None
    assert model.weight.grad is first
    assert torch.equal(*weights)


@pytest.mark.cuda
@pytest.mark.slow
def test_training_in_cuda_graphs_follows_eager_training(project):
    recipe = Recipe(image_size=96, batch_size=4, effective_batch_size=8, warmup_epochs=0)
    examples, losses = (
        TrainingSet(ensure_prepared(load_card("tiny.yaml")).samples("train")[:12], recipe, 0),
        [],
    )
    torch._dynamo.utils.counters.clear()
    for compiled in (False, True):
        torch.manual_seed(0)
        model = build_model(resolve_model("yolov13n", {}), 3)
        trainer = Trainer(model, examples, torch.device("cuda"), compiled=compiled)
        train(trainer, 3)
        losses.append([sum(epoch.losses.values()) for epoch in trainer.history])
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_window_averages_the_same_share_of_any_run():
    schedule = Schedule(Recipe(ema_window=0.05), 10)
    assert [1 / (1 - schedule.ema_decay(steps)) for steps in (200, 20_000)] == pytest.approx([11, 1001])
    assert schedule.ema_decay(10**7) == 0.9999


def test_a_backbone_learns_at_its_own_rate():
    model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("backbone", "head")})
    before = [layer.weight.item() for layer in model.values()]
    optimizer = {"lr": 0.1, "momentum": 0, "weight_decay": 0, "backbone_lr_factor": 0.25}
    recipe = Recipe(batch_size=64, warmup_epochs=0, optimizer=optimizer)
    Optimisation(model, recipe, 10, CPU).add(sum(weight.sum() for weight in model.parameters()))
    assert [layer.weight.item() for layer in model.values()] == pytest.approx(
        [before[0] - 0.025, before[1] - 0.1]
    )
    with pytest.raises(InputError, match="no module named backbone"):
        Optimisation(model["head"], recipe, 10, CPU)
