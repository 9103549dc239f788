"""Hold `amhr mission` against a direct simulation: `python -m benchmarks.mission demo`, or `ssd --hardened FILE`."""

from pathlib import Path
from typing import Annotated

import typer

import amhr
from amhr.cli.mission import print_mission
from amhr.cli.progress import progress_bars
from amhr.studies.flight import DAY, show_time
from amhr.studies.mission import before_and_after
from amhr.studies.settings import Under
from benchmarks import reference
from benchmarks.hardening import every
from benchmarks.simulation import fly

EXAMPLE = {"upset_rate": 4e-7, "inferences_per_day": 10_000, "inference_time": 0.2, "scrub_interval": 3600}
# The upset rate, the scrub interval and the inference's time. In the last, flips in activations outnumber the weights'.
DEMO_FLIGHTS = [(4e-7, DAY, 0.2), (4e-7, 10 * DAY, 0.2), (4e-7, 50 * DAY, 0.2), (4e-7, 200 * DAY, 0.2), (0.2, 0.01, 1)]
SSD_FLIGHTS = [(4e-7, 6 * 3600, 0.2)]
CASES = {
    "demo": (DEMO_FLIGHTS, {"trials": 12_000, "scrubs": 1000, "inferences": 2, "step": 3}),
    "ssd": (SSD_FLIGHTS, {"trials": 1600, "scrubs": 150, "inferences": 2, "step": 10}),
}


def main(
    case: Annotated[str, typer.Argument(help="demo or ssd")],
    hardened: Annotated[Path | None, typer.Option(help="A hardened.safetensors. The demo makes its own.")] = None,
    out: Path = Path("runs"),
) -> None:
    flights, size = CASES[case]
    data = amhr.load_dataset("builtin:demo" if case == "demo" else reference.root() / "data/nwpu-vhr10")
    data = every(size["step"], data)
    with progress_bars() as progress:
        if hardened is None:
            plain = amhr.load_detector("builtin:demo") if case == "demo" else reference.load(case)[0]
            hardened = amhr.harden(plain, data, trials=600, out=Under(out), progress=progress).folder
            hardened /= "hardened.safetensors"
        detector = amhr.load_detector(hardened)
        example = amhr.mission(detector, data, **EXAMPLE, trials=size["trials"], out=Under(out), progress=progress)
    print_mission(example)
    print("| upset rate | scrub | model | flips a scrub | error | `mission`, % | simulated, % | inside | overlap |")
    for number, (rate, interval, seconds) in enumerate(flights):
        flight = EXAMPLE | {"upset_rate": rate, "scrub_interval": interval, "inference_time": seconds}
        forecast = amhr.mission(detector, data, **flight, trials=size["trials"], trials_from=example.folder)
        models = before_and_after(detector, None).items()
        for (name, model), outlook in zip(models, (forecast.before, forecast.after), strict=True):
            *simulated, reloads = fly(
                model,
                data.test,
                upset_rate=rate,
                scrub_interval=interval,
                inference_time=outlook.inference_time,
                scrubs=size["scrubs"],
                inferences=size["inferences"],
                seed=number,
            )
            head = f"| {rate:g} | {show_time(interval)} | {name} | {outlook.weight_flips_per_scrub:.3g} |"
            expected = outlook.total.corrupted_share, outlook.total.severe_share
            for error, share, seen in zip(("SDC", "SDC-0.1"), expected, simulated, strict=True):
                inside, overlap = share.low <= seen[0] <= share.high, share.low <= seen[2] and seen[1] <= share.high
                cells = error, _percent(share.value, share.low, share.high), _percent(*seen), inside, overlap
                print(head, " | ".join(map(str, cells)), "|", flush=True)
            if outlook.reloads_per_day is not None:
                print(head, f"reloads | {outlook.reloads_per_day * size['scrubs'] * interval / DAY:.1f} | {reloads} |")


def _percent(*shares: float) -> str:
    return "{:.3g} ({:.3g} to {:.3g})".format(*(100 * each for each in shares))


if __name__ == "__main__":
    typer.run(main)
