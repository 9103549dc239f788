"""The guards and voters that an exported graph must hold, and whether an optimised graph still does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto
from torch import nn

from amhr.deploy.graphs import other_names, reached
from amhr.deploy.runtimes import Op
from amhr.deploy.tracing import Traced
from amhr.engine.layers import find_layers
from amhr.protect.guard import Guard
from amhr.protect.tmr import Tmr


@dataclass(frozen=True)
class Part:
    """One call of a guard or a TMR layer. `node` is its `Where`, or None if the exporter has lost that.

    In an optimised graph it may go by any of its `names`.
    """

    path: str
    module: nn.Module
    node: NodeProto | None
    names: Sequence[str]

    def __str__(self) -> str:
        return f"the {'voter of' if isinstance(self.module, Tmr) else 'guard'} {self.path}"


def layer_weights(graph: GraphProto, model: nn.Module) -> dict[str, str]:
    """Name the largest stored parameter of each layer in the file. A pruned or normed one has no plain `weight`."""
    stored, found = {each.name for each in graph.initializer}, {}
    for layer in find_layers(model):
        sizes = {name: each.numel() for name, each in layer.outer.named_parameters(layer.path) if name in stored}
        if sizes:
            found[layer.path] = max(sizes, key=sizes.__getitem__)
    return found


def find_parts(traced: Traced, model: nn.Module) -> list[Part]:
    """Leave out the parts of layers that no output needs, and those that no image reaches."""
    graph, parts = traced.model.graph, []
    nodes, layers, live = {each.name: each for each in graph.node}, layer_weights(graph, model), reached(graph)
    names = other_names(graph)
    for path, calls in traced.calls.items():
        module = model.get_submodule(path)
        for node in (nodes.get(f"{path}/{call}") for call in range(calls)):
            if node is None and (path.rpartition(".")[0] if isinstance(module, Guard) else path) in layers:
                parts.append(Part(path, module, None, ()))
            elif node is not None and node.output[0] in live:
                parts.append(Part(path, module, node, names[node.output[0]]))
    return parts


def missing(parts: list[Part], ops: Mapping[str, Op]) -> Iterator[str]:
    """Say what an optimiser has removed."""
    kept = {name: op for op in ops.values() for name in op.names}
    for part in parts:
        op = next((kept[name] for name in part.names if name in kept), None)
        if op is None:
            yield f"{part} is gone"
        elif isinstance(part.module, Tmr):
            found, needed = _weights_before(op, ops), part.module.replicas.weight.numel()
            if found < needed:
                yield f"the replicas of {part.path} are merged: it computes with {found:,} weights, not {needed:,}"


def _weights_before(voter: Op, ops: Mapping[str, Op]) -> int:
    """Count the separately stored weights of the layers that a voter reads."""
    weights, seen, pending = set(), set(), list(voter.inputs)
    while pending:
        if (key := pending.pop()) in seen or key not in ops:
            continue
        seen.add(key)
        if not ops[key].applies_weights:
            pending += ops[key].inputs
            continue
        key = ops[key].inputs[1]
        while key in ops and ops[key].inputs:  # through a cast or a change of layout
            key = ops[key].inputs[0]
        weights.add(key)
    return sum(ops[key].values for key in weights if key in ops)
