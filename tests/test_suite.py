import pytest
from conftest import TINY_SUITE, edit

from uavbench.config.catalog import resolve_model
from uavbench.config.schema import Evaluation, Recipe
from uavbench.config.suite import load_suite
from uavbench.errors import InputError
from uavbench.experiment.grid import Grid
from uavbench.util.files import bundled

ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))


def keys(project, name="suite.yaml", **options):
    return [run.store.key for run in Grid(load_suite(name, **options), project / "results").runs()]


@pytest.mark.parametrize("name", bundled("suite"))
def test_bundled_suites_list_each_run_once(project, name):
    found = keys(project, name)
    assert len(found) == len(set(found)) > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "epochs: 3",
            "epoch: 3",
            "suite.yaml:2: recipes.brief.epoch: unknown key 'epoch'; did you mean 'epochs'?",
        ),
        ("epochs: 3", "epochs: 3, epochs: 4", "suite.yaml:2: recipes.brief.epochs: this key is repeated"),
        ("epochs: 3", "epochs: true", "should be a valid integer"),
        ("1e-2", "nan", "should be a finite number"),
        ("image_size: 96", "image_size: 100", "should be a multiple of 32"),
        (
            "8}, recipe: brief",
            "8}, recipe: breif",
            "suite.yaml:5: variants.narrow.recipe: unknown recipe 'breif'",
        ),
        ("8}, recipe: brief", "8}", "needs a recipe to train with, or weights to score"),
        ("8}, recipe: brief", "8}, recipe: brief, image_size: 96", "image_size: has no effect"),
        ("recipes:", "recipes:\n  spare: {}", "recipes.spare: no variant uses this recipe"),
        ("baseline: narrow", "variants: [narrow]", "variants.wide: is in no table"),
        ("baseline: narrow", "variants: [narrow, wide, wide]", "listed twice"),
        ("baseline: narrow", "baseline: base", "unknown variant of this table 'base'"),
        ("args.width", "args.depth", "suite.yaml:8: tables.main.columns.0: unknown column 'args.depth'"),
        (
            "baseline: narrow",
            "reported: [{variant: wide, source: S, values: {ap75: 1}}]",
            "unknown column of this",
        ),
        ("main:", "../main:", "the name becomes a file name"),
        ("tiny.yaml", "nwpu", "suite.yaml:8: tables.main.datasets: unknown dataset 'nwpu'"),
        ('"./net.py:build", args: {width: 8}', "yolov13", "unknown model 'yolov13'; did you mean"),
        ('"./net.py:build", args: {width: 8}', "yolov13n, args: {whdf: true}", "did you mean 'whfd'?"),
        (
            '"./net.py:build", args: {width: 8}',
            "yolov13n, args: {wavelet: db4}",
            "no effect without 'whfd: true'",
        ),
        ("  narrow:", "\tnarrow:", "suite.yaml:5: not valid YAML"),
        ("  narrow: ", "  narrow:\N{NO-BREAK SPACE}", "suite.yaml:5: has a no-break space"),
        (TINY_SUITE, "", "the file is empty"),
        (TINY_SUITE, "[a, b]", "should be a mapping"),
        (TINY_SUITE, "a: " + "[" * 5000 + "]" * 5000, "nested deeper than the limit"),
        (TINY_SUITE, "a: &a [*a]", "nested deeper than the limit"),
        (TINY_SUITE, ALIAS_BOMB, "more than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named_before_anything_trains(project, cli, old, new, message):
    edit("suite.yaml", old, new)
    assert message in cli("run", "suite.yaml", status=2).err
    assert not (project / "results").exists()


@pytest.mark.parametrize(
    "encode",
    [
        lambda t: ("\ufeff" + t).encode(),
        lambda t: t.replace("\n", "\r\n").encode(),
        lambda t: t.encode("utf-16"),
    ],
)
def test_a_suite_as_windows_saves_it(project, encode):
    clean = keys(project)
    (project / "suite.yaml").write_bytes(encode(TINY_SUITE))
    assert keys(project) == clean


def test_scalars_mean_what_users_mean(project):
    (project / "suite.yaml").write_text("""
recipes:
  a: &shared {epochs: 010, optimizer: {lr: 1e-4}}
  b: {<<: *shared, epochs: 5}
variants:
  off: {label: 1.10, model: yolov13n, args: {whfd: yes}, recipe: a}
  on: {label: no, model: "net.py:build", recipe: b,
       args: {rate: 1e-4, n: 3, flag: false, text: "3", list: [1, x]}}
tables: {2024: {variants: [off, on], datasets: synthetic}}
""")
    off, on = load_suite("suite.yaml").variants.values()
    assert (off.name, off.label, off.recipe.epochs, off.model.args["whfd"]) == ("off", "1.10", 10, True)
    assert (on.label, on.recipe.epochs, on.recipe.optimizer.lr) == ("no", 5, 1e-4)
    assert on.model.args == {"rate": 1e-4, "n": 3, "flag": False, "text": "3", "list": [1, "x"]}


def test_every_name_for_a_network_gives_one_spec():
    switches = {"whfd": True, "amsb": True, "ffm": True, "csfm": True, "wavelet": "haar"}
    assert resolve_model("yolov13s", switches) == resolve_model("waveuav-yolo", {})
    assert resolve_model("yolov13s", {"whfd": False}) == resolve_model("yolov13s", {})


def test_keys_follow_settings_but_not_labels_folders_or_spelled_out_defaults(project, monkeypatch):
    before = keys(project)
    edit("suite.yaml", "Wide one", "Another label")
    edit("suite.yaml", "epochs: 3", "epochs: 3, precision: fp32")
    edit("suite.yaml", "tables:", "tables:\n  again: {datasets: [./tiny.yaml]}")
    edit("tiny.yaml", "format:", "title: Tiny\nformat:")
    monkeypatch.chdir(project.parent)
    assert keys(project, "project/suite.yaml") == before
    for options in ({"overrides": ["epochs=4"]}, {"overrides": ["optimizer.lr=1e-3"]}, {"seeds": [1]}):
        assert not set(keys(project, "project/suite.yaml", **options)) & set(before)


def test_set_changes_only_what_it_names(project):
    suite = load_suite("suite.yaml", overrides=["optimizer.weight_decay=0", "evaluation.split=val"])
    optimizer = suite.variants["wide"].recipe.optimizer
    assert (optimizer.kind, optimizer.lr, optimizer.weight_decay, suite.evaluation.split) == (
        "adamw",
        0.01,
        0,
        "val",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": ["epochs"]}, "expected KEY=VALUE"),
        ({"overrides": ["epochs=0"]}, "--set epochs: should be greater than or equal to 1"),
        ({"overrides": ["epochs=1", "epochs=2"]}, "given twice"),
        ({"overrides": ["optimizer.rate=1"]}, "--set optimizer.rate: unknown key"),
        ({"seeds": [-1]}, "--seed"),
        ({"tables": ["mian"]}, "did you mean 'main'"),
    ],
)
def test_bad_options(project, options, message):
    with pytest.raises(InputError, match=message):
        load_suite("suite.yaml", **options)


def test_defaults_are_part_of_the_record_format():
    """Keys hash only what differs from the defaults. Changing one would make users' records stale."""
    assert Evaluation().model_dump() == {
        "conf": 0.001,
        "iou": 0.6,
        "max_det": 300,
        "max_det_grows": False,
        "precision": "fp32",
        "slice_size": None,
        "slice_overlap": 0.2,
        "split": "test",
    }
    released = Recipe(
        image_size=640,
        epochs=300,
        batch_size=16,
        effective_batch_size=64,
        precision="fp32",
        schedule="linear",
        final_lr_fraction=0.01,
        warmup_epochs=3,
        warmup_min_batches=100,
        clip_norm=10,
        ema_decay=0.9999,
        validate_every=1,
        optimizer={"kind": "sgd", "lr": 0.01, "momentum": 0.937, "weight_decay": 0.0005},
        augment={
            "mosaic": 1,
            "mixup": 0,
            "close_mosaic": 10,
            "scale": 0.5,
            "translate": 0.1,
            "degrees": 0,
            "shear": 0,
            "hue": 0.015,
            "saturation": 0.7,
            "brightness": 0.4,
            "flip_horizontal": 0.5,
            "flip_vertical": 0,
            "erasing": 0,
        },
    )
    assert released == Recipe()
