"""Fit an exported graph to one image size, and fold what no image affects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from amhr.engine.fast.export import CaptureError, Export
from amhr.engine.fast.ops import call, shape_of
from amhr.engine.fast.windows import is_map
from amhr.faults.fault import Place

aten = torch.ops.aten

_NUMBERS: dict[type, Callable[[Any], Any]] = {SymInt: int, SymFloat: float, SymBool: bool}


@dataclass(frozen=True)
class Capture:
    """`nodes` are the ops that an image or a transient fault can affect, in order.

    All the others are `folded` into `constants`. Those are computed again only under a weight fault.
    """

    image: Node
    nodes: list[Node]
    folded: list[Node]
    constants: dict[Node, Any]
    outputs: list[Node]
    sites: dict[Place, Node]
    weights: dict[Place, list[Node]]


def capture(export: Export, example: Tensor) -> Capture:
    graph, twins = _with_sizes(export, example)
    graph.output([twins[node] for node in (*export.outputs, *export.sites.values())])
    _simplify(graph)
    results = tree_leaves(graph.output_node().args)
    sites = dict(zip(export.sites, results[len(export.outputs) :], strict=True))

    constants = {twins[node]: value for node, value in export.state.items()}
    nodes, folded, marked = [], [], set(sites.values())
    for node in graph.nodes:
        if node.op in ("placeholder", "output") or not node.users:
            continue
        _require_static(node)
        if node not in marked and all(source in constants for source in node.all_input_nodes):
            constants[node] = call(node, constants)
            folded.append(node)
        else:
            nodes.append(node)
    weights = {place: [twins[node] for node in each] for place, each in export.weights.items()}
    return Capture(twins[export.image], nodes, folded, constants, results[: len(export.outputs)], sites, weights)


def _with_sizes(export: Export, example: Tensor) -> tuple[Graph, dict[Node, Any]]:
    """Copy the graph with this example's sizes written in. Return it, and each old node's new node or number."""
    traced = export.image.meta["val"]
    shapes = traced.fake_mode.shape_env
    guards = shapes.produce_guards_expression([traced], ignore_static=False)
    if guards and not shapes.evaluate_guards_expression(guards, [example]):
        raise CaptureError(f"its graph does not hold for inputs of {list(example.shape)}")
    symbols = shapes.bind_symbols([traced], [example])
    solve = cache(lambda expression: expression.subs(symbols) if expression.is_Symbol else expression.xreplace(symbols))

    def number(value: Any) -> Any:
        if type(value) not in _NUMBERS:
            return value
        solved = solve(value.node.expr)
        if getattr(solved, "free_symbols", None):
            raise CaptureError("its shapes or control flow depend on the data")
        return _NUMBERS[type(value)](solved)

    def sized(value: Tensor) -> Tensor:
        shape, strides = ([number(each) for each in part] for part in (value.shape, value.stride()))
        return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")

    graph, twins = Graph(), dict[Node, Any]()
    for node in export.graph.nodes:
        value = node.meta.get("val")
        if type(value) in _NUMBERS or isinstance(value, int | float):
            twins[node] = number(value)
        elif node.target is aten._assert_scalar.default:
            if not all(twins[source] for source in node.all_input_nodes):
                raise CaptureError(f"its graph does not hold for inputs of {list(example.shape)}")
        elif node.users or node is export.image:
            twins[node] = graph.node_copy(node, twins.__getitem__)
            twins[node].meta = {"val": tree_map_only(Tensor, sized, value)}
    return graph, twins


def _simplify(graph: Graph) -> None:
    """Make the graph independent of memory layout, and of the size of a map where an op need not know it."""
    for node in list(graph.nodes):
        if (source := _passed_on(node)) is not None:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten.expand.default:
            before, after = shape_of(node.args[0]), shape_of(node)
            if is_map(before) and is_map(after) and before[2:] == after[2:]:
                node.args = (node.args[0], [-1, after[1], -1, -1])
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)


def _passed_on(node: Node) -> Any:
    """Return the node whose values this one only hands on, if there is one."""
    if node.target in (aten.clone.default, aten.alias.default, aten.detach.default):
        return node.args[0]
    if node.target is aten.copy.default and isinstance(source := node.args[1], Node):
        ours, theirs = node.meta["val"], source.meta["val"]
        return source if (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) else None
    return None


def _require_static(node: Node) -> None:
    if node.op != "call_function" or not all(isinstance(value, Tensor) for value in tree_leaves(node.meta["val"])):
        raise CaptureError(f"its shapes or control flow depend on the data, at {node.name}")
    if "as_strided" in str(node.target):
        raise CaptureError(f"it depends on how tensors lie in memory, at {node.name}")
