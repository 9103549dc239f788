"""An image's fault-free pass through a program."""

from collections import ChainMap
from collections.abc import Mapping

from torch import Tensor
from torch.fx import Node

from amhr.engine.fast.ops import redo, run
from amhr.engine.fast.program import Program
from amhr.engine.fast.windows import Golden
from amhr.faults.fault import Place


class GoldenPass:
    """Keeps every step's tensor, from which any trial's outputs can be derived."""

    def __init__(self, program: Program, image: Tensor) -> None:
        self.program = program
        self.goldens = {program.capture.image: Golden(image)}
        for step in program.steps:
            self.goldens[step.output] = Golden(step.compute({node: self.goldens[node].value for node in step.inputs}))
        self.values = program.capture.constants | {node: golden.value for node, golden in self.goldens.items()}
        run(program.epilogue, self.values)
        self.outputs: list[Tensor] = [self.values[node] for node in program.capture.outputs]

    def holds(self, place: Place) -> bool:
        return place in self.program.capture.sites or place in self.program.capture.weights

    def stored(self, place: Place) -> Tensor:
        capture = self.program.capture
        return self.values[capture.weights[place][0] if place.site == "weight" else capture.sites[place]]

    def finish(self, faulty: Mapping[Node, Tensor]) -> list[Tensor]:
        """Return the trunk's outputs, given the tensors that differ after the last step."""
        values = ChainMap(redo(self.program.epilogue, faulty, self.values), self.values)
        return [values[node] for node in self.program.capture.outputs]
