"""Run the same exponent flips through both engines, and compare their verdicts: `python -m benchmarks.agreement`."""

from pathlib import Path

import typer

import amhr
from amhr.cli.progress import progress_bars
from benchmarks import reference


def main(trials: int = 3000, out: Path = Path("runs/agreement")) -> None:
    """The reference engine's trials are kept in `out`, since they are slow. The fast engine's are always run afresh."""
    detector, data = reference.load()
    faults = {"trials": trials, "bits": "exponent", "sampling": "layer", "layers": reference.VGG_LAYERS}
    with progress_bars() as progress:
        slow = amhr.inject(detector, data, **faults, engine="reference", out=out, progress=progress).trials
    with progress_bars() as progress:
        fast = amhr.inject(detector, data, **faults, engine="fast", progress=progress).trials

    where = ["trial", "image", "layer", "call", "index", "bit"]
    assert fast.select(where).equals(slow.select(where)), "the engines ran different faults"
    for verdict in ("sdc01", "sdc"):
        a, b = fast[verdict].to_numpy(), slow[verdict].to_numpy()
        print(f"{verdict}: both engines in {(a & b).sum()} of the {(a | b).sum()} trials that either calls so")
    causes = [pair for pair in zip(fast["cause"].to_pylist(), slow["cause"].to_pylist(), strict=True) if any(pair)]
    print(f"cause: the same in {sum(a == b for a, b in causes)} of {len(causes)}")


if __name__ == "__main__":
    typer.run(main)
