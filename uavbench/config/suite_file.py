"""A suite as its file has it, with `from` and `matrix` written out."""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from uavbench.config.matrix import MAX_MATRIX_ROWS, MatrixRow, matrix_faults, matrix_rows
from uavbench.config.schema import Evaluation, Recipe, Seed, Settings
from uavbench.config.sizes import InputSize
from uavbench.config.tables import Items, TableSpec
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.util.files import dataset_as_suite, locate
from uavbench.util.yamlfile import MAX_BYTES, YamlFile


class VariantSpec(Settings):
    """A variant as the suite's file has it."""

    model: str | None = None
    label: str | None = None
    args: dict[str, Any] = {}
    recipe: str | None = None
    weights: str | None = None
    image_size: InputSize | None = None
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    evaluation: dict[str, Any] = {}  # changes to the suite's
    predictions: str | None = None  # in place of all the above but the label
    first_class_id: int | None = Field(default=None, ge=0, le=1)
    source: str | None = Field(default=None, alias="from")  # the variant whose runs this one scores again

    @model_validator(mode="after")
    def _is_a_model_or_predictions(self) -> Self:
        if self.source is not None:
            if idle := self.changed().keys() - {"source", "label", "evaluation"}:
                raise ValueError(
                    f"{min(idle)} has no effect beside from, which uses the other variant's runs"
                )
            if not self.evaluation:
                raise ValueError("from needs an evaluation of its own, such as {slice_size: 640}")
            return self
        if not self.model and not self.predictions:
            raise ValueError("needs a model, or a file of predictions")
        own = {"predictions", "first_class_id"}
        idle = self.changed().keys() - own - {"label"} if self.predictions else self.changed().keys() & own
        if idle:
            raise ValueError(
                f"{min(idle)} has no effect {'beside' if self.predictions else 'without'} predictions"
            )
        return self


class SuiteFile(Settings):
    """A suite as its file has it."""

    seeds: Items[Seed] = [0]
    evaluation: Evaluation = Evaluation()
    recipes: dict[str, Recipe] = {}
    variants: dict[str, VariantSpec] = Field(min_length=1)
    tables: dict[str, TableSpec] = Field(min_length=1)


def read_suite_file(name: str) -> tuple[YamlFile, SuiteFile, dict[str, MatrixRow]]:
    """Return the file, its content with `from` and `matrix` written out, and the rows of its matrices."""
    file = _suite_file(name)
    written, rows = _with_matrices_expanded(_with_sources_filled_in(file.parse(SuiteFile), file), file)
    return file, written, rows


def _suite_file(name: str) -> YamlFile:
    """Refuse a COCO file, a card or a data.yaml, which a suite's checks would answer with unknown keys."""
    path = locate("suite", name)
    if path.suffix.lower() == ".json" and path.stat().st_size > MAX_BYTES:
        raise InputError(dataset_as_suite(name))
    file = YamlFile(path)
    keys = set(file.content) if isinstance(file.content, dict) else set()
    if keys & {"format", "names", "nc", "folds", "categories"} and not keys & {"variants", "tables"}:
        raise InputError(dataset_as_suite(name))
    return file


def _with_sources_filled_in(written: SuiteFile, file: YamlFile) -> SuiteFile:
    """Give each variant with `from` the settings of the other variant, so that both have the same runs."""
    variants, faults = dict(written.variants), []
    for name, variant in written.variants.items():
        if variant.source is None:
            continue
        place, source = ("variants", name, "from"), written.variants.get(variant.source)
        if source is None:
            faults.append(file.fault(place, unknown("variant", variant.source, written.variants)))
        elif not source.model:
            faults.append(
                file.fault(place, f"should name a variant with a model; '{variant.source}' has none")
            )
        else:
            evaluation = changed_evaluation(source.evaluation, variant.evaluation)
            own = {"label": variant.label, "source": variant.source, "evaluation": evaluation}
            variants[name] = source.model_copy(update=own)
    raise_faults(faults)
    return written.model_copy(update={"variants": variants})


def changed_evaluation(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply the changes. One that ends slicing also drops the overlap."""
    if "slice_size" in changes and changes["slice_size"] is None:
        base = {key: value for key, value in base.items() if key != "slice_overlap"}
    return base | changes


def _with_matrices_expanded(written: SuiteFile, file: YamlFile) -> tuple[SuiteFile, dict[str, MatrixRow]]:
    """Put a variant for each row of a matrix in the place of the variant that has it."""
    matrices = {name: variant.matrix for name, variant in written.variants.items() if variant.matrix}
    raise_faults(
        [
            file.fault(("variants", name, "matrix", *place), message)
            for name, matrix in matrices.items()
            for place, message in matrix_faults(matrix, written.variants[name].args)
        ]
    )
    if sum(math.prod(map(len, matrix.values())) for matrix in matrices.values()) > MAX_MATRIX_ROWS:
        raise InputError(f"{file.path}: the matrices have more than the limit of {MAX_MATRIX_ROWS:,} rows")
    variants: dict[str, VariantSpec] = {}
    rows: dict[str, MatrixRow] = {}
    names: dict[str, list[str]] = {}
    for name, variant in written.variants.items():
        if not variant.matrix:
            variants[name] = variant
            continue
        for row in matrix_rows(name, variant.label or name, variant.matrix):
            if row.name in rows or row.name in written.variants:
                raise InputError(file.fault(("variants", name), f"two rows would have the name {row.name}"))
            source = variant.source and replace(row, variant=variant.source).name
            variants[row.name] = variant.model_copy(
                update={"args": variant.args | row.args, "source": source}
            )
            rows[row.name] = row
            names.setdefault(name, []).append(row.name)
            file.share_line(("variants", row.name), ("variants", name))
    tables = {key: table.with_matrix_rows(names) for key, table in written.tables.items()}
    return written.model_copy(update={"variants": variants, "tables": tables}), rows
