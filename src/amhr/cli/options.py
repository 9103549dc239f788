"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amhr.faults import bits, sampling
from amhr.studies import settings

RUNS = settings.Under(Path("runs"))

_MODEL, _FAULTS, _SEVERE, _SEARCH = "Model and images", "Faults", "What counts as a severe error", "Hardening"
_FLIGHT = "The flight"

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="torchvision:NAME, a trained or hardened .safetensors file, file.py:factory, package.module:factory, "
        "hf:REPO, ultralytics:FILE or builtin:demo.",
    ),
]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder of NWPU VHR-10, COCO, Pascal VOC, YOLO or DOTA data, a COCO .json, a YOLO data.yaml, "
        "a folder of unlabelled images, or builtin:demo.",
    ),
]
ImageDir = Annotated[
    Path | None, Option(help="The images' folder, if not with the labels.", metavar="DIR", rich_help_panel=_MODEL)
]
Classes = Annotated[
    Path | None,
    Option(help="The model's classes, one a line, without background.", metavar="FILE", rich_help_panel=_MODEL),
]
Tile = Annotated[
    int | None,
    Option(
        help="Cut scenes into overlapping tiles of this side. 0 keeps even huge ones whole.",
        metavar="SIZE",
        rich_help_panel=_MODEL,
    ),
]
Weights = Annotated[Path | None, Option(help="A .safetensors or weights-only .pth file.", rich_help_panel=_MODEL)]
Base = Annotated[
    str | None, Option(help="The MODEL that a hardened file was made from, if it asks.", rich_help_panel=_MODEL)
]
Split = Annotated[settings.Split | None, Option(help="The images to use.", show_default="test", rich_help_panel=_MODEL)]
Images = Annotated[
    int | None, Option(help="Use only the first N images of a split.", metavar="N", rich_help_panel=_MODEL)
]
Dtype = Annotated[
    bits.Dtype | None, Option(help="The number format to simulate.", show_default="float32", rich_help_panel=_MODEL)
]

InjectTrials = Annotated[
    int | None,
    Option(
        help="Single-fault trials, spread evenly over images and sites. With --precision, the most to run.",
        show_default=str(settings.INJECT_TRIALS),
        rich_help_panel=_FAULTS,
    ),
]
HardenTrials = Annotated[
    int, Option(help="Held-out trials on each model, split equally over the sites.", rich_help_panel=_FAULTS)
]
Precision = Annotated[
    float | None,
    Option(help="Stop at this half-width of SDC-0.1's interval: 0.005 is ±0.5 points.", rich_help_panel=_FAULTS),
]
FaultsFrom = Annotated[
    Path | None, Option(help="Run the faults in this Parquet file, such as a trials.parquet.", rich_help_panel=_FAULTS)
]
Faults = Annotated[int | None, Option(help="Faults in each inference.", metavar="M", rich_help_panel=_FAULTS)]
HardenFaults = Annotated[
    int | None,
    Option(
        help="Also verify mAP under this many faults in each inference.",
        metavar="M",
        show_default=f"{settings.MERR_FAULTS} for merr",
        rich_help_panel=_FAULTS,
    ),
]
Repeats = Annotated[
    int | None,
    Option(
        help="Passes over the images, each with new faults.",
        show_default=str(settings.REPEATS),
        rich_help_panel=_FAULTS,
    ),
]
Site = Annotated[
    list[str] | None,
    Option(
        help="feature (a layer's output), weight, activation (its input), or all. Repeatable.",
        show_default="feature; all for auto, guard and --plan",
        rich_help_panel=_FAULTS,
    ),
]
Adjacent = Annotated[int, Option(help="Neighbouring bits that each fault flips.", rich_help_panel=_FAULTS)]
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
    settings.Method | None, Option(help="How to choose the plan.", show_default="auto", rich_help_panel=_SEARCH)
]
Alpha = Annotated[
    float | None,
    Option(
        help="The share of the layers' FLOPs that TMR may protect.",
        show_default=f"{settings.AUTO_ALPHA} for auto, otherwise {settings.ALPHA}",
        rich_help_panel=_SEARCH,
    ),
]
MaxLatency = Annotated[
    float | None,
    Option(
        help="For auto: the most latency, as a multiple of the original's.", metavar="RATIO", rich_help_panel=_SEARCH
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
        show_default=f"3 × --trials, at least {settings.MIN_SEARCH_TRIALS}; "
        f"for auto at most {settings.AUTO_SEARCH_TRIALS}",
        rich_help_panel=_SEARCH,
    ),
]
Episodes = Annotated[
    int | None, Option(help="The agent's episodes.", show_default=str(settings.EPISODES), rich_help_panel=_SEARCH)
]
SearchFrom = Annotated[
    Path | None, Option(help="Reuse the search campaign of this run.", metavar="RUN", rich_help_panel=_SEARCH)
]
Reward = Annotated[
    settings.Reward, Option(help="For amhr: single faults' SDC-0.1, or mAP under --faults.", rich_help_panel=_SEARCH)
]
RewardImages = Annotated[
    int | None,
    Option(
        help="For merr: training images in each real run.",
        show_default=str(settings.REWARD_IMAGES),
        rich_help_panel=_SEARCH,
    ),
]
ExactReward = Annotated[
    bool, Option("--exact-reward", help="For merr: really run every episode's plan.", rich_help_panel=_SEARCH)
]
Ranking = Annotated[
    settings.Ranking | None,
    Option(help="The order of a layer's kernels.", show_default="weight-sum", rich_help_panel=_SEARCH),
]

UpsetRate = Annotated[
    float,
    Option(
        help="Flips for each bit and day, in your memory and orbit. Alsat-1's SRAM saw 4e-7 in low orbit.",
        rich_help_panel=_FLIGHT,
    ),
]
InferencesPerDay = Annotated[float, Option(help="Spread evenly over the day.", rich_help_panel=_FLIGHT)]
InferenceTime = Annotated[
    str, Option(help="Of the unhardened model in flight, as in 0.2s or 50ms.", metavar="TIME", rich_help_panel=_FLIGHT)
]
HardenedTime = Annotated[
    str | None,
    Option(
        help="The hardened model's inference time.",
        metavar="TIME",
        show_default="longer by its FLOPs",
        rich_help_panel=_FLIGHT,
    ),
]
ScrubInterval = Annotated[
    str,
    Option(
        help="From one repair or reload of the weights to the next, as in 10min, 1h or 7d.",
        metavar="TIME",
        rich_help_panel=_FLIGHT,
    ),
]
Target = Annotated[
    float, Option(help="The severe errors a day to recommend a scrub interval for.", rich_help_panel=_FLIGHT)
]
MissionPlan = Annotated[
    Path | None, Option(help="Also forecast a plain MODEL as this plan.json hardens it.", rich_help_panel=_MODEL)
]
MissionTrials = Annotated[
    int,
    Option(help="Single flips in each model, half in weights. Pools of many add a tenth.", rich_help_panel=_FAULTS),
]
TrialsFrom = Annotated[
    Path | None,
    Option(help="Reuse the trials of a mission with other rates or times.", metavar="RUN", rich_help_panel=_FAULTS),
]

Run = Annotated[Path, Argument(metavar="RUN", help="The folder of an inject, harden or mission run.")]
Trial = Annotated[int, Argument(metavar="TRIAL", help="A number from the run's trials.parquet.")]
MovedModel = Annotated[
    str | None, Option(help="The run's MODEL, if it has moved or is code that is new here.", rich_help_panel=_MODEL)
]
MovedData = Annotated[str | None, Option(help="The run's DATA, if it has moved.", rich_help_panel=_MODEL)]
Original = Annotated[bool, Option("--original", help="In a harden or mission run, use the model before hardening.")]
Picture = Annotated[
    Path | None, Option(help="A folder or a .png file for the picture.", show_default="the run's folder")
]

DatasetName = Annotated[str, Argument(metavar="NAME", help="nwpu-vhr10")]
DatasetFolder = Annotated[Path | None, Option(help="A new or empty folder.", metavar="DIR", show_default="NAME")]
Mirror = Annotated[str | None, Option(help="Another address of the same archive, which may start with file:.")]

By = Annotated[list[str] | None, Option(help="Print the rates by site, block, layer or bit. Repeatable.")]
Out = Annotated[
    Path | None,
    Option(help="The run folder. The same command resumes it.", metavar="DIR", show_default="a folder in runs/"),
]
Json = Annotated[bool, Option("--json", help="Print only the summary, as JSON.")]
