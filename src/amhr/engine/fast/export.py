"""Trace a trunk with `torch.export`, with each place that a fault can hit marked in the graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from amhr.engine.exposure import Exposure
from amhr.errors import first_line
from amhr.faults.fault import Place
from amhr.protect.guard import guards_as_single_ops


class CaptureError(Exception):
    """Says why the fast engine cannot run a model."""


@dataclass(frozen=True)
class Export:
    """A graph of pure ops. `state` holds the value of each input but the image, and `weights` each place's inputs."""

    graph: Graph
    image: Node
    state: dict[Node, Any]
    outputs: list[Node]
    sites: dict[Place, Node]
    weights: dict[Place, list[Node]]


def export(trunk: nn.Module, example: Tensor, exposure: Exposure, any_size: bool = False) -> Export:
    """Trace for the example's shape, or with `any_size` for as many heights and widths as the trunk allows."""
    with exposure.holding():
        program, places = _trace(trunk, example, exposure, any_size)
        signature, graph = program.graph_signature, program.graph
        if any(spec.kind != OutputKind.USER_OUTPUT for spec in signature.output_specs):
            raise CaptureError("it changes its own state during an inference")
        stored = {**program.state_dict, **program.constants}
        inputs = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
        (image,) = (node for spec, node in inputs if spec.kind == InputKind.USER_INPUT)
        state = {node: stored[spec.target].detach() for spec, node in inputs if node is not image and node.users}
        readers: dict[int, list[Node]] = {}
        for node, tensor in state.items():
            readers.setdefault(tensor.data_ptr(), []).append(node)
        weights = {place: readers[at] for place, each in exposure.weights.items() if (at := each.data_ptr()) in readers}
    results = tree_leaves(graph.output_node().args)
    first = len(results) - len(places)
    return Export(graph, image, state, results[:first], dict(zip(places, results[first:], strict=True)), weights)


def _trace(trunk: nn.Module, example: Tensor, exposure: Exposure, any_size: bool) -> tuple[Any, list[Place]]:
    places: list[Place] = []

    class Marked(nn.Module):
        """Returns each place's tensor after the trunk's own outputs, which is how their nodes are found."""

        def __init__(self) -> None:
            super().__init__()
            self.trunk = trunk

        def forward(self, image: Tensor) -> tuple[Tensor, ...]:
            values: dict[Place, Tensor] = {}

            def keep(place: Place, value: Tensor) -> Tensor:
                # An input needs a node of its own, so that ops that read it earlier do not feel its faults.
                values[place] = value * 1 if place.site == "activation" else value
                return values[place].clone()  # an in-place op would otherwise change what was kept

            with exposure.inference(watch=keep):
                results = self.trunk(image.clone())
            places[:] = values
            return *results, *values.values()

    sizes = ({2: Dim.AUTO, 3: Dim.AUTO},) if any_size else None
    try:
        with quiet(), guards_as_single_ops(trunk):
            program = torch.export.export(Marked(), (example,), dynamic_shapes=sizes, strict=False)
            # With an empty table this only rewrites in-place ops, which would corrupt the fault-free values.
            return program.run_decompositions({}), places
    except Exception as error:  # tracing runs the user's code, which can fail in any way
        raise CaptureError(f"torch.export could not trace it ({first_line(error):.200})") from error


@contextmanager
def quiet() -> Iterator[None]:
    """torch.export warns about its own internals, and prints the whole graph when it fails."""
    with ExitStack() as restore, warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        yield
