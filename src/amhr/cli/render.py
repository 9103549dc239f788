"""Print results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from amhr.metrics.intervals import Interval
    from amhr.stored import Record
    from amhr.studies.campaigns import Findings
    from amhr.studies.evaluation import Evaluation
    from amhr.studies.hardening import Hardening
    from amhr.studies.injection import Injection
    from amhr.studies.inspection import Inspection
    from amhr.studies.job import Summary

_UNWRAPPED = 1000


def json(summary: Record) -> None:
    print(summary.model_dump_json(indent=2))


def evaluation(result: Evaluation) -> None:
    _heading(result.summary)
    _table(["", "with its 95% interval"], [["mAP50", _map50(result.map50, result.summary.map50_interval)]])
    _footing(result.summary, result.folder)


def injection(result: Injection) -> None:
    _heading(result.summary)
    _table(["", "rate, with its 95% interval"], _rows(result.summary))
    _footing(result.summary, result.folder)


def hardening(result: Hardening) -> None:
    summary, cost = result.summary, result.cost
    _heading(summary)
    for title, side in (("original", summary.before), ("hardened", summary.after)):
        _table(
            [title, "held out, with 95% intervals"],
            [*_rows(side), ["fault-free mAP50", _map50(side.map50, side.map50_interval)]],
        )
    print(
        f"Fewer severe errors: {summary.reduction}"
        if summary.before.sdc01.count
        else "No severe error was seen, even unprotected. Use more --trials to compare."
    )
    print(
        f"Cost at α = {cost.alpha:.3f}: {cost.flops_ratio:.2f}× FLOPs, {cost.memory_ratio:.2f}× weight memory, "
        f"{cost.latency_ratio:.2f}× latency"
    )
    if search := summary.search:
        masked = ", ".join(f"{method} {count:,}" for method, count in search.masked.items())
        print(f"Masked, of the search's own {search.events:,} severe errors: {masked}")
    _footing(summary, result.folder)


def inspection(result: Inspection) -> None:
    print(f"{result.model}: {len(result.layers)} layers, {result.classes} classes")
    rows = [
        [
            layer.path,
            f"{layer.kernels} ({layer.protected} in TMR)" if layer.protected else str(layer.kernels),
            ", ".join("×".join(map(str, shape)) for shape in layer.outputs),
            f"{layer.flops / 1e6:,.1f}",
            f"{layer.weight_bits:,}",
            f"{layer.feature_bits:,}",
            "by window"
            if layer.windowed
            else f"dense at {', '.join(layer.dense_after)}"
            if layer.dense_after
            else "no",
        ]
        for layer in result.layers
    ]
    flops, weight_bits, feature_bits = (
        sum(getattr(layer, key) for layer in result.layers) for key in ("flops", "weight_bits", "feature_bits")
    )
    rows.append(["total", "", "", f"{flops / 1e6:,.1f}", f"{weight_bits:,}", f"{feature_bits:,}", ""])
    numbers = (Column(name, justify="right") for name in ("kernels", "output", "MFLOPs", "weight bits", "feature bits"))
    _table(["layer", *numbers, "fast engine"], rows)
    if result.fast_engine_problem:
        print(result.fast_engine_problem)


def _rows(findings: Findings) -> list[list[str]]:
    rows = [["any change (SDC)", str(findings.sdc)], ["severe (SDC-0.1)", str(findings.sdc01)]]
    if interval := findings.across_images["sdc01"]:
        rows.append(["  across images", f"{100 * interval.low:.3g}% to {100 * interval.high:.3g}%"])
    if findings.causes:
        rows.append(["  causes", ", ".join(f"{cause} {count:,}" for cause, count in findings.causes.items())])
    return rows


def _map50(value: float | None, interval: Interval | None) -> str:
    if value is None or interval is None:
        return "none: the images have no objects in the model's classes"
    return f"{100 * value:.1f} ({100 * interval.low:.1f} to {100 * interval.high:.1f})"


def _heading(summary: Summary) -> None:
    print(f"{summary.model} on {summary.data}")
    if summary.synthetic:
        print("The scenes are generated: these figures show how amhr works, not how real imagery behaves.")


def _footing(summary: Summary, folder: Path | None) -> None:
    print(f"Stored in {folder} ({summary.seconds:,.0f} s of work)")


def _table(columns: list[str | Column], rows: list[list[str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    # Names come from the user's model, so they are never read as markup, and never cut short to fit.
    Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED).print(table)
