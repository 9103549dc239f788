"""Print a mission's forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amhr.cli import render
from amhr.studies.flight import show_time

if TYPE_CHECKING:
    from amhr.metrics.hazard import Estimate
    from amhr.studies.mission import Mission
    from amhr.studies.outlook import Outlook


def print_mission(result: Mission) -> None:
    summary = result.summary
    outlooks = {"original": summary.before} | ({"hardened": summary.after} if summary.after else {})
    render.heading(summary)
    for name, outlook in outlooks.items():
        columns = [f"{name}, with 95% intervals", "corrupted (SDC)", "severe (SDC-0.1)", "severe errors a day"]
        rows = [
            [part, _share(each.corrupted_share), _share(each.severe_share), _estimate(each.severe_per_day)]
            for part, each in (
                ("weights", outlook.weights),
                ("activations", outlook.activations),
                ("all", outlook.total),
            )
        ]
        render.table([*columns], rows)
    facts = [_facts(outlook) for outlook in outlooks.values()]
    rows = [[key, *(each[key] for each in facts)] for key in facts[0]]
    render.table(["", *outlooks], [row for row in rows if any(row[1:])])
    if summary.reduction and summary.reduction.low:
        print(f"Fewer severe errors: {summary.reduction}")
    print(f"Scrub interval for a target of {summary.settings['target']:,.10g} severe a day:")
    for name, outlook in outlooks.items():
        advice = outlook.recommendation
        print(f"  - {name}: {show_time(advice.scrub_interval) if advice.scrub_interval else 'none'}; {advice.reason}.")
    for remark in summary.remarks:
        print(remark)
    print("Assumptions:", *summary.assumptions, sep="\n  - ")
    print(f"For other rates, times or targets, add --trials-from {result.folder}, and no trial is run again.")
    render.footing(summary, result.folder)


def _facts(outlook: Outlook) -> dict[str, str]:
    memory, rates, reloads = outlook.memory, outlook.per_flip, outlook.reloads_per_day
    return {
        "weight bits": f"{memory.weight_bits:,}",
        "  in replicas": f"{memory.replica_bits:,}" if memory.replica_bits else "",
        "  in guards": f"{memory.guard_bits:,}" if memory.guard_bits else "",
        "  flips a day": _number(outlook.weight_flips_per_day),
        "  flips from scrub to scrub": _number(outlook.weight_flips_per_scrub),
        "  severe, for each flip": str(rates.weight_sdc01),
        "  severe only together": f"{rates.weight_jointly.count:,}, in pools of {rates.pool_size}",
        "  blocks a day beyond repair": "" if reloads is None else _number(reloads),
        "activation bits alive, on average": f"{memory.activation_bits:,.0f}",
        "  flips a day ": _number(outlook.activation_flips_per_day),
        "  severe, for each flip ": str(rates.activation_sdc01),
    }


def _share(share: Estimate) -> str:
    return _estimate(share.times(100), "%")


def _estimate(estimate: Estimate, unit: str = "") -> str:
    return f"{_number(estimate.value)}{unit} ({_number(estimate.low)} to {_number(estimate.high)})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
