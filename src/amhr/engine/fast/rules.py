"""Which window rule each kind of op has. An op that is not known here runs densely: slower, never wrong."""

import operator
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch.fx import Node

from amhr.engine.fast.copying import Copy
from amhr.engine.fast.ops import arguments, shape_of
from amhr.engine.fast.sliding import AveragePool, Convolution, MaxPool
from amhr.engine.fast.windows import Golden, Windows, is_map
from amhr.protect.guard import GUARD_OP

aten = torch.ops.aten

SlidingRule = Callable[[Windows, Golden, Golden], Windows]

_SLIDING: dict[Any, Callable[[Node, Mapping[Node, Any]], SlidingRule]] = {
    aten.conv2d: Convolution,
    aten.max_pool2d: MaxPool,
    aten.avg_pool2d: AveragePool,
}
_COPYING = {
    aten._upsample_nearest_exact2d,
    aten.constant_pad_nd,
    aten.pad,
    aten.reflection_pad2d,
    aten.replication_pad2d,
    aten.upsample_nearest2d,
}
_EXACT_IN_FLOAT32 = 1 << 24

# Ops that act on each element alone, but which PyTorch does not tag as pointwise.
_ELEMENTWISE = {
    aten.__and__,
    aten.__or__,
    aten.__xor__,
    aten.hardsigmoid,
    aten.hardswish,
    aten.hardtanh,
    aten.leaky_relu,
    aten.mish,
    aten.relu6,
    aten._to_copy,
    GUARD_OP,
}
_PER_CHANNEL = {aten._native_batch_norm_legit_no_training, aten.prelu, aten.expand}
# Ops that stay within a pixel when their `dim` is the channel axis.
_ALONG_AN_AXIS = {
    aten.amax,
    aten.cat,
    aten.index_copy,
    aten.index_select,
    aten.linalg_vector_norm,
    aten.mean,
    aten.slice,
    aten.slice_scatter,
    aten.softmax,
    aten.split,
    aten.split_with_sizes,
    aten.sum,
}


def sliding_rule(node: Node, constants: Mapping[Node, Any]) -> SlidingRule | None:
    source, *parameters = node.all_input_nodes
    if source in constants or not is_map(shape_of(source)) or not all(each in constants for each in parameters):
        return None
    rule = Copy if _copies_pixels(node) else _SLIDING.get(_family(node))
    return None if rule is None else rule(node, constants)


def _copies_pixels(node: Node) -> bool:
    if _family(node) in (aten.slice, aten.flip):
        named = arguments(node)
        return all(axis % 4 > 1 for axis in named.get("dims") or [named["dim"]]) and _is_countable(node)
    return _family(node) in _COPYING and len(arguments(node).get("pad", ())) <= 4 and _is_countable(node)


def _is_countable(node: Node) -> bool:
    return shape_of(node.all_input_nodes[0])[2:].numel() < _EXACT_IN_FLOAT32


def is_pixelwise(node: Node, constants: Container[Node]) -> bool:
    """Say whether each output pixel depends on the same pixel of the inputs alone, and not on where it lies."""
    if node.target is operator.getitem:
        return is_map(shape_of(node)) and is_pixelwise(node.all_input_nodes[0], constants)
    shape, family = shape_of(node), _family(node)
    variables = [shape_of(source) for source in node.all_input_nodes if source not in constants]
    fixed = [shape_of(source) for source in node.all_input_nodes if source in constants]
    if not variables or not all(is_map(each) and each[2:] == shape[2:] for each in (shape, *variables)):
        return False
    if family in _PER_CHANNEL:
        return len(variables) == 1 and node.all_input_nodes[0] not in constants
    if family in _ALONG_AN_AXIS:
        return arguments(node).get("dim") in (1, -3, [1], [-3]) and all(len(each) == 1 for each in fixed)
    pointwise = family in _ELEMENTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ())
    return pointwise and all(size == 1 for each in fixed for size in each[-2:])


def _family(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)
