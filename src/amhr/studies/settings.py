"""The settings of each job, checked before any work starts. Nothing here imports torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from amhr.errors import InputError
from amhr.faults.bits import WIDTHS, Dtype, is_integer, parse_bits
from amhr.faults.fault import Site
from amhr.faults.sampling import Sampler, Sampling
from amhr.metrics.criteria import Criteria
from amhr.stored import Record

Sites = Site | Literal["all"] | Sequence[str]
Split = Literal["test", "train", "all"]
EngineName = Literal["fast", "reference"]
Method = Literal["auto", "amhr", "optimal", "uniform", "handcrafted", "guard"]
Reward = Literal["sdc", "merr"]
Ranking = Literal["weight-sum", "measured", "hessian", "entropy"]

ExportDtype = Literal["float32", "float16"]

TMR_METHODS = ("amhr", "optimal", "uniform", "handcrafted")

MAX_TRIALS = 10_000_000
MAX_FAULTS = 1_000_000
MAX_REPEATS = 1000
MAX_EPISODES = 100_000
MAX_SIDE = 8192
INJECT_TRIALS = 3000
HARDEN_TRIALS = 10_000
MIN_SEARCH_TRIALS = 2000
REPEATS = 5
ALPHA = 0.5
AUTO_ALPHA = 0.05
AUTO_SEARCH_TRIALS = 6000
EPISODES = 800
MERR_FAULTS = 2000
REWARD_IMAGES = 16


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


def _sides(value: object) -> object:
    if isinstance(value, str | int):
        sides = re.split(r"\s*[x×,]\s*|\s+", str(value).strip().casefold())
        if len(sides) > 2 or not all(side.isdecimal() for side in sides):
            raise ValueError("give a height and a width, as 600x800, or one number for both")
        return sides[0], sides[-1]
    return value


Side = Annotated[int, Field(ge=32, le=MAX_SIDE)]
Trials = Annotated[int, Field(gt=0, le=MAX_TRIALS)]
Share = Annotated[float, Field(ge=0, le=1)]


class ExportSettings(Record):
    dtype: ExportDtype
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_sides)]
    trunk: bool
    runtime: Annotated[tuple[Literal["onnxruntime", "openvino"], ...], BeforeValidator(_listed)]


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
    max_latency: float | None = Field(ge=1)
    ranking: Ranking | None
    ratios: tuple[Share, ...] | None
    search_trials: Trials | None
    episodes: int | None = Field(gt=0, le=MAX_EPISODES)
    reward: Reward
    reward_images: int | None = Field(gt=0)
    exact_reward: bool
    faults: int | None = Field(gt=0, le=MAX_FAULTS)
    repeats: int | None = Field(gt=0, le=MAX_REPEATS)

    @classmethod
    def resolved(cls, given: dict[str, Any]) -> Self:
        """Take `harden`'s arguments, fill in the method's defaults, and refuse a setting that it would ignore."""
        if given["plan"] is not None and given["method"] is not None:
            raise InputError("A plan takes the place of a method. Give either --plan or --method.")
        method = "plan" if given["plan"] is not None else given["method"] or "auto"
        if method == "plan" and given["plan"] is None:
            raise InputError("Give the plan itself with --plan FILE, and leave out --method.")
        implied = {
            "alpha": {"auto": AUTO_ALPHA, "guard": 0.0, "plan": 1.0}.get(str(method), ALPHA),
            "site": "feature" if method in TMR_METHODS else "all",
        }
        implied = {name: value for name, value in implied.items() if given[name] is None}
        settings = cls.among(given | implied | {"method": method, "split": "test"})

        merr, maskable = settings.reward == "merr", settings.site != ("activation",)
        searches = method in ("amhr", "optimal") or (settings.ranking == "measured" and method in TMR_METHODS)
        if searches and not maskable:
            raise InputError(
                "An activation fault comes after the voter, so no choice of kernels masks it. Add another --site."
            )
        most = AUTO_SEARCH_TRIALS if method == "auto" else MAX_TRIALS
        search_trials = min(max(3 * settings.trials, MIN_SEARCH_TRIALS), most)
        uses: dict[str, tuple[bool, object, str]] = {  # whether it is used, its default, and what it needs
            "max_latency": (method == "auto", None, "--method auto"),
            "ranking": (method in TMR_METHODS, "weight-sum", f"--method {' or '.join(TMR_METHODS)}"),
            "ratios": (method == "handcrafted", None, "--method handcrafted"),
            "search_from": (searches, None, "--method amhr or optimal, or --ranking measured"),
            "search_trials": (searches or (method == "auto" and maskable), search_trials, "a method that searches"),
            "episodes": (method == "amhr", EPISODES, "--method amhr"),
            "reward_images": (merr, REWARD_IMAGES, "--reward merr"),
            "exact_reward": (merr, False, "--reward merr"),
            "faults": (True, MERR_FAULTS if merr else None, ""),
            "repeats": (merr or settings.faults is not None, REPEATS, "--faults M"),
        }
        for name, (used, _, need) in uses.items():
            if given[name] and not used:
                raise InputError(f"--{name.replace('_', '-')} needs {need}. Give that, or leave it out.")
        if merr and method != "amhr":
            raise InputError("--reward merr needs --method amhr. Give that, or leave it out.")
        if method == "guard" and settings.alpha:
            raise InputError("--method guard has no TMR for --alpha to pay for. Use --method auto, or leave it out.")
        unset = {name: default for name, (used, default, _) in uses.items() if used and given[name] is None}
        return settings.model_copy(update={name: value for name, value in unset.items() if value is not None})

    @property
    def reads_training(self) -> bool:
        return bool(self.search_trials) or self.method in ("auto", "guard") or self.ranking in ("hessian", "entropy")

    def for_search(self) -> Self:
        sites = tuple(site for site in self.site if site != "activation")  # no TMR masks those
        return self.model_copy(update={"trials": self.search_trials, "bits": self._search_bits(), "site": sites})

    def _search_bits(self) -> str:
        """As in the paper, the search looks at the worst case: nearly every severe error comes from an exponent bit.

        Behind guards the sign is worse, as it turns a low class score into a high one that is within range. So `auto`
        plans for both, even when the verification is to flip fewer bits.
        """
        if is_integer(self.dtype):
            return self.bits
        bits = "exponent" if self.bits == "all" and self.adjacent == 1 else self.bits
        if self.method != "auto":
            return bits
        lowest = min(parse_bits(each, self.dtype).start for each in (bits, "exponent"))
        return f"{lowest}-{WIDTHS[self.dtype] - 1}"
