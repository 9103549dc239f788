"""Verify each method on the reference detectors: `python -m benchmarks.hardening COMMAND`.

`harden` makes each model, with a token verification. `inject` then measures it, and the original once for all of them.
A model with guards also takes flips in their bounds, so its faults are not the original's; the bound of a reduction
does not need them to be. All of it is stored in `out`, and resumes.
"""

from dataclasses import replace
from pathlib import Path

import typer

import amhr
from amhr.metrics.intervals import Reduction
from amhr.studies.settings import AUTO_SEARCH_TRIALS
from benchmarks import reference

OUT = Path("runs/hardening")
EXPONENT = {"bits": "exponent", "sampling": "layer"}
VGG16 = {"site": "feature", "layers": reference.VGG16_LAYERS}
TOKEN = {"trials": 300}
TOKEN_STEP = 100
RANKINGS = ("weight-sum", "measured", "hessian", "entropy")
ROWS = [
    *(f"optimal:{ranking}" for ranking in RANKINGS),
    "amhr:weight-sum",
    "amhr:measured",
    "uniform:weight-sum",
    "handcrafted:weight-sum",
    "guard",
    "auto",
]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def automatic(model: str, out: Path):
    job = TOKEN | {"search_trials": AUTO_SEARCH_TRIALS}
    return amhr.harden(*reference.load(model), **job, out=out / f"{model}-auto")


def every(step: int, data):
    return replace(data, test=data.test[::step])


def measure(model, data, faults: dict, out: Path):
    result = amhr.inject(model, data, **faults, out=out)
    assert result.summary.fallback is None, result.summary.fallback
    return result


def compare(name: str, before, after, cost) -> None:
    print(f"{name}: {before.sdc01} to {after.sdc01}: {Reduction.between(before.sdc01, after.sdc01)}")
    for site, rates in before.breakdowns.site.items():
        left = after.breakdowns.site[site].sdc01
        print(f"  {site}: {rates.sdc01} to {left}: {Reduction.between(rates.sdc01, left)}")
    print(f"  mAP50 {100 * before.summary.map50:.2f} to {100 * after.summary.map50:.2f}; {cost}", flush=True)


@app.command()
def auto(model: str, trials: int = 30_000, original_trials: int = 30_000, out: Path = OUT) -> None:
    """The default method, against exponent flips at all three sites of every layer."""
    detector, data = reference.load(model)
    result, faults = automatic(model, out), EXPONENT | {"site": "all"}
    after = measure(result.model, data, faults | {"trials": trials}, out / f"{model}-auto-{trials}")
    before = measure(detector, data, faults | {"trials": original_trials}, out / f"{model}-original-{original_trials}")
    compare(f"{model}-auto", before, after, result.cost)
    print(result.summary.guards)


@app.command()
def table(row: list[str] = tuple(ROWS), trials: int = 7800, step: int = 5, out: Path = OUT) -> None:
    """Every method and ranking on the SSD's 13 VGG16 layers, from one search campaign, on every `step`th test image."""
    detector, data = reference.load("ssd")
    job, shared = EXPONENT | VGG16 | TOKEN, out / "ssd-optimal-weight-sum"
    faults, size = EXPONENT | VGG16 | {"trials": trials}, f"{trials}-{step}"
    before = measure(detector, every(step, data), faults, out / f"ssd-original-{size}")
    for each in row:
        method, _, ranking = each.partition(":")
        folder, options = out / f"ssd-{method}-{ranking or 'vgg16'}", {"method": method, "ranking": ranking or None}
        if method in ("optimal", "amhr"):
            options |= {"search_trials": 30_000} if folder == shared else {"search_from": shared}
        elif method == "auto":
            options |= {"search_trials": AUTO_SEARCH_TRIALS}
        result = amhr.harden(detector, every(TOKEN_STEP, data), **job, **options, out=folder)
        after = measure(result.model, every(step, data), faults, out / f"{folder.name}-{size}")
        compare(folder.name, before, after, result.cost)


@app.command()
def flood(
    model: str, sampling: str = "element", vgg16: bool = False, flips: int = 10_000, repeats: int = 2, out: Path = OUT
) -> None:
    """mAP50 of the default method under many feature flips, on every third test image."""
    faults = {"faults": flips, "repeats": repeats, "sampling": sampling} | (VGG16 if vgg16 else {})
    name = f"{model}-auto-{sampling}-{'vgg16' if vgg16 else 'all'}"
    under_flips(name, automatic(model, out).model, every(3, reference.load(model)[1]), faults, out)


@app.command()
def merr(flips: int = 950, repeats: int = 5, out: Path = OUT) -> None:
    """R_merr against uniform TMR on the SSD's 13 VGG16 layers, on every fifth test image."""
    detector, data = reference.load("ssd")
    job = VGG16 | {"sampling": "layer"}
    few, agent = (
        every(TOKEN_STEP, data),
        {"method": "amhr", "reward": "merr", "search_trials": 6000, "reward_images": 8},
    )
    for name, options in {"merr": agent, "uniform": {}}.items():
        result = amhr.harden(detector, few, **{"method": name} | job | TOKEN | options, out=out / f"ssd-many-{name}")
        under_flips(f"ssd-{name}", result.model, every(5, data), job | {"faults": flips, "repeats": repeats}, out)


def under_flips(name: str, model, data, faults: dict, out: Path) -> None:
    folder = out / f"{name}-{faults['faults']}-flips"
    summary = amhr.evaluate(model, data, **faults, engine="reference", out=folder).summary
    repeats = ", ".join(f"{100 * value:.1f}" for value in summary.under_faults.values)
    print(f"{name}: mAP50 {100 * summary.fault_free_map50:.1f} to {100 * summary.map50:.1f} ({repeats})", flush=True)


if __name__ == "__main__":
    app()
