"""The settings of each job, checked before any work starts. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from amhr.errors import InputError
from amhr.faults.bits import Dtype, parse_bits
from amhr.faults.fault import Site
from amhr.faults.sampling import Sampler, Sampling
from amhr.metrics.criteria import Criteria
from amhr.stored import Record

Sites = Site | Literal["all"] | Sequence[str]
Split = Literal["test", "train", "all"]
EngineName = Literal["fast", "reference"]
Method = Literal["amhr", "optimal", "uniform", "handcrafted"]
Reward = Literal["sdc"]
Ranking = Literal["weight-sum"]

MAX_TRIALS = 10_000_000
MAX_FAULTS = 1_000_000
MAX_REPEATS = 1000
MAX_EPISODES = 100_000
INJECT_TRIALS = 3000
HARDEN_TRIALS = 10_000
MIN_SEARCH_TRIALS = 2000
REPEATS = 5
ALPHA = 0.5
EPISODES = 800


@dataclass(frozen=True)
class Under:
    """As `out`: a folder in `parent` named after the job, so that the same job resumes and no other collides."""

    parent: Path


Out = str | Path | Under | None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _site_names(value: object) -> object:
    value = _listed(value)
    if not isinstance(value, list | tuple):
        return value
    names = [name for each in value for name in str(each).replace(",", " ").split()]
    return [site for name in names for site in (get_args(Site) if name == "all" else [name])]


def _in_order(sites: tuple[Site, ...]) -> tuple[Site, ...]:
    return tuple(site for site in get_args(Site) if site in sites)


Trials = Annotated[int, Field(gt=0, le=MAX_TRIALS)]
Share = Annotated[float, Field(ge=0, le=1)]


class FaultSettings(Record):
    split: Split
    images: int | None = Field(gt=0)
    dtype: Dtype
    site: Annotated[tuple[Site, ...], Field(min_length=1), BeforeValidator(_site_names), AfterValidator(_in_order)]
    bits: Annotated[str, BeforeValidator(str)]
    adjacent: int = Field(gt=0)
    sampling: Sampling
    layers: Annotated[tuple[str, ...], BeforeValidator(_listed)]
    engine: EngineName
    seed: int = Field(ge=0, lt=2**63)

    @model_validator(mode="after")
    def _bits_fit(self) -> Self:
        if self.adjacent > (count := len(parse_bits(self.bits, self.dtype))):
            raise ValueError(f"adjacent {self.adjacent}: all must lie within --bits {self.bits}, which spans {count}")
        return self

    @property
    def sampler(self) -> Sampler:
        return Sampler(parse_bits(self.bits, self.dtype), self.sampling, self.seed, adjacent=self.adjacent)


class EvalSettings(FaultSettings):
    faults: int = Field(ge=0, le=MAX_FAULTS)
    repeats: int = Field(gt=0, le=MAX_REPEATS)


class InjectSettings(FaultSettings):
    """With a `precision`, `trials` is the most that are run."""

    trials: Trials
    precision: float | None = Field(default=None, gt=0, lt=0.5)
    criteria: Criteria


class HardenSettings(InjectSettings):
    """`method` is "plan" when the user gave one. Settings that the method does not use are None."""

    method: Method | Literal["plan"]
    alpha: Share
    ratios: tuple[Share, ...] | None
    search_trials: Trials | None
    episodes: int | None = Field(gt=0, le=MAX_EPISODES)
    reward: Reward = "sdc"
    ranking: Ranking = "weight-sum"

    def resolved(self, has_plan: bool) -> Self:
        """Fill in the method's defaults, and refuse a setting that it would ignore."""
        if has_plan != (self.method == "plan"):
            raise InputError("A plan takes the place of a method. Give either --plan or --method.")
        users = {"ratios": ["handcrafted"], "search_trials": ["amhr", "optimal"], "episodes": ["amhr"]}
        for name, methods in users.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise InputError(
                    f"--{name.replace('_', '-')} needs --method {' or '.join(methods)}. Give that, or leave it out."
                )
        if self.method in users["search_trials"] and self.site == ("activation",):
            raise InputError(
                "An activation fault comes after the voter, so no choice of kernels masks it. Add another --site."
            )
        defaults = {"search_trials": min(max(3 * self.trials, MIN_SEARCH_TRIALS), MAX_TRIALS), "episodes": EPISODES}
        unset = (name for name in defaults if self.method in users[name] and getattr(self, name) is None)
        return self.model_copy(update={name: defaults[name] for name in unset})
