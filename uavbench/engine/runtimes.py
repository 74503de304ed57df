"""Importing the libraries of ONNX, and making a graph from a module."""

import contextlib
import copy
import importlib
import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from uavbench.config.catalog import missing_library
from uavbench.errors import InputError

OPSET = 18
BATCH_AXIS = "batch"  # its name in a graph that takes any number of images


def library(name: str) -> ModuleType:
    """Import a library of the `export` extra. Two of them report to their makers unless told not to."""
    if message := missing_library(name.partition(".")[0]):
        raise InputError(message)
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
    module = importlib.import_module(name)
    if name == "onnxruntime":
        module.disable_telemetry_events()  # on Windows, the variable does not cover all
    return module


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence a library. Exporters log every step, even to stdout, which must stay clear for --json."""
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def to_onnx(
    module: nn.Module, example: Tensor, output_names: Sequence[str] | None = None, *, any_batch: bool = False
) -> Any:
    """Return the module's float32 graph, for inputs of the example's shape or with any number of images."""
    library("onnxscript")
    with quietly(), torch.no_grad():
        program = torch.onnx.export(
            copy.deepcopy(module).float().eval(),  # tracing must leave nothing behind in the model
            (example.float().contiguous(),),
            input_names=["images"],
            output_names=output_names,
            opset_version=OPSET,
            dynamo=True,
            dynamic_shapes=({0: BATCH_AXIS},) if any_batch else None,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    # The exporter notes source lines and their paths, which are no business of whoever gets the file.
    body = graph.graph
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")
    return graph
