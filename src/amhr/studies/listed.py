"""Square a given list of faults with a job's settings. An option may agree with the list, but never change it."""

from typing import Any

from amhr.campaign.fault_list import FaultList
from amhr.data.dataset import Dataset, Sample
from amhr.engine.layers import matches
from amhr.errors import InputError, suggestion
from amhr.faults.bits import WIDTHS
from amhr.studies.settings import InjectSettings


def listed_defaults(listed: FaultList, images: int | None) -> dict[str, Any]:
    """Return the settings that the list implies."""
    faults = listed.faults
    implied = {"trials": len(faults), "site": list({fault.place.site for fault in faults})}
    return implied | ({"dtype": listed.dtype} if listed.dtype else {}) | ({} if images else {"split": "all"})


def listed_samples(listed: FaultList, data: Dataset, settings: InjectSettings) -> list[Sample]:
    """Return the list's images, in its order, having refused any setting that contradicts it."""
    if settings.precision is not None or settings.trials != len(listed.faults):
        raise InputError(f"All {len(listed.faults):,} listed faults are run. Leave out --trials and --precision.")
    if listed.dtype not in (None, settings.dtype):
        raise InputError(f"{listed.name} counts its bits in {listed.dtype}. Leave out --dtype.")
    width, bits = WIDTHS[settings.dtype], settings.sampler.bits
    listed.require(lambda each: 0 <= each.bit <= width - each.adjacent, f"needs bits from 0 to {width - 1}")
    for option, agrees in {
        "bits": lambda each: each.bit in bits,
        "adjacent": lambda each: settings.adjacent in (1, each.adjacent),
        "site": lambda each: each.place.site in settings.site,
        "layers": lambda each: matches(each.place.layer, settings.layers),
    }.items():
        listed.require(agrees, f"lies outside --{option}. Leave that out, or filter the list")
    known = {sample.name: sample for sample in data.split(settings.split, settings.images)}
    for name in listed.by_image:
        if name not in known:
            elsewhere = any(sample.name == name for sample in data.all)
            way_out = " Leave out --split and --images." if elsewhere else suggestion(name, known)
            raise InputError(
                f"{listed.name} names the image {name!r}, which is not among those of {data.name}.{way_out}"
            )
    return [known[name] for name in listed.by_image]
