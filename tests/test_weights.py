import pytest
import torch
from safetensors.torch import save_file

from uavbench.config.catalog import resolve_model
from uavbench.engine.weights import TrainedAs, Weights, save_weights, share_of
from uavbench.errors import InputError
from uavbench.models.factory import build_model
from uavbench.models.yolo.official import official_names


@pytest.fixture(scope="module")
def own_file(tmp_path_factory):
    spec, path = resolve_model("waveuav-yolo-n", {}), tmp_path_factory.mktemp("own") / "best.safetensors"
    save_weights(build_model(spec, 2), TrainedAs(model=spec, classes=["a", "b"], image_size=96), path)
    return Weights.read(path)


@pytest.fixture(scope="module")
def official_file(tmp_path_factory):
    model, path = (
        build_model(resolve_model("yolov13n", {}), 80),
        tmp_path_factory.mktemp("official") / "w.safetensors",
    )
    names = official_names(model)
    save_file({names[name]: tensor.half() for name, tensor in model.state_dict().items()}, path)
    return Weights.read(path)


def load(weights, name, args, num_classes, classes=None):
    spec = resolve_model(name, args)
    model = build_model(spec, num_classes)
    weights.load_exactly(model, spec, classes)
    return model


def test_own_weights_load_under_another_loss(own_file):
    model = load(own_file, "waveuav-yolo-n", {"nwd": True}, 2, ["a", "b"])
    assert all(torch.equal(tensor, own_file.tensors[name]) for name, tensor in model.state_dict().items())


def test_weights_that_would_fit_but_mean_something_else_are_refused(own_file):
    with pytest.raises(InputError, match=r"was trained as .* not as .*wavelet: db4"):
        load(own_file, "waveuav-yolo-n", {"wavelet": "db4"}, 2)
    with pytest.raises(InputError, match="was trained on the classes"):
        load(own_file, "waveuav-yolo-n", {}, 2, ["b", "a"])


def test_official_names_load(official_file):
    model = load(official_file, "yolov13n", {}, 80)
    assert torch.equal(model.neck.down4.conv.weight.half(), official_file.tensors["model.24.conv.weight"])


@pytest.mark.parametrize(("name", "classes"), [("yolov13n", 10), ("yolov13s", 80), ("waveuav-yolo-n", 80)])
def test_scoring_never_runs_a_partly_loaded_model(official_file, name, classes):
    with pytest.raises(InputError, match="does not fit the model"):
        load(official_file, name, {}, classes)


def test_fine_tuning_takes_what_fits_but_refuses_another_scale(official_file):
    for name, least, most in [("yolov13n", 0.9, 1), ("waveuav-yolo-n", 0.5, 0.9)]:
        model = build_model(resolve_model(name, {}), 10)
        assert least < share_of(model, official_file.matching(model)) < most
    with pytest.raises(InputError, match="is it for another model"):
        official_file.matching(build_model(resolve_model("yolov13s", {}), 10))


def test_nan_weights_are_refused(tmp_path):
    save_file({"a": torch.tensor([torch.nan])}, tmp_path / "nan.safetensors")
    with pytest.raises(InputError, match="has NaN or infinite values in a"):
        Weights.read(tmp_path / "nan.safetensors")


def test_another_factorys_weights_are_refused_but_a_moved_files_are_not(project):
    spec = resolve_model("net.py:build", {})
    model = build_model(spec, 2)
    save_weights(model, TrainedAs(model=spec, classes=["a", "b"], image_size=96), project / "w.safetensors")
    weights = Weights.read(project / "w.safetensors")
    weights.load_exactly(model, resolve_model("../elsewhere/net.py:build", {}))
    with pytest.raises(InputError, match="was trained as"):
        weights.load_exactly(model, resolve_model("net.py:build_with_tanh", {}))
