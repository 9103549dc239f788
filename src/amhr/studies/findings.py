"""Count what a campaign found."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from amhr.errors import InputError
from amhr.metrics.intervals import Interval, Rate, rate_across_images
from amhr.stored import Record


class Rates(Record):
    sdc: Rate
    sdc01: Rate


class Breakdowns(Record):
    """Each rate is over its own group's trials. A cause's is over all trials, so the causes add up to SDC-0.1."""

    site: dict[str, Rates]
    block: dict[str, Rates]
    layer: dict[str, Rates]
    bit: dict[str, Rates]
    cause: dict[str, Rate]


class Counts(Rates):
    """`across_images` says how far each rate carries to other scenes. `unfired` trials are in no rate."""

    ivmod: Rate | None
    across_images: dict[str, Interval | None]
    breakdowns: Breakdowns
    unfired: int


class Findings(Counts):
    """`map50` is fault-free, and None where the labels do not fit. `fallback` says why the fast engine did not run."""

    map50: float | None
    map50_interval: Interval | None
    fallback: str | None


def count_trials(trials: pa.Table, planned: int, layers: Sequence[str]) -> Counts:
    """`layers` gives the order of the breakdowns."""
    if not len(trials):
        raise InputError(
            f"None of the {planned:,} faults could fire: their layers had nothing to work on in these images, as RoI "
            "layers without proposals. Choose other --layers or images."
        )
    image = trials["image"].combine_chunks().dictionary_encode().indices.to_numpy()
    events = {key: np.bincount(image, weights=trials[key].to_numpy()) for key in ("sdc", "sdc01")}
    causes = sorted((each["values"], each["counts"]) for each in trials["cause"].drop_null().value_counts().to_pylist())
    pairs = trials.group_by(["layer", "block"]).aggregate([]).to_pydict()
    blocks = dict(zip(pairs["layer"], pairs["block"], strict=True))
    return Counts(
        sdc=rate_of(trials, "sdc"),
        sdc01=rate_of(trials, "sdc01"),
        ivmod=None if trials["ivmod"].null_count else rate_of(trials, "ivmod"),
        across_images={key: rate_across_images(counts, np.bincount(image)) for key, counts in events.items()},
        breakdowns=Breakdowns(
            site=_by(trials, "site"),
            block=_by(trials, "block", [blocks[layer] for layer in layers if layer in blocks]),
            layer=_by(trials, "layer", layers),
            bit=_by(trials, "bit"),
            cause={cause: Rate.of(count, len(trials)) for cause, count in causes},
        ),
        unfired=planned - len(trials),
    )


def rate_of(trials: pa.Table, column: str) -> Rate:
    return Rate.of(int(trials[column].to_numpy().sum()), len(trials))


def _by(trials: pa.Table, key: str, order: Sequence[str] = ()) -> dict[str, Rates]:
    groups = trials.group_by(key).aggregate([("sdc", "sum"), ("sdc01", "sum"), ([], "count_all")])
    rates = {
        str(row[key]): Rates(**{name: Rate.of(row[f"{name}_sum"], row["count_all"]) for name in ("sdc", "sdc01")})
        for row in groups.sort_by(key).to_pylist()
    }
    return {name: rates[name] for name in order or rates if name in rates}
