"""Try many weight flips in one inference, and halve the pools that end in a severe error until the cause is found.

Where severe errors are rare, one inference clears a whole pool. It also shows the errors that take several flips.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import pyarrow as pa

from amhr.campaign.campaign import Campaign
from amhr.campaign.folder import part
from amhr.engine.base import Visit
from amhr.faults.fault import Fault
from amhr.faults.sampling import Sampler
from amhr.metrics.verdict import judge

POOLS = pa.schema({"image": pa.string(), "flips": pa.int64(), "alone": pa.int64(), "jointly": pa.int64()})
_POOLS_PER_SAVE = 16


def find_causes[F](faults: Sequence[F], is_severe: Callable[[Sequence[F]], bool]) -> list[Sequence[F]]:
    """Return the faults that are severe alone, each by itself, and the groups that are severe while neither half is."""
    if not is_severe(faults):
        return []
    halves = (faults[: len(faults) // 2], faults[len(faults) // 2 :]) if len(faults) > 1 else ()
    return [cause for half in halves for cause in find_causes(half, is_severe)] or [faults]


def run_pools(
    campaign: Campaign, sampler: Sampler, images: Sequence[int], rounds: int, size: int
) -> Iterator[pa.Table]:
    """Yield a row for each of an image's `rounds` pools, running those that the folder does not hold yet."""
    for image in images:
        visit, sample = None, campaign.samples[image]
        for numbers in batched(range(rounds), _POOLS_PER_SAVE):
            name = part(campaign.name, f"pools-{image}-{numbers[0]}.parquet")
            if not campaign.folder.has(name):
                visit = visit or campaign.engine.visit(sample.image())
                shapes, rows = campaign.engine.exposure.weight_shapes, []
                for number in numbers:
                    faults = sampler.draw(shapes, "weight", image, range(number * size, (number + 1) * size))
                    rows.append({"image": sample.name, "flips": size} | _count_causes(campaign, visit, faults))
                campaign.folder.write_table(name, pa.Table.from_pylist(rows, POOLS))
            yield campaign.folder.read_table(name)


def _count_causes(campaign: Campaign, visit: Visit, faults: Sequence[Fault]) -> dict[str, int]:
    causes = find_causes(faults, lambda some: judge(visit.golden, visit.run_together(some), campaign.criteria).sdc01)
    alone = sum(len(cause) == 1 for cause in causes)
    return {"alone": alone, "jointly": len(causes) - alone}
