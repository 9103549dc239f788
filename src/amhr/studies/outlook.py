"""What to expect of one model in flight, and how often to scrub it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from scipy.optimize import brentq
from scipy.special import gammainc

from amhr.metrics.hazard import AGES, Cause, Estimate, Tally, jointly, singly, spoiled_share
from amhr.metrics.intervals import Rate
from amhr.protect.check_words import BLOCK_BYTES
from amhr.stored import Record
from amhr.studies.flight import DAY, Flight, rounded_down, show_time
from amhr.studies.vulnerability import CHECK_WORD_BITS, Evidence, Memory

Limit = Literal["target", "pools", "activations", "weights", "trials"]


class Errors(Record):
    """Inferences that are corrupted (SDC) or severely wrong (SDC-0.1): their share of all, and their number a day."""

    corrupted_share: Estimate
    corrupted_per_day: Estimate
    severe_share: Estimate
    severe_per_day: Estimate


class Recommendation(Record):
    """The longest scrub interval, in seconds, at which the upper end of the severe errors a day meets the target.

    It is None when there is none. `limit` names what keeps it from being longer, and `reason` says so in words.
    """

    scrub_interval: float | None
    limit: Limit
    reason: str


class PerFlip(Record):
    """`weight_sdc01` takes in the pools' flips. `weight_jointly` has the severe errors that took several of those."""

    weight_sdc: Rate
    weight_sdc01: Rate
    weight_jointly: Rate
    activation_sdc: Rate
    activation_sdc01: Rate
    pool_size: int


class Outlook(Record):
    """`reloads_per_day` counts the blocks that check words cannot repair, and is None without check words."""

    weights: Errors
    activations: Errors
    total: Errors
    recommendation: Recommendation
    inference_time: float
    weight_flips_per_day: float
    weight_flips_per_scrub: float
    activation_flips_per_day: float
    reloads_per_day: float | None
    memory: Memory
    per_flip: PerFlip
    fallback: str | None


@dataclass(frozen=True)
class Forecast:
    """`seconds` is this model's time for an inference."""

    flight: Flight
    memory: Memory
    evidence: Evidence
    seconds: float

    def outlook(self, fallback: str | None) -> Outlook:
        flight, interval = self.flight, self.flight.scrub_interval
        weights = self._corrupting(interval), self._severe(interval)
        activations = [self._in_buffers("sdc")], [self._in_buffers("sdc01")]
        return Outlook(
            weights=self._errors(*weights),
            activations=self._errors(*activations),
            total=self._errors(weights[0] + activations[0], weights[1] + activations[1]),
            recommendation=self._recommend(),
            inference_time=self.seconds,
            weight_flips_per_day=self._weight_flips(DAY),
            weight_flips_per_scrub=self._weight_flips(interval),
            activation_flips_per_day=self._buffer_flips * flight.inferences_per_day,
            reloads_per_day=self._reloads(),
            memory=self.memory,
            per_flip=PerFlip(
                **{
                    name: Rate.of(int(each.events.sum()), int(each.flips.sum())) for name, each in self._tallies.items()
                },
                pool_size=self.evidence.pool_size,
            ),
            fallback=fallback,
        )

    @cached_property
    def _tallies(self) -> dict[str, Tally]:
        evidence = self.evidence
        return {
            "weight_sdc": evidence.single("sdc", weights=True),
            "weight_sdc01": evidence.single("sdc01", weights=True) + evidence.pooled("alone"),
            "weight_jointly": evidence.pooled("jointly"),
            "activation_sdc": evidence.single("sdc", weights=False),
            "activation_sdc01": evidence.single("sdc01", weights=False),
        }

    def _weight_flips(self, seconds: float) -> float:
        return self.flight.upset_rate * self.memory.weight_bits * seconds / DAY

    @property
    def _buffer_flips(self) -> float:
        return self.flight.upset_rate * self.memory.activation_bits * self.seconds / DAY

    def _in_buffers(self, verdict: str) -> Cause:
        return singly(self._tallies[f"activation_{verdict}"], self._buffer_flips)

    def _corrupting(self, interval: float) -> list[Cause]:
        flips, pairs = self._weight_flips(interval) * AGES, self.evidence.pooled("pair_sdc", among="pairs")
        causes = [singly(self._tallies["weight_sdc"], flips)]
        # No pair is tried only where nearly every flip corrupts by itself.
        return [*causes, singly(pairs, flips**2 / 2)] if pairs.flips.any() else causes

    def _severe(self, interval: float) -> list[Cause]:
        flips, tallies = self._weight_flips(interval) * AGES, self._tallies
        return [
            singly(tallies["weight_sdc01"], flips),
            jointly(tallies["weight_jointly"], flips, self.evidence.pool_size),
        ]

    def _errors(self, corrupting: list[Cause], severe: list[Cause]) -> Errors:
        shares = {"corrupted": spoiled_share(corrupting), "severe": spoiled_share(severe)}
        # A severe error is a corruption too, but the two rest on different trials.
        shares["corrupted"] = Estimate(
            **{end: max(at, getattr(shares["severe"], end)) for end, at in shares["corrupted"]}
        )
        return Errors(
            **{f"{name}_share": share for name, share in shares.items()},
            **{f"{name}_per_day": share.times(self.flight.inferences_per_day) for name, share in shares.items()},
        )

    def _reloads(self) -> float | None:
        if not (blocks := self.memory.check_word_bits // CHECK_WORD_BITS):
            return None
        days = self.flight.scrub_interval / DAY
        two_or_more = gammainc(2, self.flight.upset_rate * (8 * BLOCK_BYTES + CHECK_WORD_BITS) * days)
        return blocks * two_or_more / days

    def _recommend(self) -> Recommendation:
        """Look between one inference's time and the interval in which a pool's worth of flips builds up."""
        target, count, pool = self.flight.target, self.flight.inferences_per_day, self.evidence.pool_size

        def severe(interval: float) -> Estimate:
            return spoiled_share([*self._severe(interval), self._in_buffers("sdc01")]).times(count)

        shortest, longest = self.seconds, max(pool / self._weight_flips(1), self.seconds)
        if severe(longest).high <= target:
            reason = f"a longer one may do, but more flips would build up than the {pool} that were tried together"
            return Recommendation(scrub_interval=rounded_down(longest), limit="pools", reason=reason)
        if (least := severe(shortest)).high < target:
            found = brentq(lambda log: severe(math.exp(log)).high - target, math.log(shortest), math.log(longest))
            reason = "the longest at which the interval's upper end meets the target"
            return Recommendation(scrub_interval=rounded_down(math.exp(found)), limit="target", reason=reason)
        buffers = spoiled_share([self._in_buffers("sdc01")]).times(count)
        limit: Limit = "activations" if buffers.low > target else "weights" if least.low > target else "trials"
        always = f"even a scrub before every inference ({show_time(shortest)})"
        reasons = {
            "activations": f"activations alone cause {buffers.value:.3g} a day, and no scrub reaches them",
            "weights": f"{always} leaves {least.value:.3g} a day",
            "trials": f"for {always}, these trials show only that there are at most {least.high:.3g} a day. "
            "More --trials would narrow that",
        }
        return Recommendation(scrub_interval=None, limit=limit, reason=reasons[limit])
