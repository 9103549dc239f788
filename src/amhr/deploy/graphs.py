"""Read and change an exported graph for the length of one trial."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Literal

import numpy as np
from onnx import GraphProto, ValueInfoProto, numpy_helper

Harm = Literal["nan", "exponent", "lowest"]
"""Set every exponent bit and one more, flip the top exponent bit, or flip whichever bits make it −Inf."""

Targets = Mapping[str, Sequence[int]]
"""Rows of the file's tensors, by name. One number in each row is hit."""


def stored(graph: GraphProto) -> dict[str, np.ndarray]:
    return {each.name: numpy_helper.to_array(each) for each in graph.initializer}


@contextmanager
def flipped(graph: GraphProto, targets: Targets, harm: Harm) -> Iterator[None]:
    hit = [(each, each.raw_data) for each in graph.initializer if each.name in targets]
    try:
        for tensor, _ in hit:
            values = numpy_helper.to_array(tensor).copy()
            rows = values.reshape(len(values), -1)
            # The middle of a kernel never meets the padding.
            at = list(targets[tensor.name]), np.prod(values.shape[2:], dtype=int) // 2
            if harm == "exponent":
                rows.view(f"u{rows.itemsize}")[at] ^= 1 << (8 * rows.itemsize - 2)
            else:
                rows[at] = np.nan if harm == "nan" else -np.inf
            tensor.raw_data = values.tobytes()
        yield
    finally:
        for tensor, content in hit:
            tensor.raw_data = content


@contextmanager
def showing(graph: GraphProto, names: Sequence[str]) -> Iterator[list[str]]:
    """Make these tensors outputs too. Give the names of all outputs."""
    own = [each.name for each in graph.output]
    try:
        graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in own)
        yield [each.name for each in graph.output]
    finally:
        del graph.output[len(own) :]


def reached(graph: GraphProto) -> set[str]:
    """Return the tensors whose values depend on the image. A runtime computes all others once, as it loads."""
    names = {each.name for each in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and not names.isdisjoint(node.input):
            names.update(node.output)
    return names


def other_names(graph: GraphProto) -> dict[str, list[str]]:
    """For each tensor, name the nodes that compute the same from the same, and the outputs that only hand it on.

    A runtime may keep just one of those nodes, as of two readers' equal guards. OpenVINO renames it after the output.
    """
    numbers: dict[object, int] = {}
    number = {each.name: numbers.setdefault(each.name, len(numbers)) for each in graph.input}
    for each in graph.initializer:
        number[each.name] = numbers.setdefault((*each.dims, sha256(each.raw_data).digest()), len(numbers))
    names: defaultdict[int, list[str]] = defaultdict(list)
    outputs = {each.name for each in graph.output}
    for node in graph.node:
        recipe = node.op_type, *map(number.get, node.input), *(each.SerializeToString() for each in node.attribute)
        hands_on = node.op_type in ("Cast", "Identity")
        for place, output in enumerate(node.output):
            number[output] = numbers.setdefault((place, recipe), len(numbers))
            names[number[output]].append(node.name)
            if output in outputs:
                names[number[node.input[0] if hands_on else output]].append(output)
    return {name: names[each] for name, each in number.items()}
