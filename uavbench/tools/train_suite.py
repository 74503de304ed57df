"""The one-variant suite that `train` writes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
from pydantic import BaseModel, ValidationError

from uavbench.config.catalog import FAMILIES, USER_FACTORY, adapter_args, all_args, resolve_model
from uavbench.config.pretrained import PICKLE_SUFFIXES
from uavbench.config.schema import ModelSpec
from uavbench.data.cards import Card
from uavbench.errors import InputError
from uavbench.util.files import bundled, relative_to_folder
from uavbench.util.yamlfile import checking_option, parse_assignments, typed, yaml_text

DEFAULT_MODEL = "kestrel-n"
DEFAULT_BACKBONE = "timm:mobilenetv4_conv_small.e2400_r224_in1k"
WRITTEN_BY = "# Written by: uavbench train "


class _Header(BaseModel):
    """The part of a weights file's header that names the model."""

    model: ModelSpec


@dataclass(frozen=True)
class TrainRequest:
    """The options of `train` that decide the suite."""

    dataset: str
    out: Path
    model: str | None = None
    args: Sequence[str] = ()
    weights: str | None = None
    minutes: float | None = None
    overrides: Sequence[str] = ()

    def first_line(self, card: Card) -> str:
        """Give the suite's first line, which identifies the request from any working folder."""
        words = [self._dataset(card)]
        if self.model:
            words += ["--model", self._moved(self.model)]
        if self.weights:
            words += ["--weights", self._moved(self.weights)]
        if self.minutes:
            words += ["--minutes", f"{self.minutes:g}"]
        for option, values in (("--arg", self.args), ("--set", self.overrides)):
            for value in sorted(values):
                words += [option, value]
        return WRITTEN_BY + " ".join(shlex.join(words).splitlines())

    def suite_text(self, card: Card, overrides: Sequence[str]) -> str:
        """Give the suite, with these assignments in its recipe and its evaluation."""
        model, args = self._model()
        recipe = typed(parse_assignments("--set", overrides))
        evaluation = recipe.pop("evaluation", None)
        variant: dict[str, Any] = {"model": self._moved(model), "recipe": "training"}
        if args:
            variant["args"] = {key: self._moved(v) if isinstance(v, str) else v for key, v in args.items()}
        if self.weights:
            variant["weights"] = self._moved(self.weights)
        dataset, columns = self._dataset(card), ["ap50", "ap", "precision", "recall", "params_m", "gflops"]
        suite = {"evaluation": evaluation} if evaluation else {}
        suite |= {
            "recipes": {"training": recipe},
            "variants": {model if re.fullmatch(r"[\w-]+", model) else "model": variant},
            "tables": {
                "classes": {"kind": "per-class", "title": "AP50 of each class", "datasets": [dataset]},
                "scores": {"datasets": [dataset], "columns": columns},
            },
        }
        return yaml_text(suite)

    def _dataset(self, card: Card) -> str:
        return card.name if card.path in bundled("dataset").values() else self._moved(self.dataset)

    def _model(self) -> tuple[str, dict[str, Any]]:
        """The model that was named, or else that of the weights, or else the default."""
        given = parse_assignments("--arg", self.args)
        own = _model_of_weights(Path(self.weights).expanduser()) if self.weights else None
        if own and not self.model:
            with checking_option(f"{self.weights}: its model's"):
                model, args = _name_and_args(own, str(self.weights))
        else:
            model, args = self.model or _model_without_header(self.weights), {}
            if model in FAMILIES["kestrel"].models:
                args = _shape_of(own) if own and own.family == "kestrel" else {"backbone": DEFAULT_BACKBONE}
                args.pop("scale", None)
        with checking_option("--arg"):
            resolve_model(model, args | given)
        return model, args | typed(given)

    def _moved(self, name: str) -> str:
        """Rewrite the path in a name, if it has one, so that it leads there from the suite's folder."""
        before, path, after = "", name, ""
        if USER_FACTORY.fullmatch(name) and name.partition(":")[0] not in FAMILIES:
            path, colon, function = name.rpartition(":")
            after = colon + function
        elif name.partition(":")[0] in FAMILIES:
            family, colon, path = name.partition(":")
            before = family + colon
        file = Path(path).expanduser()
        # A bare word is a name, even if a folder here has it too.
        if not (file.is_file() or (file.is_dir() and "/" in path)):
            return name
        moved = relative_to_folder(file, self.out)
        return before + (moved if moved.startswith("../") else f"./{moved}") + after


def _model_of_weights(path: Path) -> ModelSpec | None:
    """The model that one of our own files names. Any other file is judged when it is loaded."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return _Header.model_validate_json((file.metadata() or {}).get("uavbench", "")).model
    except (OSError, safetensors.SafetensorError, ValidationError):
        return None


def _model_without_header(weights: str | None) -> str:
    """The model to train where none is named, and no file of ours names one."""
    if weights and weights.startswith("coco:"):
        name = weights.removeprefix("coco:").removesuffix(".pt")
        return name if name.startswith("yolov13") else f"ultralytics:{name}"
    if weights and (weights == "coco" or weights.lower().endswith(PICKLE_SUFFIXES)):
        raise InputError(f"--weights {weights}: name their model too, as in --model yolov13n")
    return DEFAULT_MODEL


def _shape_of(spec: ModelSpec) -> dict[str, Any]:
    """The arguments that the weights depend on. The others, such as a box loss, could name code to run."""
    training_only = FAMILIES[spec.family].args.TRAINING_ONLY
    return {key: value for key, value in spec.args.items() if key not in training_only}


def _name_and_args(spec: ModelSpec, weights: str) -> tuple[str, dict[str, Any]]:
    """Name a built-in model as a suite does. A weights file must never choose code to run."""
    if spec.family in FAMILIES and not adapter_args(spec):
        values = all_args(spec)
        for name, preset in FAMILIES[spec.family].models.items():
            if all(values[key] == value for key, value in preset.items()):
                return name, {key: value for key, value in _shape_of(spec).items() if key not in preset}
    raise InputError(f"{weights}: is for a model that has no built-in name. Name the model with --model")
