"""Load an ONNX file in each runtime, fully optimised, on the CPU and with the runtime's telemetry off."""

import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from amhr.errors import InputError


class Op(NamedTuple):
    """A node of an optimised graph, made from the file's nodes in `names`. A constant holds `values` numbers."""

    names: Sequence[str]
    inputs: Sequence[str]
    applies_weights: bool = False
    values: int = 0


class Runtime(ABC):
    name: str
    version: str

    @abstractmethod
    def optimised(self, file: bytes) -> dict[str, Op]:
        """Return the graph that really runs. An op's inputs are keys of it."""

    @abstractmethod
    def run(self, file: bytes, image: np.ndarray) -> list[np.ndarray]: ...


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library starts
        self._library = import_module(self.name)
        self._library.disable_telemetry_events()
        self.version = self._library.__version__

    def session(self, file: bytes, saved: Path | None = None) -> Any:
        options = self._library.SessionOptions()
        options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        # Its threads would otherwise keep the cores busy after a run, and slow down whatever comes next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.optimized_model_filepath = str(saved or "")
        return self._library.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def optimised(self, file: bytes) -> dict[str, Op]:
        with TemporaryDirectory(prefix="amhr-") as folder:
            self.session(file, saved := Path(folder, "optimised.onnx"))
            graph = onnx.load(saved).graph
        ops = {each.name: Op((), (), values=math.prod(each.dims)) for each in graph.initializer}
        for node in graph.node:
            op = Op([node.name], list(node.input), node.op_type.endswith(("Conv", "Gemm", "MatMul")))
            ops |= dict.fromkeys(node.output, op)
        return ops

    def run(self, file: bytes, image: np.ndarray) -> list[np.ndarray]:
        session = self.session(file)
        return session.run(None, {session.get_inputs()[0].name: image})


class OpenVino(Runtime):
    name = "openvino"

    def __init__(self) -> None:
        # Its import sends an event, unless the package that sends it cannot be imported.
        hidden: Any = None
        sys.modules.setdefault("openvino_telemetry", hidden)
        library = import_module(self.name)
        self._core, self.version = library.Core(), library.__version__.partition("-")[0]

    def _compiled(self, file: bytes) -> Any:
        # By default it computes in bfloat16 where the processor can, which is not the file's function.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        return self._core.compile_model(self._core.read_model(file), "CPU", settings)

    def optimised(self, file: bytes) -> dict[str, Op]:
        return dict(self._ops(self._compiled(file).get_runtime_model()))

    def _ops(self, graph: Any) -> Iterator[tuple[str, Op]]:
        for node in graph.get_ops():
            kind, names = (node.get_rt_info()[key].astype(str) for key in ("layerType", "originalLayersNames"))
            inputs = [each.get_source_output().get_node().get_name() for each in node.inputs()]
            values = math.prod(node.get_output_shape(0)) if kind == "Const" else 0
            yield (
                node.get_name(),
                Op(names.split(","), inputs, kind in ("Convolution", "FullyConnected", "MatMul"), values),
            )

    def run(self, file: bytes, image: np.ndarray) -> list[np.ndarray]:
        compiled = self._compiled(file)
        results = compiled(image)
        return [results[each] for each in compiled.outputs]


def open_runtimes(names: Sequence[str]) -> list[Runtime]:
    """ONNX Runtime always takes part. With no name given, so does every other that is installed."""
    installed = find_spec(OpenVino.name) is not None
    if OpenVino.name in names and not installed:
        raise InputError("OpenVINO is not installed. Run pip install '.[openvino]' in your clone of amhr.")
    return [OnnxRuntime(), *([OpenVino()] if OpenVino.name in names or (installed and not names) else [])]
