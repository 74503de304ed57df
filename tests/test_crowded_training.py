import pytest
import torch
from test_contract import SMALL_DETR, build

from uavbench.detector import Target
from uavbench.models.rtdetr import loss
from uavbench.models.rtdetr.decoder import Prediction
from uavbench.models.rtdetr.denoising import MAX_OBJECTS, shuffled_if_crowded


def crowd(count, side=120):
    near = torch.rand(count, 2) * side
    return Target(torch.cat([near, near + side / 16], dim=1), torch.randint(3, (count,)))


@pytest.mark.parametrize(
    ("name", "args", "layer"),
    [
        (*SMALL_DETR, "decoder.layers.0"),
        ("transformers:dfine-s", {"config": {"num_queries": 30}}, "network.model.decoder.layers.0"),
    ],
    ids=["rtdetr", "dfine"],
)
def test_denoising_queries_are_capped(name, args, layer):
    model, queries = build(name, args), []
    model.get_submodule(layer).register_forward_hook(
        lambda _, __, output: queries.append(output[0].shape[-2])
    )
    with torch.no_grad():
        terms = model.loss(torch.rand(1, 3, 128, 128), [crowd(20_000)])
    assert queries == [2 * MAX_OBJECTS + 30]
    assert sum(terms.values()).isfinite()


def test_only_a_crowd_is_sampled():
    full, over = crowd(MAX_OBJECTS), crowd(MAX_OBJECTS + 1)
    assert shuffled_if_crowded(full) is full
    assert not torch.equal(shuffled_if_crowded(over).xyxy, over.xyxy)


def test_matching_in_parts_gives_the_same_pairs(monkeypatch):
    outputs, targets = [Prediction(torch.rand(2, 9, 4), torch.randn(2, 9, 3))], [crowd(0), crowd(50, 0.9)]
    whole = loss.match(outputs, targets)
    monkeypatch.setattr(loss, "OBJECTS_AT_ONCE", 7)
    torch.testing.assert_close(loss.match(outputs, targets), whole)
