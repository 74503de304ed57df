import json

import pytest
import torch
from safetensors.torch import save_file
from test_adapters import save_ultralytics
from test_contract import build
from torch import nn

from uavbench.config.catalog import resolve_model
from uavbench.config.suite import load_suite
from uavbench.engine.classes import other_order, require_same_classes
from uavbench.engine.matching import match_tensors, outermost_modules
from uavbench.engine.weights import TrainedAs, Weights, save_weights
from uavbench.errors import InputError
from uavbench.experiment.grid import Grid
from uavbench.models.factory import Factory
from uavbench.models.layers import ConvNorm
from uavbench.models.yolo.official import official_names
from uavbench.runner.loading import initial_model

CLASSES = ["car", "bus", "boat"]


def holder(**modules):
    return nn.ModuleDict(modules)


def stage():
    return nn.Sequential(ConvNorm(8, 8, 3), ConvNorm(8, 8, 3))


def gate():
    return holder(down=nn.Linear(8, 2), up=nn.Linear(2, 8))


def start(project, model, weights=None, **variant):
    variant |= {"model": model, "weights": weights}
    suite = {"variants": {"m": variant}, "tables": {"t": {"datasets": ["tiny.yaml"]}}}
    if "recipe" in variant:
        suite["recipes"] = {"r": {}}
    (project / "s.yaml").write_text(json.dumps(suite))
    (run,) = Grid(load_suite("s.yaml"), project / "results").runs()
    with Factory(run.settings.model, project) as factory:
        return initial_model(run, factory)


def save(project, name, classes):
    model = build(name, {})
    trained_as = TrainedAs(model=resolve_model(name, {}), classes=classes, image_size=96)
    save_weights(model, trained_as, project / "w.safetensors")
    return model


WRAPPERS = {
    "none": lambda inner: inner,
    "after": lambda inner: nn.Sequential(inner, gate()),
    "before": lambda inner: nn.Sequential(gate(), inner),
    "attribute": lambda inner: holder(body=inner, attention=gate()),
    "nested": lambda inner: holder(outer=nn.Sequential(nn.Sequential(inner), gate())),
}


@pytest.mark.parametrize("in_file", WRAPPERS)
@pytest.mark.parametrize("in_model", WRAPPERS)
def test_a_stage_is_found_through_any_wrapping(in_file, in_model):
    old, new = stage(), stage()
    given = holder(a=stage(), b=WRAPPERS[in_file](old)).state_dict()
    model = holder(a=stage(), b=WRAPPERS[in_model](new))
    places = match_tensors(model.state_dict(), given)
    model.load_state_dict({name: given[source] for name, source in places.items()}, strict=False)
    torch.testing.assert_close(new.state_dict(), old.state_dict())


@pytest.mark.parametrize(
    ("old", "new", "at_random"),
    [
        (stage, lambda: holder(left=stage(), right=stage()), ("b",)),
        (lambda: holder(left=stage(), right=stage()), stage, ("b",)),
        (lambda: ConvNorm(8, 8, 3), lambda: ConvNorm(8, 8, 5), ("b",)),
        (lambda: nn.Conv2d(8, 8, 3), lambda: nn.Conv2d(8, 8, 5), ("b",)),
        (stage, lambda: nn.Sequential(ConvNorm(8, 8, 3), gate(), ConvNorm(8, 8, 3)), ("b.1",)),
    ],
    ids=["equal places", "equal sources", "only the norm fits", "only the bias fits", "inserted"],
)
def test_nothing_is_guessed_or_half_loaded(old, new, at_random):
    model = holder(a=stage(), b=new())
    places = match_tensors(model.state_dict(), holder(a=stage(), b=old()).state_dict())
    assert outermost_modules(model, model.state_dict().keys() - places.keys()) == at_random
    assert not [name for name in places if name.startswith(at_random)]


@pytest.mark.parametrize("is_official", [False, True])
def test_a_wrapped_yolo_keeps_all_its_weights(tmp_path, is_official):
    original, model = build("yolov13n", {}), build("yolov13n", {})
    tensors = {name: torch.rand(tensor.shape) for name, tensor in original.state_dict().items()}
    names = official_names(original) if is_official else {name: name for name in tensors}
    model.backbone.stage2 = nn.Sequential(model.backbone.stage2, gate())
    model.backbone = holder(inner=model.backbone, extra=gate())
    found = Weights(tmp_path, {names[name]: tensor for name, tensor in tensors.items()}, None).matching(model)
    assert len(found) == len(tensors)
    for name, tensor in found.items():
        assert tensor is tensors[name.replace("backbone.inner", "backbone").replace("stage2.0", "stage2")]
    unfilled = model.state_dict().keys() - found.keys()
    assert outermost_modules(model, unfilled) == ("backbone.inner.stage2.1", "backbone.extra")


def test_fine_tuning_follows_the_classes_to_their_new_places(project):
    old = save(project, "yolov13n", ["boat", "car", "bus"]).head.classes[0][2]
    loaded = start(project, "yolov13n", "w.safetensors", recipe="r")
    assert torch.equal(loaded.model.head.classes[0][2].weight, old.weight[[1, 2, 0]])
    assert (loaded.share, loaded.random_modules) == (1, ())
    assert other_order(["a", "b", "c"], ["b", "x", "a"]) == [1, 2, 0]


def test_a_layer_that_mixes_boxes_with_moved_classes_starts_at_random(project):
    save(project, "net.py:build", CLASSES[::-1])
    assert start(project, "net.py:build", "w.safetensors", recipe="r").random_modules == ("head",)


def test_an_ultralytics_checkpoints_class_layers_are_moved_or_named(project):
    old = save_ultralytics(project / "best.pt", CLASSES[::-1]).model[-1].cv3[0][2]
    new = start(project, "ultralytics:best.pt", recipe="r").model.network.model[-1].cv3[0][2]
    assert torch.equal(new.weight, old.weight.flip(0))
    save_ultralytics(project / "best.pt", ["a", "b"])
    named = start(project, "ultralytics:best.pt", recipe="r").random_modules
    assert named == tuple(f"network.model.23.cv3.{level}.2" for level in range(3))


def test_a_transformers_checkpoints_class_layers_are_moved_or_named(project):
    old = build("transformers:dfine-s", {}).network
    old.config.id2label = dict(enumerate(CLASSES[::-1]))
    old.save_pretrained(project / "saved")
    new = start(project, "transformers:./saved", recipe="r").model.network.model
    assert torch.equal(new.enc_score_head.weight, old.model.enc_score_head.weight.flip(0))
    assert torch.equal(new.denoising_class_embed.weight, old.model.denoising_class_embed.weight[[2, 1, 0, 3]])
    with Factory(resolve_model("transformers:./saved", {}), project) as factory:
        model = factory.build(5)
    named = {name.rpartition(".")[2] for name in outermost_modules(model, model.checkpoint.unfilled)}
    assert named == {"class_embed", "denoising_class_embed", "enc_score_head"}


@pytest.mark.parametrize(
    ("trained", "wanted"),
    [("1 2", "2 1"), ("0 1", "1 0"), ("0 1", "1 2"), ("2 1", "car bus"), ("737 747", "car bus")],
)
def test_numbers_can_be_names(trained, wanted):
    with pytest.raises(InputError, match="was trained on the classes"):
        require_same_classes("w", trained.split(), wanted.split())


def test_an_order_is_assumed_only_where_the_weights_name_no_classes(project):
    for classes, is_assumed in [(["Car", "bus", "boat"], False), (["LABEL_0", "LABEL_1", "LABEL_2"], True)]:
        model = save(project, "net.py:build", classes)
        assert start(project, "net.py:build", "w.safetensors").class_order_assumed == is_assumed
    save_file(model.state_dict(), project / "bare.safetensors")
    assert start(project, "net.py:build", "bare.safetensors").class_order_assumed
