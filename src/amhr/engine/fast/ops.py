"""Read and run the nodes of a captured graph."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any, cast

from torch import Size
from torch.fx import Node, map_arg
from torch.fx.operator_schemas import normalize_function


def call(node: Node, values: Mapping[Node, Any]) -> Any:
    target: Any = node.target
    return target(*map_arg(node.args, values.__getitem__), **map_arg(node.kwargs, values.__getitem__))


def run(nodes: Iterable[Node], values: dict[Node, Any]) -> Any:
    """Add each node's result to `values`, and return the last."""
    result = None
    for node in nodes:
        result = values[node] = call(node, values)
    return result


def redo(nodes: Iterable[Node], faulty: Mapping[Node, Any], golden: dict[Node, Any]) -> dict[Node, Any]:
    """Return `faulty` and the new result of each node that it reaches."""
    values = ChainMap(changed := dict(faulty), golden)
    for node in nodes:
        if not changed.keys().isdisjoint(node.all_input_nodes):
            changed[node] = call(node, values)
    return changed


def arguments(node: Node) -> dict[str, Any]:
    """Return an ATen op's arguments by name, defaults included."""
    named = normalize_function(cast(Any, node.target), node.args, node.kwargs, normalize_to_only_use_kwargs=True)
    return {} if named is None else named.kwargs


def shape_of(node: Node) -> Size:
    """Return the shape of a node's tensor, or of its first tensor when it gives several."""
    value = node.meta["val"]
    return (value[0] if isinstance(value, list | tuple) else value).shape
