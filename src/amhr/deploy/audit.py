"""Prove that a runtime computes the verified function, with every replica, voter and guard at work.

Flips alone would not do: a flipped replica differs from the others, so no optimiser merges it. The graph alone would
not do either, since runtimes differ on NaN.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from torch import nn

from amhr.data.boxes import Detections
from amhr.deploy.graphs import Harm, Targets, flipped, showing, stored
from amhr.deploy.parts import Part, find_parts, layer_weights, missing
from amhr.deploy.runtimes import Runtime
from amhr.deploy.summary import Audit
from amhr.deploy.tracing import Traced
from amhr.errors import InputError
from amhr.faults.fault import REPLICAS
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.verdict import judge
from amhr.progress import Progress
from amhr.protect.guard import Guard
from amhr.protect.tmr import Tmr

TOLERANCE = {"float32": 1e-3, "float16": 5e-2}
"""The most that rounding may change a tensor, as a share of its norm."""
HARMS: tuple[Harm, ...] = ("nan", "exponent")
TAIL = "decoding and NMS"

Tensors = Mapping[str, np.ndarray]


class AuditError(InputError):
    """An export did not keep its function or its protection."""


@dataclass(frozen=True)
class Subject:
    """An export of `model`. From `image`, PyTorch gets the trunk outputs `raw`, and `found` if those must agree too."""

    traced: Traced
    model: nn.Module
    dtype: str
    image: np.ndarray
    raw: Sequence[np.ndarray]
    found: Detections | None

    @property
    def finds_nothing(self) -> bool:
        return self.found is not None and not self.found.scores.any()

    @cached_property
    def parts(self) -> list[Part]:
        return find_parts(self.traced, self.model)


def audit(subject: Subject, runtime: Runtime, progress: Progress) -> Audit:
    trials = _Trials(subject, runtime)
    checks = trials.checks()
    for done, check in enumerate(checks):
        progress(f"Auditing in {runtime.name}", done, len(checks))
        if problems := list(dict.fromkeys(check())):
            more = f", and {len(problems) - 1} more like it" if len(problems) > 1 else ""
            raise AuditError(
                f"The audit failed in {runtime.name} {runtime.version}: {problems[0]}{more}. Nothing was written."
            )
    progress(f"Auditing in {runtime.name}", len(checks), len(checks))
    return Audit(
        runtime=runtime.name,
        version=runtime.version,
        guards=len(trials.guards),
        voters=len(trials.voters),
        flips=trials.flips,
        error=trials.error,
        idle=sorted({part.path for part in subject.parts} - trials.worked) + [TAIL] * subject.finds_nothing,
    )


class _Trials:
    """Each check yields what it finds wrong. A part is judged on its own tensors, so no other can cover for it."""

    def __init__(self, subject: Subject, runtime: Runtime) -> None:
        self._subject, self._runtime, self._graph = subject, runtime, subject.traced.model.graph
        self._tolerance = TOLERANCE[subject.dtype]
        self.guards = [part for part in subject.parts if isinstance(part.module, Guard)]
        self.voters = [part for part in subject.parts if isinstance(part.module, Tmr)]
        self.flips, self.error, self.worked = 0, 0.0, set[str]()

    def checks(self) -> list[Callable[[], Iterator[str]]]:
        checks: list[Callable[[], Iterator[str]]] = [self._structure, partial(self._agreement, None)]
        if self.voters:
            checks += [partial(self._voting, *each) for each in product(HARMS, range(REPLICAS))]
            checks += [partial(self._agreement, "nan")]
        if self.guards:
            checks += [self._firing, *(partial(self._guarding, harm) for harm in HARMS)]
        return checks

    def _structure(self) -> Iterator[str]:
        yield from missing(self._subject.parts, self._blamed(self._runtime.optimised))

    def _agreement(self, harm: Harm | None) -> Iterator[str]:
        """With a `harm`, every protected kernel has one wrong replica, and the graph is not opened up at its voters."""
        subject, state = self._subject, "with flips in its replicas" if harm else "without a fault"
        targets = self._replicas(lambda kernel: kernel % REPLICAS) if harm else {}
        tensors = self._run(subject.traced.raw, targets, harm or "nan")
        for name, expected in zip(subject.traced.raw, subject.raw, strict=True):
            if not (error := _error(tensors[name], expected)) <= self._tolerance:
                yield f"{state}, an output of the trunk differs from PyTorch's by {error:.2g} of its norm"
            self.error = max(self.error, error)
        if subject.found is not None:
            found = Detections(tensors["boxes"], tensors["labels"], tensors["scores"], True)
            if judge(subject.found, found, _criteria(subject.found.scores)).sdc01:
                yield f"{state}, it detects other objects than PyTorch does"

    def _voting(self, harm: Harm, replica: int) -> Iterator[str]:
        ends = [(part, [part.node.output[0], *part.node.input[1:]]) for part in self.voters if part.node]
        tensors = self._run([name for _, names in ends for name in names], self._replicas(lambda _: replica), harm)
        for part, names in ends:
            voted, *others = (tensors[name] for name in names)
            if not voted.size:
                continue
            self.worked.add(part.path)
            if harm == "nan" and replica and not np.isnan(others[replica - 1]).any():
                yield f"a flip in replica {replica} of {part.path} did not reach its voter"
            if not _error(voted, others[replica == 1]) <= self._tolerance:
                yield f"{part} let a flip in replica {replica} through ({harm})"

    def _firing(self) -> Iterator[str]:
        """A guard behind another never sees a wild value, so each is made to fire by flips in its own upper bound."""
        for part, values, (_, _, typical) in self._guarded(
            {f"{part.path}.high": [0] for part in self.guards}, "lowest"
        ):
            self.worked.update([part.path] * bool(values.size))
            if not (values.take(0, -typical.ndim) == typical[0]).all():
                yield f"{part} did not replace the values outside its range"

    def _guarding(self, harm: Harm) -> Iterator[str]:
        """Spoil the first kernel of every layer, in all its replicas."""
        model = self._subject.model
        layers = {name: model.get_submodule(path) for path, name in layer_weights(self._graph, model).items()}
        targets = {
            name: [layer.channel(0, n) for n in range(REPLICAS)] if isinstance(layer, Tmr) else [0]
            for name, layer in layers.items()
        }
        for part, values, (low, high, _) in self._guarded(targets, harm):
            if not ((values >= low) & (values <= high)).all():
                yield f"{part} let a value outside its range through ({harm})"

    def _guarded(self, targets: Targets, harm: Harm) -> Iterator[tuple[Part, np.ndarray, list[np.ndarray]]]:
        outputs = [(part, part.node.output[0]) for part in self.guards if part.node]
        tensors, bounds = self._run([name for _, name in outputs], targets, harm), stored(self._graph)
        for part, name in outputs:
            yield part, tensors[name], [bounds[f"{part.path}.{each}"] for each in ("low", "high", "typical")]

    def _replicas(self, which: Callable[[int], int]) -> Targets:
        layers = {part.path: part.module for part in self.voters if isinstance(part.module, Tmr)}
        return {
            f"{path}.replicas.weight": [layer.channel(kernel, which(kernel)) for kernel in layer.protected]
            for path, layer in layers.items()
        }

    def _run(self, shown: Sequence[str], targets: Targets, harm: Harm) -> Tensors:
        self.flips += sum(len(set(targets.get(each.name, ()))) for each in self._graph.initializer)
        with showing(self._graph, shown) as names, flipped(self._graph, targets, harm):
            results = self._blamed(lambda file: self._runtime.run(file, self._subject.image))
        return dict(zip(names, results, strict=True))

    def _blamed[T](self, work: Callable[[bytes], T]) -> T:
        try:
            return work(self._subject.traced.model.SerializeToString())
        except Exception as error:  # each runtime has exception types of its own
            cause = " ".join(str(error).split())
            raise AuditError(
                f"{self._runtime.name} {self._runtime.version} cannot run the export: {cause:.400}. "
                "Nothing was written. Try a fixed --size, or --trunk, or name the runtimes that matter with --runtime."
            ) from error


def _criteria(scores: np.ndarray) -> Criteria:
    """A detector of real scenes may be sure of nothing in a generated one. Then its best guess is compared."""
    best = 0.9999 * float(scores.max(initial=0))
    return Criteria(threshold=best, band=best / 10) if 0 < best < DEFAULT_CRITERIA.threshold else DEFAULT_CRITERIA


def _error(values: np.ndarray, expected: np.ndarray) -> float:
    """An infinity that belongs there, as in masked logits, must be the same on both sides."""
    if values.shape != expected.shape:
        return np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(values[~finite], expected[~finite]):
        return np.inf
    values, expected = values[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.linalg.norm(values - expected) / (np.linalg.norm(expected) or 1))
