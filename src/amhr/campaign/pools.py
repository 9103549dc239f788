"""Try many weight flips in one inference, and halve the pools that end in a severe error until the cause is found.

Where severe errors are rare, one inference clears a whole pool. It also shows the errors that take several flips.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched

import pyarrow as pa

from amhr.campaign.campaign import Campaign
from amhr.campaign.folder import part
from amhr.engine.base import Visit
from amhr.faults.fault import Fault
from amhr.faults.sampling import Sampler
from amhr.metrics.verdict import Verdict, judge

POOLS = pa.schema(
    {"image": pa.string()} | dict.fromkeys(["flips", "alone", "jointly", "pairs", "pair_sdc"], pa.int64())
)
MAX_POOL = 256
_POOLS_PER_SAVE = 16
_POOLS_PER_DOUBLING = 5


def find_causes[F](faults: Sequence[F], is_severe: Callable[[Sequence[F]], bool]) -> list[Sequence[F]]:
    """Return the faults that are severe alone, each by itself, and the groups that are severe while neither half is."""
    if not is_severe(faults):
        return []
    halves = (faults[: len(faults) // 2], faults[len(faults) // 2 :]) if len(faults) > 1 else ()
    return [cause for half in halves for cause in find_causes(half, is_severe)] or [faults]


def count_pairs[F](faults: Sequence[F], is_corrupted: Callable[[Sequence[F]], bool]) -> tuple[int, int]:
    """Double the flips until they corrupt the output. Return the pairs that were tried, and 1 if it took a pair.

    A pool is sized for severe errors, and lesser ones are too common in it to trace. Each doubling tries the pairs
    between two halves that are harmless apart. Where they fail, half are taken to have been tried.
    """
    pairs, half = 0, 1
    while 2 * half <= len(faults) and not is_corrupted(faults[: 2 * half]):
        pairs, half = pairs + half**2, 2 * half
    if 2 * half > len(faults) or is_corrupted(faults[half : 2 * half]) or (half == 1 and is_corrupted(faults[:1])):
        return pairs, 0
    return pairs + (half**2 + 1) // 2, 1


def run_pools(
    campaign: Campaign, sampler: Sampler, images: Sequence[int], rounds: int, size: int
) -> Iterator[pa.Table]:
    """Yield a row for each of an image's `rounds` pools, running those that the folder does not hold yet."""
    for turn, image in enumerate(images):
        visit, sample = None, campaign.samples[image]
        for numbers in batched(range(rounds), _POOLS_PER_SAVE):
            name = part(campaign.name, f"pools-{image}-{numbers[0]}.parquet")
            if not campaign.folder.has(name):
                visit = visit or campaign.engine.visit(sample.image())
                shapes, rows = campaign.engine.exposure.weight_shapes, []
                for number in numbers:
                    faults = sampler.draw(shapes, "weight", image, range(number * size, (number + 1) * size))
                    more: Sequence[Fault] = ()
                    if (turn * rounds + number) % _POOLS_PER_DOUBLING == 0:
                        draws = range(number * MAX_POOL, (number + 1) * MAX_POOL)
                        more = replace(sampler, stream=sampler.stream + 1).draw(shapes, "weight", image, draws)
                    rows.append({"image": sample.name, "flips": size} | _count(campaign, visit, faults, more))
                campaign.folder.write_table(name, pa.Table.from_pylist(rows, POOLS))
            yield campaign.folder.read_table(name)


def _count(campaign: Campaign, visit: Visit, pool: Sequence[Fault], more: Sequence[Fault]) -> dict[str, int]:
    def verdict(faults: Sequence[Fault]) -> Verdict:
        return judge(visit.golden, visit.run_together(faults), campaign.criteria)

    causes = find_causes(pool, lambda some: verdict(some).sdc01)
    alone, (pairs, events) = sum(len(cause) == 1 for cause in causes), count_pairs(more, lambda some: verdict(some).sdc)
    return {"alone": alone, "jointly": len(causes) - alone, "pairs": pairs, "pair_sdc": events}
