"""Capture a trunk as a graph of pure ops on tensors of fixed shape."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from amhr.detectors.detector import evaluating
from amhr.engine.fast.ops import call, shape_of
from amhr.engine.fast.windows import is_map
from amhr.engine.layers import Layer, tapping
from amhr.errors import InputError, first_line
from amhr.faults.fault import Output

aten = torch.ops.aten


class CaptureError(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The fast engine cannot run this model: {cause}. Use --engine reference.")


@dataclass(frozen=True)
class Capture:
    """`nodes` are the ops that an image or a fault can affect, in order. All the others are folded into `constants`."""

    image: Node
    nodes: list[Node]
    constants: dict[Node, Any]
    outputs: list[Node]
    sites: dict[Output, Node]


def capture(trunk: nn.Module, example: Tensor, layers: Iterable[Layer]) -> Capture:
    program, tapped = _export(trunk, example, layers)
    signature, graph = program.graph_signature, program.graph
    if any(
        spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION) for spec in signature.output_specs
    ):
        raise CaptureError("it changes its own state during an inference")
    _simplify(graph)

    returned = zip(signature.output_specs, tree_leaves(graph.output_node().args), strict=True)
    results = [node for spec, node in returned if spec.kind == OutputKind.USER_OUTPUT]
    first_site = len(results) - len(tapped)
    sites = dict(zip(tapped, results[first_site:], strict=True))

    state = {**program.state_dict, **program.constants}
    inputs = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
    (image,) = (node for spec, node in inputs if spec.kind == InputKind.USER_INPUT)
    constants = {node: state[spec.target].detach() for spec, node in inputs if node is not image}
    nodes = []
    for node in graph.nodes:
        if node.op in ("placeholder", "output") or not node.users:
            continue
        _require_static(node)
        if node not in sites.values() and all(source in constants for source in node.all_input_nodes):
            constants[node] = call(node, constants)
        else:
            nodes.append(node)
    return Capture(image, nodes, constants, results[:first_site], sites)


def _export(trunk: nn.Module, example: Tensor, layers: Iterable[Layer]) -> tuple[Any, list[Output]]:
    tapped: list[Output] = []

    class Tapped(nn.Module):
        """Returns the layers' outputs after the trunk's own, which is how their nodes are found in the graph."""

        def __init__(self) -> None:
            super().__init__()
            self.trunk = trunk

        def forward(self, image: Tensor) -> tuple[Tensor, ...]:
            values: dict[Output, Tensor] = {}

            def keep(output: Output, value: Tensor) -> Tensor:
                values[output] = value
                return value.clone()  # an in-place activation would otherwise change what was kept

            with tapping(layers, keep):
                results = self.trunk(image)
            tapped[:] = values
            return *results, *values.values()

    try:
        with evaluating(trunk), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch.export warns about its own internals
            # With an empty table this only rewrites in-place ops, which would corrupt the fault-free values.
            return torch.export.export(Tapped(), (example,), strict=False).run_decompositions({}), tapped
    except Exception as error:  # tracing runs the user's code, which can fail in any way
        raise CaptureError(f"torch.export could not trace it ({first_line(error):.200})") from error


def _simplify(graph: Graph) -> None:
    """Make the graph independent of memory layout, and of the size of a map where an op need not know it."""
    for node in list(graph.nodes):
        if node.target in (aten.clone.default, aten.alias.default, aten.detach.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten.expand.default:
            before, after = shape_of(node.args[0]), shape_of(node)
            if is_map(before) and is_map(after) and before[2:] == after[2:]:
                node.args = (node.args[0], [-1, after[1], -1, -1])


def _require_static(node: Node) -> None:
    values = tree_leaves(node.meta.get("val"))
    if node.op != "call_function" or not all(
        isinstance(value, Tensor) and all(isinstance(size, int) for size in value.shape) for value in values
    ):
        raise CaptureError(f"its shapes or control flow depend on the data, at {node.name}")
    if "as_strided" in str(node.target):
        raise CaptureError(f"it depends on how tensors lie in memory, at {node.name}")
