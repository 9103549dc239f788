"""Turn a network into an ONNX graph of standard ops, in which each guard and voter can be found again."""

import ast
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from onnx import ModelProto
from onnx_ir.passes import common as passes
from onnxscript import opset18 as op
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn
from torch.export import Dim

from amhr.deploy.networks import Network
from amhr.deploy.tails import IGNORED, NMS_OP
from amhr.engine.fast.export import quiet
from amhr.protect.guard import Guard
from amhr.protect.tmr import Tmr

OPSET = 18
INPUT = "image"
_ROOT = "model."
_MARKS = {Guard.__module__: ".typical", Tmr.__module__: ".replicas.weight"}


class Traced(NamedTuple):
    """`raw` names the trunk's outputs within `model`. `calls` counts those of each guard and TMR layer, by path."""

    model: ModelProto
    raw: list[str]
    calls: Counter[str]


def trace(network: Network, example: Tensor, any_size: bool) -> Traced:
    """Each weight is named as in the model's state, and the `Where` of a guard or voter as `path/call`.

    The exporter's own optimiser is left out, since it merges equal weights and folds norms into them.
    """
    sizes = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},) if any_size else None
    table: dict[Any, Any] = {NMS_OP: _nms, torch.ops.aten.index_copy.default: _index_copy}
    calls: Counter[str] = Counter()
    with quiet(), ExitStack() as hooks:
        for path, module in network.model.named_modules():
            if isinstance(module, Guard | Tmr):
                hooks.enter_context(module.register_forward_hook(lambda *_, path=path: calls.update([path])))
        program = torch.export.export(network, (example,), dynamic_shapes=sizes, strict=False)
        exported = torch.onnx.export(
            program, opset_version=OPSET, custom_translation_table=table, optimize=False, verbose=False
        )
        assert exported
        model = exported.model
        _fold(model, {name for name in model.graph.initializers if name.startswith(_ROOT)})
    _name_parts(model.graph, network.model)
    _name_ends(model.graph, network.names, any_size)
    passes.NameFixPass()(model)
    # Among the metadata are stack traces, with the paths of this machine.
    passes.ClearMetadataAndDocStringPass()(model)
    for value in _values(model.graph):
        value.metadata_props.clear()
    proto, count = ir.to_proto(model), len(network.names)
    raw = [each.name for each in proto.graph.output[count:] or proto.graph.output]
    del proto.graph.output[count:]
    return Traced(proto, raw, calls)


def _fold(model: ir.Model, weights: set[str]) -> None:
    def unless_weight(node: ir.Node) -> bool | None:
        return False if any(each is not None and each.name in weights for each in node.inputs) else None

    passes.InlinePass()(model)
    fold_constants(model, onnx_shape_inference=True, should_fold=unless_weight)
    for step in (passes.RemoveUnusedNodesPass(), passes.RemoveUnusedOpsetsPass(), passes.OutputFixPass()):
        step(model)


def _name_parts(graph: ir.Graph, model: nn.Module) -> None:
    """A module that has several paths goes by its first, as everywhere in amhr."""
    first = {module: path for path, module in model.named_modules()}
    modules, calls = dict(model.named_modules(prefix="model", remove_duplicate=False)), Counter[str]()
    for name, value in list(graph.initializers.items()):
        owner, _, own = name.rpartition(".")
        if owner in modules:
            value.name = f"{first[modules[owner]]}.{own}".lstrip(".")
    for node in graph:
        # The exporter records the module's class faithfully, but not always its path.
        kinds = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.class_hierarchy", "[]"))
        if node.op_type == "Where" and len(kinds) > 1 and (suffix := _MARKS.get(kinds[-2].rpartition(".")[0])):
            path = _nearest_weight(node, suffix).removesuffix(suffix)
            node.name = f"{path}/{calls[path]}"
            calls[path] += 1


def _nearest_weight(node: ir.Node, suffix: str) -> str:
    pending = deque(node.inputs)
    while not ((value := pending.popleft()) and value.is_initializer() and str(value.name).endswith(suffix)):
        if value and (source := value.producer()):
            pending += source.inputs
    return str(value.name)


def _name_ends(graph: ir.Graph, outputs: Sequence[str], any_size: bool) -> None:
    (image,) = graph.inputs
    image.name = INPUT
    if any_size:
        image.shape = ir.Shape([*(image.shape or ())[:2], "height", "width"])
    for value, name in zip(graph.outputs, outputs, strict=False):
        value.name = name
        if value.shape and value.shape.is_dynamic(0):
            value.shape = ir.Shape(["detections", *value.shape[1:]])


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from (*graph.inputs, *graph.initializers.values())
    for node in graph:
        yield from node.outputs


def _nms(boxes: Any, scores: Any, iou: float, most: int) -> Any:
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[iou]), op.Constant(value_floats=[IGNORED / 2])
    rows = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), *limits)
    return op.Gather(rows, op.Constant(value_int=2), axis=1)


def _index_copy(target: Any, dim: int, index: Any, source: Any) -> Any:
    """Two block copies, where the exporter's own form transposes both tensors and scatters."""
    count, extra = target.shape[dim], source.shape[dim]
    kept, new = (op.Constant(value_ints=list(each)) for each in (range(count), range(count, count + extra)))
    return op.Gather(op.Concat(target, source, axis=dim), op.ScatterElements(kept, index, new), axis=dim)
