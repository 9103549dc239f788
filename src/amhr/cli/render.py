"""Print results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from amhr.faults.fault import Place

if TYPE_CHECKING:
    from amhr.metrics.intervals import Interval, Spread
    from amhr.stored import Record
    from amhr.studies.evaluation import Evaluation
    from amhr.studies.findings import Findings
    from amhr.studies.guard_checks import GuardChecks
    from amhr.studies.hardening import Hardening
    from amhr.studies.injection import Injection
    from amhr.studies.inspection import Inspection, LayerFacts
    from amhr.studies.job import Summary
    from amhr.studies.replaying import Judged, ReplaySummary

BREAKDOWNS = ("site", "block", "layer", "bit")
_UNWRAPPED = 1000


def json(summary: Record) -> None:
    print(summary.model_dump_json(indent=2))


def evaluation(result: Evaluation) -> None:
    summary = result.summary
    heading(summary)
    rows = [["fault-free mAP50", map50(summary.fault_free_map50, summary.fault_free_interval)]]
    rows += _spread_rows(summary, summary.under_faults)
    table(["", "with its 95% interval"], rows)
    footing(summary, result.folder)


def _spread_rows(summary: Summary, spread: Spread | None) -> list[list[str]]:
    if spread is None:
        return []
    deviation = "" if spread.std is None else f", standard deviation {100 * spread.std:.1f}"
    return [
        [f"mean mAP50 under {summary.settings['faults']:,} faults", map50(spread.mean, spread.interval)],
        [f"  over {len(spread.values)} repeats", f"from {100 * spread.min:.1f} to {100 * spread.max:.1f}{deviation}"],
    ]


def injection(result: Injection, by: Sequence[str]) -> None:
    summary = result.summary
    heading(summary)
    table(["", "with its 95% interval"], _rows(summary))
    for key in by:
        groups = getattr(summary.breakdowns, key).items()
        table([key, "severe (SDC-0.1)", "any change (SDC)"], [[name, str(r.sdc01), str(r.sdc)] for name, r in groups])
    if summary.precision_reached is False:
        print(f"The precision was not reached in {summary.settings['trials']:,} trials. Raise --trials.")
    if not by:
        print("The same command with --by block, --by layer or --by bit prints a breakdown, and runs no trial again.")
    footing(summary, result.folder)


def replay(summary: ReplaySummary) -> None:
    place = Place(summary.site, summary.layer, summary.call, summary.parameter)
    top = summary.bit + summary.adjacent - 1
    rows = [
        ["image", summary.image],
        ["fault", f"{summary.site}: {place}, at {summary.index}"],
        [f"{summary.dtype} bit", f"{summary.bit} to {top}" if top > summary.bit else str(top)],
        ["before", f"{summary.before:.9g}"],
        ["after", f"{summary.after:.9g}"],
        ["verdict", _verdict(summary)],
    ]
    if _verdict(summary.recorded) != _verdict(summary):
        rows.append(["  but the run recorded", _verdict(summary.recorded)])
    table(["trial", str(summary.trial)], rows)
    print(f"Both sets of boxes are drawn in {summary.picture}")


def _verdict(judged: Judged) -> str:
    return f"severe (SDC-0.1), {judged.cause}" if judged.sdc01 else "changed (SDC)" if judged.sdc else "unchanged"


def hardening(result: Hardening) -> None:
    summary, cost = result.summary, result.cost
    heading(summary)
    for title, side in (("original", summary.before), ("hardened", summary.after)):
        table([title, "held out, with 95% intervals"], _rows(side) + _spread_rows(summary, side.under_faults))
    if summary.guards:
        _guards(summary.guards)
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
        if search.curve:
            points = ", ".join(f"{point.alpha:g}: {point.risk_left:.0%}" for point in search.curve)
            print(f"Share of the maskable risk left by α, as fitted to the search: {points}")
    print("Not protected:", *summary.unprotected, sep="\n  - ")
    for remark in summary.remarks:
        print(remark)
    footing(summary, result.folder)


def _guards(checks: GuardChecks) -> None:
    rows = [
        [lighting, f"{harm.fired.count} of {harm.fired.trials}", str(harm.changed.count), str(harm.erased or 0)]
        for lighting, harm in checks.fault_free.items()
    ]
    columns = ["guards, without faults", "images where one fired", "with a severe change", "objects erased"]
    width = 4 - any(harm.erased is None for harm in checks.fault_free.values())
    table([*columns[:width]], [row[:width] for row in rows])
    if checks.bound_faults:
        print(f"SDC-0.1 of flips in the guards' own bounds: {checks.bound_faults}")


def inspection(result: Inspection) -> None:
    classes = "" if result.classes is None else f", {result.classes} classes"
    print(
        f"{result.model}: {len(result.layers)} layers{classes}, in {result.dtype} on an image of {_size(result.image)}"
    )
    counted = ("weight_bits", "feature_bits", "activation_bits")
    rows = [
        [
            layer.path,
            f"{layer.kernels} ({layer.protected} in TMR)" if layer.protected else str(layer.kernels),
            ", ".join(map(_size, layer.outputs)),
            f"{layer.flops / 1e6:,.1f}",
            *(f"{getattr(layer, key):,}" for key in counted),
            _engine_rule(layer),
        ]
        for layer in result.layers
    ]
    flops, *bits = (sum(getattr(layer, key) for layer in result.layers) for key in ("flops", *counted))
    rows.append(["total", "", "", f"{flops / 1e6:,.1f}", *(f"{each:,}" for each in bits), ""])
    names = ("kernels", "output", "MFLOPs", *(key.replace("_", " ") for key in counted))
    table(["layer", *(Column(name, justify="right") for name in names), "fast engine"], rows)
    for remark in filter(None, (result.unreached, result.fallback)):
        print(remark)


def _engine_rule(layer: LayerFacts) -> str:
    if layer.dense_after:
        return f"dense at {', '.join(layer.dense_after)}"
    return "by window" if layer.windowed else "tail only" if layer.in_tail else "no"


def _size(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _rows(findings: Findings) -> list[list[str]]:
    rows = [["any change (SDC)", str(findings.sdc)], ["severe (SDC-0.1)", str(findings.sdc01)]]
    if interval := findings.across_images["sdc01"]:
        rows.append(["  across images", f"{100 * interval.low:.3g}% to {100 * interval.high:.3g}%"])
    if len(sites := findings.breakdowns.site) > 1:
        rows += [[f"  {site} faults", str(rates.sdc01)] for site, rates in sites.items()]
    rows += [[f"  {cause}", str(rate)] for cause, rate in findings.breakdowns.cause.items()]
    if findings.ivmod:
        rows.append(["more mistakes (IVMOD)", str(findings.ivmod)])
    if findings.unfired:
        rows.append(["faults that never fired", f"{findings.unfired:,}, left out of every rate"])
    return [*rows, ["fault-free mAP50", map50(findings.map50, findings.map50_interval)]]


def map50(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return "none: it needs labelled objects, numbered as the model's classes are"
    return f"{100 * value:.1f}" + (f" ({100 * interval.low:.1f} to {100 * interval.high:.1f})" if interval else "")


def heading(summary: Summary) -> None:
    dtype = summary.settings.get("dtype", "float32")
    print(f"{summary.model} on {summary.data}" + ("" if dtype == "float32" else f", in simulated {dtype}"))
    if summary.synthetic:
        print("The scenes are generated: these figures show how amhr works, not how real imagery behaves.")


def footing(summary: Summary, folder: Path | None) -> None:
    print(f"Stored in {folder} ({summary.seconds:,.0f} s of work)")


def table(columns: list[str | Column], rows: list[list[str]]) -> None:
    grid = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        grid.add_row(*row)
    # Names come from the user's model, so they are never read as markup, and never cut short to fit.
    Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED).print(grid)
