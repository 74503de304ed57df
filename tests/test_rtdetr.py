import json
import re

import numpy as np
import pytest
import pywt
import torch
from conftest import edit
from test_yolo import torch_gflops
from transformers import RTDetrConfig, RTDetrForObjectDetection
from transformers.loss.loss_rt_detr import RTDetrForObjectDetectionLoss
from transformers.models.rt_detr.modeling_rt_detr import get_contrastive_denoising_training_group

from uavbench.config.catalog import resolve_model
from uavbench.config.sizes import Size
from uavbench.config.suite import load_suite
from uavbench.detector import Target
from uavbench.engine.count import count
from uavbench.models.boxes import to_centred, to_corners
from uavbench.models.factory import build_model
from uavbench.models.rtdetr.cgwt import WaveletUnit
from uavbench.models.rtdetr.decoder import Prediction
from uavbench.models.rtdetr.denoising import Denoising
from uavbench.models.rtdetr.loss import detection_loss
from uavbench.models.wavelets import FilterBank

# Model, args, classes, parameters, the same with every norm folded, and unfolded GFLOPs by torch's counter.
ROWS = {
    "baseline": ("rtdetr-r50", {}, 5, 42_771_007, 41_944_191, 131.393),
    "wtf": ("rtdetr-r50", {"wtf": True}, 5, 35_293_759, 35_262_591, 92.963),
    "cgd": ("rtdetr-r50", {"cgd": True}, 5, 43_062_879, 42_235_039, 131.936),
    "both": ("cgwt-detr", {}, 5, 35_585_631, 35_553_439, 93.506),
    "r18": ("rtdetr-r18", {}, 10, 20_094_328, 19_883_576, 59.036),
    # Ultralytics' fused count is 768 more: it leaves the decoder's three input norms.
    "l": ("rtdetr-l", {}, 10, 32_826_626, 32_004_290 - 768, 109.224),
}


@pytest.mark.parametrize("row", ROWS)
def test_counts(row):
    name, args, classes, parameters, fused, unfolded_gflops = ROWS[row]
    model = build_model(resolve_model(name, args), classes)
    counts = count(model, Size.square(640))
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == counts.params == parameters
    assert counts.params_fused == fused
    assert not counts.uncounted_operators
    assert counts.gflops == pytest.approx(torch_gflops(model, 640), rel=0.01)
    assert torch_gflops(model, 640, fold=False) == pytest.approx(unfolded_gflops, rel=0.001)


# Our parameter names -> those of transformers' RT-DETR, applied in order.
RENAMES = [
    (r"^encoder\.aifi", "encoder.aifi.0.layers.0"),
    (r"lateral5|lateral4", lambda m: f"lateral_convs.{5 - int(m[0][-1])}"),
    (r"top_down(\d)", lambda m: f"fpn_blocks.{4 - int(m[1])}"),
    (r"bottom_up(\d)", lambda m: f"pan_blocks.{int(m[1]) - 4}"),
    (r"\.down(\d)", lambda m: f".downsample_convs.{int(m[1]) - 4}"),
    (r"\.(main|square)\.", ".conv1."),
    (r"\.(bypass|point)\.", ".conv2."),
    (r"\.units\.", ".bottlenecks."),
    (r"\.attention\.(q|k|v|o)[a-z]+", r".self_attn.\1_proj"),
    (r"attention_norm", "self_attn_layer_norm"),
    (r"sampling_norm", "encoder_attn_layer_norm"),
    (r"mlp_norm", "final_layer_norm"),
    (r"mlp\.(\d)", lambda m: f"mlp.fc{int(m[1]) // 2 + 1}"),
    (r"sampling\.offsets", "encoder_attn.sampling_offsets"),
    (r"sampling\.weights", "encoder_attn.attention_weights"),
    (r"sampling\.(value|output)", r"encoder_attn.\1_proj"),
    (
        r"^decoder\.projections\.(\d)\.(conv|norm)",
        lambda m: f"decoder_input_proj.{m[1]}.{int(m[2] == 'norm')}",
    ),
    (r"^decoder\.token_projection", "enc_output"),
    (r"(box|position)\.(\d)", lambda m: f"{m[1]}.layers.{int(m[2]) // 2}"),
    (r"^decoder\.selection_heads\.classes", "enc_score_head"),
    (r"^decoder\.selection_heads\.box", "enc_bbox_head"),
    (r"position", "query_pos_head"),
    (r"heads\.(\d)\.classes", r"class_embed.\1"),
    (r"heads\.(\d)\.box", r"bbox_embed.\1"),
]


@pytest.fixture(scope="module")
def twins():
    """Our RT-DETR-R50 and transformers', with the same encoder and decoder weights."""
    torch.manual_seed(0)
    ours = build_model(resolve_model("rtdetr-r50", {}), 5).double().eval().requires_grad_(False)
    theirs = RTDetrForObjectDetection(RTDetrConfig(num_labels=5, batch_norm_eps=1e-3)).double().eval()
    their_state, copied = theirs.model.state_dict(), set()
    for name, tensor in ours.state_dict().items():
        if (
            not re.match(r"backbone|encoder.project|decoder.label_embedding", name)
            and tensor.is_floating_point()
        ):
            tensor += 0.02 * torch.randn_like(tensor)  # the heads start at zero, which would hide mistakes
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            their_state[name].copy_(tensor)
            copied.add(name)
    others = r"backbone|encoder_input_proj|denoising_class_embed|.*num_batches_tracked"
    assert {name for name in their_state if not re.match(others, name)} == copied
    return ours, theirs.requires_grad_(False)


@pytest.mark.parametrize(("height", "width"), [(256, 256), (192, 320)])
def test_encoder_and_decoder_agree_with_transformers(twins, height, width):
    ours, theirs = twins
    features = [torch.randn(1, 64 * s, height // s, width // s, dtype=torch.float64) for s in (8, 16, 32)]
    projections = (ours.encoder.project3, ours.encoder.project4, ours.encoder.project5)
    encoded = theirs.model.encoder([project(x) for project, x in zip(projections, features, strict=True)])
    maps = ours.encoder(features)
    torch.testing.assert_close(list(maps), list(encoded.last_hidden_state), atol=1e-6, rtol=0)

    expected = theirs(torch.zeros(1, 3, height, width, dtype=torch.float64), encoder_outputs=encoded)
    selection, (last,) = ours.decoder(maps)
    found = [selection.boxes, selection.logits.sigmoid(), last.boxes, last.logits.sigmoid()]
    wanted = [
        expected.enc_topk_bboxes,
        expected.enc_topk_logits.sigmoid(),
        expected.pred_boxes,
        expected.logits.sigmoid(),
    ]
    torch.testing.assert_close(found, wanted, atol=1e-6, rtol=0, check_dtype=False)


def random_boxes(*shape):
    return torch.cat([0.2 + 0.6 * torch.rand(*shape, 2), 0.05 + 0.3 * torch.rand(*shape, 2)], dim=-1)


@pytest.mark.parametrize("counts", [(7, 0, 3), (1,), (120, 2)])
def test_loss_and_denoising_layout_agree_with_transformers(counts):
    torch.manual_seed(0)
    targets = [Target(to_corners(random_boxes(n)), torch.randint(5, (n,))) for n in counts]
    labels = [{"class_labels": t.labels, "boxes": to_centred(t.xyxy)} for t in targets]
    denoising = Denoising.of(targets, 5)
    _, _, mask, layout = get_contrastive_denoising_training_group(labels, 5, 300, torch.nn.Embedding(6, 4))
    assert torch.equal(denoising.visibility(300), mask == 0)
    assert denoising.groups == layout["dn_num_group"]
    assert [denoising.pairs(n)[0].tolist() for n in counts] == [
        slots.tolist() for slots in layout["dn_positive_idx"]
    ]

    batch, total = len(counts), sum(layout["dn_num_split"])
    boxes, logits = random_boxes(batch, 6, total).requires_grad_(), torch.randn(batch, 6, total, 5)
    selection = Prediction(random_boxes(batch, 300), torch.randn(batch, 300, 5))
    ours = detection_loss(
        selection, [Prediction(boxes[:, n], logits[:, n]) for n in range(6)], targets, denoising
    )
    _, theirs, _ = RTDetrForObjectDetectionLoss(
        logits[:, -1], labels, "cpu", boxes[:, -1], RTDetrConfig(num_labels=5), logits, boxes,
        selection.logits, selection.boxes, layout,
    )  # fmt: skip
    assert len(theirs) == 3 * 13
    for our_name, their_name in [("class", "vfl"), ("l1", "bbox"), ("giou", "giou")]:
        expected = sum(value for name, value in theirs.items() if their_name in name)
        assert ours[our_name].item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(sum(terms.values()), boxes)[0] for terms in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_near_slots_stay_near_and_far_slots_move_away():
    torch.manual_seed(0)
    box = torch.tensor([[0.4, 0.45, 0.6, 0.55]])
    denoising = Denoising.of([Target(box, torch.tensor([3]))], 5)
    moves = ((to_corners(denoising.boxes[0]) - box) / torch.tensor([0.1, 0.05] * 2)).abs()
    assert 0.9 < moves[0::2].max() <= 1.001
    assert 0.999 <= moves[1::2].min() < moves[1::2].max() <= 2.001
    assert 0.7 < (denoising.labels == 3).float().mean() < 0.9


def test_a_box_loss_reaches_one_layer_back_and_no_further():
    model = build_model(resolve_model("rtdetr-r18", {"width": 32}), 3)
    _, layers = model.decoder(model.encoder(model.backbone(torch.rand(2, 3, 64, 64))))
    layers[2].boxes.sum().backward()
    assert [heads.box[-1].bias.grad is not None for heads in model.decoder.heads] == [False, True, True]


@pytest.mark.parametrize("wavelet", ["haar", "db3"])
def test_the_transform_and_its_inverse_agree_with_pywavelets(wavelet):
    image, bank = torch.rand(1, 2, 24, 32, generator=torch.Generator().manual_seed(0)), FilterBank(wavelet, 2)
    inner = np.s_[...] if wavelet == "haar" else np.s_[..., 4:-4, 4:-4]
    low, high = pywt.dwt2(image[0].numpy(), wavelet, mode="periodization")
    np.testing.assert_allclose(
        bank.bands(image).view(4, 2, 12, 16)[inner], np.stack([low, *high])[inner], atol=1e-5
    )
    bands = torch.rand(4, 2, 12, 16)
    theirs = pywt.idwt2((bands[0].numpy(), tuple(bands[1:].numpy())), wavelet, mode="periodization")
    np.testing.assert_allclose(bank.reconstruct(bands.view(1, 8, 12, 16))[0][inner], theirs[inner], atol=1e-5)


@pytest.mark.parametrize("size", [(4, 6), (5, 7), (1, 1)])
def test_a_wavelet_unit_with_an_impulse_is_the_identity(size):
    unit = WaveletUnit(3, "haar").requires_grad_(False)
    unit.spatial.scale.zero_()
    unit.spectral.scale.fill_(1)
    unit.spectral.weight.zero_()[..., 2, 2] = 1
    x = torch.rand(2, 3, *size)
    torch.testing.assert_close(unit(x), x)


def test_a_detr_gets_its_own_optimiser_unless_the_recipe_names_one(project, cli):
    variants = {name: {"model": name, "recipe": "r"} for name in ("cgwt-detr", "yolov13n")}
    suite = {
        "recipes": {"r": {"epochs": 5}},
        "variants": variants,
        "tables": {"t": {"datasets": ["synthetic"]}},
    }
    (project / "suite.yaml").write_text(json.dumps(suite))

    def optimisers(*overrides):
        entries = load_suite("suite.yaml", overrides=overrides).variants.values()
        return [(entry.recipe.optimizer.kind, entry.recipe.optimizer.lr) for entry in entries]

    assert optimisers() == [("adamw", 1e-4), ("sgd", 0.01)]
    assert optimisers("optimizer.kind=sgd") == [("sgd", 0.01)] * 2
    edit("suite.yaml", '"epochs": 5', '"epochs": 5, "optimizer": {"kind": "adamw"}')
    assert optimisers() == [("adamw", 1e-4), ("adamw", 1e-3)]
    assert optimisers("optimizer.kind=sgd") == [("sgd", 0.01)] * 2
    assert (
        "at 640 px for 5 epochs, with batch size 16, adamw, learning rate 0.0001"
        in cli("report", "suite.yaml").out
    )
