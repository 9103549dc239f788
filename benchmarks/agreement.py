"""Run the same faults through both engines, and compare their verdicts: `python -m benchmarks.agreement`."""

from pathlib import Path

import pyarrow as pa
import typer

import amhr
from amhr.cli.progress import progress_bars
from benchmarks import reference

EVERY_SITE = {"site": "all", "trials": 2400, "images": 20, "bits": "27-30", "sampling": "layer"}
CASES = {
    "ssd-vgg": ("ssd", {"trials": 3000, "bits": "exponent", "sampling": "layer", "layers": reference.VGG_LAYERS}),
    "ssd": ("ssd", EVERY_SITE),
    "frcnn": ("frcnn", EVERY_SITE),
}


def main(case: list[str] = tuple(CASES), out: Path = Path("runs/agreement")) -> None:
    """The reference engine's trials are kept in `out`, since they are slow. The fast engine's are always run afresh."""
    for name in case:
        model, faults = CASES[name]
        detector, data = reference.load(model)
        with progress_bars() as progress:
            slow = amhr.inject(detector, data, **faults, engine="reference", out=out / name, progress=progress).trials
        with progress_bars() as progress:
            fast = amhr.inject(detector, data, **faults, engine="fast", progress=progress)
        assert fast.summary.fallback is None, fast.summary.fallback
        reference.require_same_faults(fast.trials, slow)
        for site in fast.breakdowns.site:
            rows = slow["site"].to_numpy() == site
            print(f"{name}, {site}, {rows.sum()} trials: {compare(fast.trials.filter(rows), slow.filter(rows))}")


def compare(fast: pa.Table, slow: pa.Table) -> str:
    parts = []
    for verdict in ("sdc01", "sdc", "ivmod"):
        a, b = fast[verdict].to_numpy(), slow[verdict].to_numpy()
        parts.append(f"{verdict} {(a & b).sum()} of {(a | b).sum()}")
    causes = [pair for pair in zip(fast["cause"].to_pylist(), slow["cause"].to_pylist(), strict=True) if any(pair)]
    return ", ".join([*parts, f"cause {sum(a == b for a, b in causes)} of {len(causes)}"])


if __name__ == "__main__":
    typer.run(main)
