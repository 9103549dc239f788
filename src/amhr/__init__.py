"""Measure what bit flips do to an object detector, harden it, and verify the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from amhr.errors import InputError

if TYPE_CHECKING:
    from amhr.data.fetch import fetch
    from amhr.data.load import load_dataset
    from amhr.metrics.criteria import Criteria
    from amhr.protect.guard import guard_counts
    from amhr.protect.plan import Plan
    from amhr.studies.demonstration import demo
    from amhr.studies.evaluation import evaluate
    from amhr.studies.exporting import export
    from amhr.studies.hardening import harden
    from amhr.studies.injection import inject
    from amhr.studies.inspection import inspect
    from amhr.studies.mission import mission
    from amhr.studies.models import load_detector
    from amhr.studies.replaying import replay
    from amhr.studies.scrubbing import scrub
    from amhr.studies.training import train

__all__ = [
    "Criteria",
    "InputError",
    "Plan",
    "demo",
    "evaluate",
    "export",
    "fetch",
    "guard_counts",
    "harden",
    "inject",
    "inspect",
    "load_dataset",
    "load_detector",
    "mission",
    "replay",
    "scrub",
    "train",
]

# Names are imported on first use, because torch takes seconds and `amhr --help` must not wait for it.
_HOMES = {
    "Criteria": "metrics.criteria",
    "Plan": "protect.plan",
    "demo": "studies.demonstration",
    "evaluate": "studies.evaluation",
    "export": "studies.exporting",
    "fetch": "data.fetch",
    "guard_counts": "protect.guard",
    "harden": "studies.hardening",
    "inject": "studies.injection",
    "inspect": "studies.inspection",
    "load_dataset": "data.load",
    "load_detector": "studies.models",
    "mission": "studies.mission",
    "replay": "studies.replaying",
    "scrub": "studies.scrubbing",
    "train": "studies.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'amhr' has no attribute {name!r}")
    return getattr(import_module(f"amhr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
