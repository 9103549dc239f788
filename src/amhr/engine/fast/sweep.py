"""Run one inference whose faults touch whole maps: a weight fault, or many faults at once.

Nothing upstream of a fault is computed, a convolution works only on the channels that changed, and a change within
rounding ends there.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.fx import Node

from amhr.engine.fast.golden import GoldenPass
from amhr.engine.fast.ops import redo
from amhr.engine.fast.sliding import Convolution
from amhr.engine.fast.steps import SlidingStep, Step
from amhr.engine.flips import Flip, by_place, struck

FEW = 0.25
"""Up to this share of a convolution's input channels, convolving their change is cheaper than convolving them all."""
FEW_SLICES = 4


def sweep(golden: GoldenPass, flips: Sequence[Flip]) -> list[Tensor] | None:
    """Return the trunk's outputs under all these flips, or None when they are the fault-free ones."""
    program, capture = golden.program, golden.program.capture
    weights: dict[Node, Tensor] = {}
    transient: dict[Node, list[Flip]] = {}
    for place, group in by_place(flips).items():
        if place.site == "weight":
            weights |= {node: struck(weights.get(node, golden.values[node]), group) for node in capture.weights[place]}
        else:
            transient[capture.sites[place]] = group
    faulty = redo(capture.folded, weights, golden.values)
    for position, step in enumerate(program.steps):
        value = _recompute(step, faulty, golden)
        if step.output in transient:
            value = struck(golden.values[step.output] if value is None else value, transient[step.output])
        if value is not None:
            faulty[step.output] = value
        faulty = {node: each for node, each in faulty.items() if program.last_use.get(node, 0) > position}
    goldens = golden.goldens
    faulty = {node: each for node, each in faulty.items() if node not in goldens or goldens[node].changed(each).any()}
    return golden.finish(faulty) if faulty else None


def _recompute(step: Step, faulty: Mapping[Node, Tensor], golden: GoldenPass) -> Tensor | None:
    changed = {node: faulty[node] for node in (*step.inputs, *step.constants) if node in faulty}
    if not changed:
        return None
    if isinstance(step, SlidingStep) and isinstance(rule := step.rule, Convolution):
        (source,), output = step.inputs, golden.goldens[step.output]
        image = golden.goldens[source]
        if changed.keys() == {source} and image.changed(changed[source], stride=61).float().mean() <= FEW:
            channels = image.changed(changed[source]).nonzero()[:, 0]
            if not len(channels):
                return None
            if rule.groups == 1 and len(channels) <= FEW * image.shape[1]:
                change = changed[source][:, channels] - image.value[:, channels]
                return output.value + rule.convolve(change, rule.weight[:, channels])
        elif changed.keys() == {rule.weight_node}:
            slices = (changed[rule.weight_node] != rule.weight).any((2, 3)).nonzero()
            if len(slices) <= FEW_SLICES:
                value = output.value.clone()
                for kernel, channel in slices.tolist():
                    first = kernel // (len(rule.weight) // rule.groups) * rule.weight.shape[1]
                    change = changed[rule.weight_node][kernel, channel] - rule.weight[kernel, channel]
                    value[:, kernel] += rule.convolve(image.value[:, first + channel, None], change[None, None])[:, 0]
                return value if output.changed(value).any() else None
    return step.compute({node: golden.values[node] for node in step.inputs} | changed)
