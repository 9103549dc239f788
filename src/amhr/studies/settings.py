"""The settings of each job, checked before any work starts. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from amhr.errors import InputError
from amhr.faults.bits import parse_bits
from amhr.faults.sampling import Sampling
from amhr.metrics.criteria import Criteria
from amhr.stored import Record

Site = Literal["feature"]
Dtype = Literal["float32"]
Split = Literal["test", "train", "all"]
EngineName = Literal["fast", "reference"]
Method = Literal["amhr", "optimal", "uniform", "handcrafted"]
Reward = Literal["sdc"]
Ranking = Literal["weight-sum"]

MAX_TRIALS = 10_000_000
MAX_EPISODES = 100_000
INJECT_TRIALS = 3000
HARDEN_TRIALS = 10_000
MIN_SEARCH_TRIALS = 2000
ALPHA = 0.5
EPISODES = 800


@dataclass(frozen=True)
class Under:
    """As `out`: a folder in `parent` named after the job, so that the same job resumes and no other collides."""

    parent: Path


Out = str | Path | Under | None


def _valid_bits(text: str) -> str:
    parse_bits(text)
    return text


def _patterns(value: object) -> object:
    return [value] if isinstance(value, str) else value


Bits = Annotated[str, BeforeValidator(str), AfterValidator(_valid_bits)]
Trials = Annotated[int, Field(gt=0, le=MAX_TRIALS)]
Share = Annotated[float, Field(ge=0, le=1)]


class ImageSettings(Record):
    split: Split = "test"
    images: int | None = Field(default=None, gt=0)
    dtype: Dtype = "float32"


class InjectSettings(ImageSettings):
    trials: Trials
    site: Site
    bits: Bits
    sampling: Sampling
    layers: Annotated[tuple[str, ...], BeforeValidator(_patterns)]
    engine: EngineName
    seed: int = Field(ge=0, lt=2**63)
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
        defaults = {"search_trials": min(max(3 * self.trials, MIN_SEARCH_TRIALS), MAX_TRIALS), "episodes": EPISODES}
        unset = (name for name in defaults if self.method in users[name] and getattr(self, name) is None)
        return self.model_copy(update={name: defaults[name] for name in unset})
