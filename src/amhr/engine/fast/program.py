"""Arrange a captured graph into steps."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor
from torch.fx import Node

from amhr.engine.fast.capture import Capture
from amhr.engine.fast.rules import is_pixelwise, sliding_rule
from amhr.engine.fast.steps import DenseStep, PixelwiseStep, SlidingStep, Step


@dataclass(frozen=True)
class Program:
    """`epilogue` is the ops after the last window rule, such as the reshaping of head outputs.

    `last_use` gives the position of the last step that reads each tensor; past the end for those read after the steps.
    """

    capture: Capture
    steps: list[Step]
    epilogue: list[Node]
    last_use: dict[Node, int]

    def dense_ops_after(self, site: Node) -> set[str]:
        """Name the ops without a window rule that a fault in this tensor can reach."""
        reached, dense = {site}, set()
        for step in self.steps:
            if reached.intersection(step.inputs):
                reached.add(step.output)
                if isinstance(step, DenseStep):
                    dense.add(str(step.nodes[0].target).removeprefix("aten.").partition(".")[0])
        return dense


def compile_program(capture: Capture) -> Program:
    constants, sites = capture.constants, set(capture.sites.values())
    pixelwise = {node for node in capture.nodes if is_pixelwise(node, constants)}
    sliding = {node: rule for node in capture.nodes if (rule := sliding_rule(node, constants))}
    users = {node: [user for user in node.users if user.op != "output"] for node in capture.nodes}

    late: set[Node] = set()
    for node in reversed(capture.nodes):
        if not (node in pixelwise or node in sliding or node in sites) and late.issuperset(users[node]):
            late.add(node)

    def fused(node: Node) -> bool:
        """A tuple is never kept, and neither is a value that only passes from one pixelwise op to the next."""
        inner = node in pixelwise and pixelwise.issuperset(users[node])
        return not isinstance(node.meta["val"], Tensor) or (inner and node not in sites and node not in capture.outputs)

    order = {node: position for position, node in enumerate(capture.nodes)}
    inner = {node for node in capture.nodes if node not in late and fused(node)}
    steps: list[Step] = []
    for node in capture.nodes:
        if node not in late and node not in inner:
            nodes = sorted(_with_inner_sources([node], inner), key=order.__getitem__)
            sources = _sources(nodes)
            parts = (
                nodes,
                [n for n in sources if n not in constants],
                {n: constants[n] for n in sources if n in constants},
            )
            if node in sliding:
                steps.append(SlidingStep(*parts, sliding[node]))
            else:
                steps.append(PixelwiseStep(*parts) if node in pixelwise else DenseStep(*parts))

    epilogue = sorted(_with_inner_sources(late, inner), key=order.__getitem__)
    last_use = {source: position for position, step in enumerate(steps) for source in (*step.inputs, *step.constants)}
    last_use |= dict.fromkeys([*_sources(epilogue), *capture.outputs], len(steps))
    return Program(capture, steps, epilogue, last_use)


def _with_inner_sources(nodes: Collection[Node], inner: set[Node]) -> set[Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        sources = inner.intersection(pending.pop().all_input_nodes) - found
        found |= sources
        pending += sources
    return found


def _sources(nodes: list[Node]) -> list[Node]:
    own = set(nodes)
    return list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in own))
