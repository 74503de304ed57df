import copy
import hashlib
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import pywt
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from uavbench.config.catalog import resolve_model
from uavbench.config.sizes import Size
from uavbench.engine.count import count
from uavbench.engine.predict import deployed
from uavbench.engine.weights import Weights
from uavbench.models.factory import build_model
from uavbench.models.wavelets import FilterBank
from uavbench.models.yolo.head import AnchorOutput
from uavbench.models.yolo.official import official_names
from uavbench.models.yolo.waveuav import FFMConcat

DFL_CONSTANTS = 16
SEEDED_PROBE = Path(__file__).with_name("seeded-yolov13n.json")

# The reference's name -> the model, its args, and the unfused and fused parameters at 10 classes.
ROWS = {
    "yolov13s": ("yolov13s", {}, 9_028_421, 9_004_773),
    "exp2_whfd": ("yolov13s", {"whfd": True}, 11_701_061, 11_675_749),
    "exp3_amsb": ("yolov13s", {"amsb": True}, 8_980_741, 8_954_789),
    "exp4_ffm": ("yolov13s", {"ffm": True}, 9_030_853, 9_007_205),
    "exp5_csfm": ("yolov13s", {"csfm": True}, 9_122_117, 9_098_085),
    "exp6_whfd_amsb": ("yolov13s", {"whfd": True, "amsb": True}, 11_653_381, 11_625_765),
    "exp7_whfd_amsb_ffm": ("waveuav-yolo", {"csfm": False}, 11_655_813, 11_628_197),
    "waveuav": ("waveuav-yolo", {}, 11_749_509, 11_721_509),
    "t6_db4": ("waveuav-yolo", {"wavelet": "db4"}, 11_749_509, 11_721_509),
    "t6_sym2": ("waveuav-yolo", {"wavelet": "sym2"}, 11_749_509, 11_721_509),
    "t7_aniso_only": ("waveuav-yolo", {"amsb_square": False}, 11_348_613, 11_321_381),
    "t7_iso_only": ("waveuav-yolo", {"amsb_asymmetric": False}, 11_496_069, 11_469_605),
    "waveuav_gate_dw_only": ("waveuav-yolo", {"whfd_pointwise": False}, 11_405_445, 11_377_445),
    "yolov13n": ("yolov13n", {}, 2_461_845, 2_449_829),
    "waveuav_n": ("waveuav-yolo-n", {}, 3_127_605, 3_113_413),
}


def torch_gflops(model, size, fold=True):
    """On the meta device, where the counter sees the same operators but nothing is computed."""
    model = (deployed(model) if fold else copy.deepcopy(model).eval().requires_grad_(False)).to("meta")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.zeros(1, 3, size, size, device="meta"))
    return counter.get_total_flops() / 1e9


@pytest.mark.parametrize("row", ROWS)
def test_parameter_counts(row):
    name, args, unfused, fused = ROWS[row]
    model = build_model(resolve_model(name, args), 10)
    assert sum(p.numel() for p in model.parameters()) == unfused
    model.deploy()
    assert sum(p.numel() for p in model.parameters()) == fused


@pytest.mark.parametrize("row", ROWS)
def test_counts_equal_the_reference(row, shared):
    reference = json.loads((shared / "reference/yolo-counts.json").read_text())[f"{row}@nc10"]
    counts = count(build_model(resolve_model(*ROWS[row][:2]), 10), Size.square(640))
    assert counts.params == reference["params"]["unfused"] - DFL_CONSTANTS
    assert counts.params_fused == reference["params"]["fused"] - DFL_CONSTANTS
    assert counts.gflops == pytest.approx(reference["gflops"]["torch_flop_counter"]["fused"], rel=0.01)
    assert not counts.uncounted_operators


@pytest.mark.parametrize(("name", "args"), [("yolov13n", {}), ("waveuav-yolo", {"wavelet": "db4"})])
def test_gflops_agree_with_torch(name, args):
    model = build_model(resolve_model(name, args), 10)
    counts = count(model, Size.square(640))
    assert counts.gflops == pytest.approx(torch_gflops(model, 640), rel=0.01)
    assert sum(counts.gflops_by_operator.values()) == pytest.approx(counts.gflops)
    parts = [counts.gflops_by_module[part] for part in ("backbone", "neck", "head")]
    assert sum(parts) == pytest.approx(counts.gflops)
    assert counts.gflops_conv_linear < counts.gflops - counts.gflops_by_operator["attention"] < counts.gflops


@pytest.mark.parametrize("fold", [False, True])
def test_official_weights_reproduce_the_official_output(shared, fold):
    spec = resolve_model("yolov13n", {})
    model = build_model(spec, 10).eval()
    Weights.read(shared / "reference/yolov13n-nwpu.safetensors").load_exactly(model, spec)
    probe = load_file(shared / "reference/yolov13n-probe.safetensors")
    with torch.no_grad():
        output = AnchorOutput.of((deployed(model) if fold else model)(probe["image"] / 255))
    near, far = output.boxes().chunk(2, dim=-1)
    boxes, scores = probe["output"].transpose(1, 2).split([4, 10], dim=-1)
    for ours, theirs in [
        (torch.cat([(near + far) / 2, far - near], -1), boxes),
        (output.class_logits.sigmoid(), scores),
    ]:
        assert (ours - theirs).abs().max() < 1e-4 * (theirs.max() - theirs.min())


def layout_digest(tensors):
    """Of the names and shapes alone."""
    lines = sorted(f"{name} {list(t.shape)}" for name, t in tensors.items() if "num_batches" not in name)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def seeded_tensor(name, shape):
    """Its values follow from its official name, so one that is loaded into another layer shows."""
    values = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 1
    if len(shape) > 1:
        values *= 1.7 / np.prod(shape[1:]) ** 0.5
    elif name.endswith(("running_var", "weight", "gate")):
        values = 1 + values / 2
    else:
        values = values / 4
    return torch.as_tensor(values)


def seeded_official_tensors():
    model = build_model(resolve_model("yolov13n", {}), 10)
    names = official_names(model)
    shapes = {names[name]: tuple(t.shape) for name, t in model.state_dict().items()}
    tensors = {
        name: seeded_tensor(name, shape) for name, shape in shapes.items() if "num_batches" not in name
    }
    return tensors | {"model.32.dfl.conv.weight": torch.arange(16.0).view(1, 16, 1, 1)}


def probed(model):
    """A sample of each level's box logits and class logits."""
    image = torch.from_numpy(np.random.default_rng(0).random((1, 3, 64, 128), np.float32))
    with torch.no_grad():
        maps = [part.flatten() for level in model(image) for part in level]
    return torch.cat([part[:: len(part) // 7][:7] for part in maps]).tolist()


def test_the_stored_layout_is_that_of_the_official_file(shared):
    official = load_file(shared / "reference/yolov13n-nwpu.safetensors")
    assert layout_digest(official) == json.loads(SEEDED_PROBE.read_text())["official_layout"]


def test_seeded_weights_under_the_official_names_give_the_stored_output(tmp_path):
    """The stand-in for the official weights. Its output was stored while they, too, were reproduced."""
    stored, tensors = json.loads(SEEDED_PROBE.read_text()), seeded_official_tensors()
    assert layout_digest(tensors) == stored["official_layout"]
    save_file(tensors, tmp_path / "seeded.safetensors")
    spec = resolve_model("yolov13n", {})
    model = build_model(spec, 10).eval()
    Weights.read(tmp_path / "seeded.safetensors").load_exactly(model, spec)
    for form in (model, deployed(model)):
        assert probed(form) == pytest.approx(stored["output"], abs=1e-3)


def test_official_weights_reproduce_the_official_scores(shared, project, cli):
    cli("data", "prepare", "nwpu-vhr10", "--from", shared / "data/nwpu-vhr10.zip")
    weights = json.dumps(str(shared / "reference/yolov13n-nwpu.pt"))
    (project / "official.yaml").write_text(
        f"variants: {{done: {{model: yolov13n, weights: {weights}}}}}\n"
        "tables: {main: {datasets: [nwpu-vhr10]}}\n"
    )
    cli("run", "official.yaml")
    (path,) = project.glob("results/runs/nwpu-vhr10/*/evaluation-*.json")
    ours = json.loads(path.read_text())["scores"]["coco"]
    theirs = json.loads((shared / "reference/scores.json").read_text())["nwpu_test"]["coco"]
    assert (ours["ap"], ours["ap50"]) == pytest.approx((theirs["ap"], theirs["ap50"]), abs=0.003)


@pytest.mark.parametrize("wavelet", ["haar", "sym2", "db4"])
def test_high_bands_equal_pywavelets_away_from_the_border(wavelet):
    image = torch.rand(1, 2, 24, 32, generator=torch.Generator().manual_seed(0))
    ours = FilterBank(wavelet, 2).high_bands(image).view(3, 2, 12, 16)
    theirs = np.stack(pywt.dwt2(image[0].numpy(), wavelet, mode="periodization")[1])
    np.testing.assert_allclose(ours[..., 2:-2, 2:-2], theirs[..., 2:-2, 2:-2], atol=1e-5)


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        ("mean", [0, 0.75, 2.25]),
        ("sum", [0, 0.25, 0.75]),
        ("softmax", F.softmax(torch.tensor([-1.0, 1, 3]), 0).tolist()),
    ],
)
def test_ffm_normalisations(norm, expected):
    block = FFMConcat(3, norm)
    block.weight.data = torch.tensor([-1.0, 1, 3])
    assert block(torch.ones(1, 1, 1, 1), torch.ones(1, 2, 1, 1)).flatten().tolist() == pytest.approx(
        expected, abs=1e-4
    )
