"""A variant's matrix, its ranking on val, and changes to a recipe's optimiser."""

import csv
from pathlib import Path

import pytest
from conftest import edit, rewrite, write

from uavbench.config.suite import load_suite
from uavbench.errors import InputError

SUITE = """\
recipes:
  r: &r {epochs: 60, optimizer: {kind: adamw, lr: 0.004, weight_decay: 0.02}}
variants:
  grid:
    label: YOLO
    model: yolov13n
    recipe: r
    matrix: {args.whfd: [false, true], recipe.optimizer.lr: [0.001, 2e-3]}
tables:
  main: {datasets: [synthetic], variants: [grid], baseline: grid}
"""
AXES = "args.whfd: [false, true], recipe.optimizer.lr: [0.001, 2e-3]"


@pytest.fixture
def suite(project):
    write("suite.yaml", SUITE)


def test_a_matrix_has_a_row_for_each_combination(suite):
    loaded = load_suite("suite.yaml")
    found = [
        (name, own.label, own.model.args.get("whfd", False), own.recipe.optimizer.lr)
        for name, own in loaded.variants.items()
    ]
    assert found == [
        ("grid+whfd=false+lr=0.001", "YOLO, lr 0.001", False, 0.001),
        ("grid+whfd=false+lr=2e-3", "YOLO, lr 2e-3", False, 0.002),
        ("grid+whfd=true+lr=0.001", "YOLO + whfd, lr 0.001", True, 0.001),
        ("grid+whfd=true+lr=2e-3", "YOLO + whfd, lr 2e-3", True, 0.002),
    ]
    table = loaded.tables["main"]
    assert (table.variants, table.baseline) == (list(loaded.variants), "grid+whfd=false+lr=0.001")
    assert table.columns[:3] == ["args.whfd", "recipe.optimizer.lr", "val_ap"]


def test_a_label_leaves_out_a_default_choice(suite):
    edit("suite.yaml", f"matrix: {{{AXES}}}", "args: {whfd: true}\n    matrix: {args.wavelet: [haar, db4]}")
    assert [own.label for own in load_suite("suite.yaml").variants.values()] == ["YOLO", "YOLO + db4"]


def test_keys_that_change_together_are_listed_as_mappings(suite):
    edit("suite.yaml", AXES, "recipe.optimizer: [{lr: 0.002}, {kind: sgd, lr: 0.01}]")
    optimizers = [own.recipe.optimizer for own in load_suite("suite.yaml").variants.values()]
    assert [(own.kind, own.lr) for own in optimizers] == [("adamw", 0.002), ("sgd", 0.01)]


def test_a_table_may_pick_one_row_and_the_command_all_of_them(suite, cli):
    edit("suite.yaml", "  main:", "  one: {datasets: synthetic, variants: [grid+whfd=true+lr=2e-3]}\n  main:")
    (run,) = cli("status", "suite.yaml", "--table", "one", "--json").json
    assert run["variant"] == "grid+whfd=true+lr=2e-3"
    assert len(load_suite("suite.yaml").rows_named(["grid"])) == 4
    assert load_suite("suite.yaml", tables=["one"]).rows_named(["grid"]) == [run["variant"]]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("whfd: [true]", r"suite.yaml:8: variants.grid.matrix.whfd: should be args.NAME or recipe.KEY"),
        ("args.whfd: true", "should be a list"),
        ("args.whfd: []", "at least 1 item"),
        ("args.whfd: [true, true]", "listed twice"),
        ("args.whdf: [false, true]", r"^suite.yaml:4: [^\n]*did you mean 'whfd'\?$"),
        ("recipe.epoch: [5, 9]", r"^suite.yaml:8: [^\n]*did you mean 'recipe.epochs'\?$"),
        ("recipe.optimizer.lr: [0.1, -1]", "lr=-1.recipe.optimizer.lr: should be greater than 0"),
        ("recipe.optimizer.lr: [0.001, 1e-3]", r"is the same experiment as grid\+lr=0.001"),
        ("recipe.optimizer: [{lr: 1}], recipe.optimizer.lr: [2]", "lies inside another key"),
        (", ".join(f"args.a{n}: [1, 2]" for n in range(60)), "more than the limit of 1,000 rows"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_in_a_matrix_are_named_once(suite, axes, message):
    edit("suite.yaml", AXES, axes)
    with pytest.raises(InputError, match=message):
        load_suite("suite.yaml")


def test_set_cannot_flatten_a_sweep(suite):
    with pytest.raises(InputError, match="the matrix of 'grid' lists the values"):
        load_suite("suite.yaml", overrides=["optimizer.lr=0.1"])


def optimizers(recipe, model="yolov13n", **options):
    write(
        "suite.yaml",
        "recipes:\n  a: &a {optimizer: {kind: adamw, weight_decay: 0.02}}\n  c: &c {optimizer: {lr: 0.002}}\n"
        f"  b: {recipe}\ntables: {{main: {{datasets: synthetic}}}}\nvariants:\n"
        + "".join(f"  {name}: {{model: {model}, recipe: {name}}}\n" for name in "abc"),
    )
    return {key: own.recipe.optimizer for key, own in load_suite("suite.yaml", **options).variants.items()}


@pytest.mark.parametrize("recipe", ["{<<: *a, optimizer: {lr: 0.002}}", "{<<: [*c, *a]}"])
def test_a_yaml_merge_cannot_turn_adamw_into_sgd_unnoticed(project, recipe):
    with pytest.raises(InputError, match=r":4: recipes.b.optimizer: .* would use sgd and not adamw"):
        optimizers(recipe)
    assert optimizers(recipe, "rtdetr-r18")["b"].kind == "adamw"  # the family's own default
    assert optimizers("{<<: *a, optimizer: {kind: sgd, lr: 0.002}}")["b"].kind == "sgd"


def test_other_changes_of_the_rate_keep_the_optimizer(suite):
    swept = [own.recipe.optimizer for own in load_suite("suite.yaml").variants.values()]
    assert {(own.kind, own.weight_decay) for own in swept} == {("adamw", 0.02)}
    changed = optimizers("{<<: *a}", overrides=["optimizer.lr=0.002"])["b"]
    assert (changed.kind, changed.lr, changed.weight_decay) == ("adamw", 0.002, 0.02)
    for model in ("kestrel-n", "rtdetr-r18"):
        over_defaults = optimizers("{}", model)["c"]
        assert (over_defaults.kind, over_defaults.lr) == ("adamw", 0.002)


def test_rows_are_ranked_on_val_whatever_the_test_split_says(trained, cli):
    text = Path("suite.yaml").read_text()
    write(
        "suite.yaml",
        text[: text.index("variants:")]
        + 'variants:\n  net: {model: "./net.py:build", recipe: brief, matrix: {args.width: [8, 16]}}\n'
        "tables:\n  main: {datasets: [tiny.yaml], columns: [val_ap, ap50, ap]}\n",
    )

    def set_val(content, width, _seed):
        content["history"][content["best_epoch"] - 1]["val_ap"] = 0.3 if width == 8 else 0.2

    def set_test(content, width, _seed):
        content["scores"]["coco"] |= {"ap50": width / 20, "ap": 1 / width}

    rewrite(trained, "record.json", set_val)
    rewrite(trained, "evaluation-*", set_test)
    shown = cli("report", "suite.yaml", "--format", "csv", "--out", "out").out
    rows = [line.replace(" ", "") for line in shown.splitlines() if line.startswith("| net")]
    assert rows == ["|net|8|**30.0**|40.0|**12.5**|", "|net|16|20.0|80.0|6.2|"]
    assert "Ranked on val, the best of 2 combinations is net, width 8, with a val AP of 30.0." in shown
    data = csv.DictReader(Path("out/main.csv").read_text().splitlines())
    assert [(row["label"], row["val_rank"]) for row in data] == [
        ("net, width 8", "1"),
        ("net, width 16", "2"),
    ]


def test_a_swept_recipe_key_gets_a_column_and_no_dagger(suite, cli):
    shown = cli("report", "suite.yaml")
    assert shown.row("YOLO")[:3] == ["YOLO", "\N{BALLOT X}", "0.001"]
    assert "\N{DAGGER}" not in shown.out
