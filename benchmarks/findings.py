"""Check the findings of the paper's section 3 on the reference SSD: `python -m benchmarks.findings`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

import amhr
from amhr.metrics.intervals import Rate
from amhr.studies.findings import rate_of
from benchmarks import reference

FAULTS = {"layers": reference.VGG16_LAYERS, "sampling": "layer"}
BLOCK_ENDS = (2, 4, 7, 10, 13)
"""Where each of VGG16's five blocks ends, counted in convolutions."""


def main(
    trials: int = 16_000, dtype: list[str] = ("float32", "int8", "int16"), out: Path = Path("runs/findings")
) -> None:
    detector, data = reference.load("ssd")
    for name in dtype:
        result = amhr.inject(detector, data, **FAULTS, trials=trials, dtype=name, out=out / name)
        bit, worst = max(result.breakdowns.bit.items(), key=lambda each: each[1].sdc01.rate)
        print(f"{name}: mAP50 {100 * result.summary.map50:.1f}, SDC-0.1 {result.sdc01}, IVMOD {result.ivmod}")
        print(f"  worst bit {bit}: {worst.sdc01}")
        if name == "float32":
            by_bit_and_block(result)
    every_fifth = replace(data, test=data.test[::5])
    for flips in (300, 1000, 3000):
        summary = amhr.evaluate(detector, every_fifth, **FAULTS, faults=flips, repeats=3, out=out / f"{flips}").summary
        repeats = ", ".join(f"{100 * value:.1f}" for value in summary.under_faults.values)
        print(f"{flips} flips: mAP50 {100 * summary.fault_free_map50:.1f} to {100 * summary.map50:.1f} ({repeats})")


def by_bit_and_block(result) -> None:
    high = sum(result.breakdowns.bit[str(bit)].sdc01.count for bit in range(27, 31))
    print(f"  share of SDC-0.1 from bits 27 to 30: {Rate.of(high, result.sdc01.count)}")
    layers = list(result.breakdowns.layer)
    for start, end in zip((0, *BLOCK_ENDS), BLOCK_ENDS, strict=False):
        rows = result.trials.filter(np.isin(result.trials["layer"].to_numpy(), layers[start:end]))
        print(f"  layers {start + 1} to {end}: SDC-0.1 {rate_of(rows, 'sdc01')}, SDC {rate_of(rows, 'sdc')}")


if __name__ == "__main__":
    typer.run(main)
