"""The table of back ends. It needs no torch, since columns, plans and `--help` list their names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendRow:
    """What is known of a back end before its class is imported."""

    implementation: str  # "module:Class", a subclass of `engine.backends.base.Backend`
    auto_on: str | None = None  # the kind of device on which `auto` tries it; None if it must be named
    runs_files: bool = False  # it can run an exported file, so its class is a `Runtime`


AUTO = "auto"
EAGER = "eager"  # it runs every model, and the others must agree with it
REFERENCE_RUNTIME = "onnxruntime"  # `export` checks its files under this one, on the CPU

# `auto` tries them in this order. Those that start soonest or are most often fastest come first.
BACKENDS = {
    "eager": BackendRow("uavbench.engine.backends.pytorch:Eager"),
    "cuda-graph": BackendRow("uavbench.engine.backends.pytorch:CudaGraph", auto_on="cuda"),
    "compile": BackendRow("uavbench.engine.backends.pytorch:Compile", auto_on="cuda"),
    "openvino": BackendRow("uavbench.engine.backends.openvino:OpenVino", auto_on="cpu", runs_files=True),
    "onnxruntime": BackendRow("uavbench.engine.backends.onnx:OnnxRuntime", auto_on="cpu", runs_files=True),
    "tensorrt": BackendRow("uavbench.engine.backends.tensorrt:TensorRt", runs_files=True),
}
