"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amhr.faults import sampling
from amhr.studies import settings

_MODEL, _FAULTS, _SEVERE, _SEARCH = "Model and images", "Faults", "What counts as a severe error", "Hardening"

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="torchvision:NAME, a hardened .safetensors file, file.py:factory, package.module:factory or builtin:demo.",
    ),
]
Data = Annotated[str, Argument(metavar="DATA", help="A folder in the NWPU VHR-10 layout, or builtin:demo.")]
Weights = Annotated[Path | None, Option(help="A .safetensors or weights-only .pth file.", rich_help_panel=_MODEL)]
Base = Annotated[
    str | None, Option(help="The file.py:factory that a hardened file was made from.", rich_help_panel=_MODEL)
]
Split = Annotated[settings.Split, Option(help="The images to use.", rich_help_panel=_MODEL)]
Images = Annotated[
    int | None, Option(help="Use only the first N images of a split.", metavar="N", rich_help_panel=_MODEL)
]
Dtype = Annotated[settings.Dtype, Option(help="The number format.", rich_help_panel=_MODEL)]

Trials = Annotated[int, Option(help="Single-fault trials, spread evenly over the images.", rich_help_panel=_FAULTS)]
Site = Annotated[settings.Site, Option(help="What is hit: a layer's output.", rich_help_panel=_FAULTS)]
Bits = Annotated[
    str, Option(help="all, exponent, mantissa, sign, a bit (30) or a span (27-30).", rich_help_panel=_FAULTS)
]
Sampling = Annotated[
    sampling.Sampling, Option(help="Every stored bit equally likely, or every layer.", rich_help_panel=_FAULTS)
]
Layers = Annotated[
    list[str] | None,
    Option(
        help="Module paths, with * crossing dots. Repeatable. By default, all.", metavar="GLOB", rich_help_panel=_FAULTS
    ),
]
Engine = Annotated[
    settings.EngineName, Option(help="reference runs a whole inference a trial.", rich_help_panel=_FAULTS)
]
Seed = Annotated[int, Option(help="Fixes every fault, and the agent.", rich_help_panel=_FAULTS)]

Threshold = Annotated[float, Option(help="The score from which a box is reported.", rich_help_panel=_SEVERE)]
Band = Annotated[float, Option(help="How far below the threshold its partner may score.", rich_help_panel=_SEVERE)]
Iou = Annotated[float, Option(help="The least overlap with its partner.", rich_help_panel=_SEVERE)]

Method = Annotated[
    settings.Method | None, Option(help="How to choose the plan.", show_default="amhr", rich_help_panel=_SEARCH)
]
Alpha = Annotated[
    float | None,
    Option(
        help="The share of the layers' FLOPs to protect.", show_default=str(settings.ALPHA), rich_help_panel=_SEARCH
    ),
]
Plan = Annotated[Path | None, Option(help="Apply this plan.json, with no search.", rich_help_panel=_SEARCH)]
Ratios = Annotated[
    str | None, Option(help="For handcrafted: a ratio a layer, as 0.9,0.5,0.1.", rich_help_panel=_SEARCH)
]
SearchTrials = Annotated[
    int | None,
    Option(
        help="Trials in the campaign that scores the plans.",
        show_default=f"3 × --trials, at least {settings.MIN_SEARCH_TRIALS}",
        rich_help_panel=_SEARCH,
    ),
]
Episodes = Annotated[
    int | None, Option(help="The agent's episodes.", show_default=str(settings.EPISODES), rich_help_panel=_SEARCH)
]
Reward = Annotated[settings.Reward, Option(help="What the search maximises.", rich_help_panel=_SEARCH)]
Ranking = Annotated[settings.Ranking, Option(help="The order of a layer's kernels.", rich_help_panel=_SEARCH)]

Out = Annotated[
    Path | None,
    Option(help="The run folder. The same command resumes it.", metavar="DIR", show_default="a folder in runs/"),
]
Json = Annotated[bool, Option("--json", help="Print only the summary, as JSON.")]
