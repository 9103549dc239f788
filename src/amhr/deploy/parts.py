"""The guards and voters that an exported graph must hold, and whether an optimised graph still does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx import NodeProto
from torch import nn

from amhr.deploy.graphs import reached
from amhr.deploy.runtimes import Op
from amhr.deploy.tracing import Traced
from amhr.protect.guard import Guard
from amhr.protect.tmr import Tmr


@dataclass(frozen=True)
class Part:
    """One call of a guard or a TMR layer. `node` is its `Where`, or None if the exporter has lost that."""

    path: str
    module: nn.Module
    node: NodeProto | None

    def __str__(self) -> str:
        return f"the {'voter of' if isinstance(self.module, Tmr) else 'guard'} {self.path}"


def weight_name(path: str, layer: nn.Module) -> str:
    return f"{path}.replicas.weight" if isinstance(layer, Tmr) else f"{path}.weight"


def find_parts(traced: Traced, model: nn.Module) -> list[Part]:
    """Leave out the parts of layers that no output needs, and those that no image reaches."""
    graph, parts = traced.model.graph, []
    nodes, weights, live = (
        {each.name: each for each in graph.node},
        {each.name for each in graph.initializer},
        reached(graph),
    )
    for path, calls in traced.calls.items():
        module = model.get_submodule(path)
        layer = path.rpartition(".")[0] if isinstance(module, Guard) else path
        if weight_name(layer, model.get_submodule(layer)) in weights:
            found = (nodes.get(f"{path}/{call}") for call in range(calls))
            parts += [Part(path, module, node) for node in found if node is None or node.output[0] in live]
    return parts


def missing(parts: list[Part], ops: Mapping[str, Op]) -> Iterator[str]:
    """Say what an optimiser has removed."""
    kept = {name: op for op in ops.values() for name in op.names}

    def op_of(part: Part) -> Op | None:
        # OpenVINO renames a node that gives one of the file's outputs after that output.
        return kept.get(part.node.name) or kept.get(part.node.output[0]) if part.node else None

    # Readers of one tensor may have equal guards. One that is left then stands before them all.
    guards = {_function(part) for part in parts if isinstance(part.module, Guard) and op_of(part)}
    for part in parts:
        op = op_of(part)
        if isinstance(part.module, Guard):
            if part.node is None or _function(part) not in guards:
                yield f"{part} is gone"
        elif op is None:
            yield f"{part} is gone"
        elif (found := _weights_before(op, ops)) < (needed := part.module.get_parameter("replicas.weight").numel()):
            yield f"the replicas of {part.path} are merged: it computes with {found:,} weights, and needs {needed:,}"


def _function(guard: Part) -> tuple[object, ...]:
    assert guard.node
    return guard.node.input[1], *(tuple(each.flatten().tolist()) for each in guard.module.buffers())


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
