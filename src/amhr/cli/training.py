"""`amhr train`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import amhr
from amhr.cli import options as o
from amhr.cli import render
from amhr.cli.progress import progress_bars
from amhr.studies.training_settings import EPOCHS, TrainSettings

if TYPE_CHECKING:
    from amhr.studies.training import Training
    from amhr.studies.training_course import Check

Architecture = Annotated[
    str,
    Argument(
        metavar="ARCH",
        help="yolov3-darknet53, ssd-vgg16, ssd-vgg19, ssd-mobilenetv2, faster-rcnn-vgg16, faster-rcnn-vgg19, "
        "faster-rcnn-resnet34 or faster-rcnn-resnet50.",
    ),
]
Epochs = Annotated[
    float | None, Option(help="Stop after this many epochs.", show_default=f"{EPOCHS}, without --minutes")
]
Minutes = Annotated[float | None, Option(help="Stop after this long. Scoring the test split comes on top.")]
Backbone = Annotated[str, Option(help="imagenet (from Hugging Face), random, or a file of timm's weights.")]
Size = Annotated[int | None, Option(help="The model's image size, in pixels.", show_default="the architecture's")]
Batch = Annotated[int | None, Option(help="Images a step.", show_default="2 or 4 on a CPU, 8 on a GPU")]
Rate = Annotated[float | None, Option(help="AdamW's peak rate.", show_default="the architecture's")]
Mixed = Annotated[bool | None, Option(help="Run the backbone in bfloat16.", show_default="where the hardware has it")]


def train(
    architecture: Architecture,
    data: o.Data,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    epochs: Epochs = None,
    minutes: Minutes = None,
    backbone: Backbone = "imagenet",
    size: Size = None,
    batch: Batch = None,
    learning_rate: Rate = None,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    mixed_precision: Mixed = None,
    seed: Annotated[int, Option(help="Fixes the first weights and the training images.")] = 0,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Train one of the paper's eight detectors, and write a model.safetensors that every other command opens."""
    options = {name: value for name, value in locals().items() if name in TrainSettings.model_fields}
    dataset = amhr.load_dataset(data, image_dir=image_dir, classes=classes, tile=tile)
    with progress_bars() as progress:
        result = amhr.train(data=dataset, **options, out=out or o.RUNS, progress=progress, on_check=_print_check)
    render.json(result.summary) if json else _print_training(result)


def _print_check(check: Check) -> None:
    print(
        f"After {check.epochs:.1f} epochs and {check.seconds / 60:.1f} minutes: loss {check.loss:.3g}, "
        f"mAP50 {100 * check.map50:.1f} on {check.images} test images",
        file=sys.stderr,
    )


def _print_training(result: Training) -> None:
    summary = result.summary
    render.heading(summary)
    rows = [
        ["mAP50 on the test split", render.map50(summary.map50, summary.interval)],
        ["trained for", f"{summary.epochs:.1f} epochs, in {summary.steps:,} steps"],
        ["image size", str(summary.blueprint.size)],
    ]
    render.table(["", "with its 95% interval"], rows)
    render.footing(summary, result.folder)
    print(f"Give other commands {result.detector.name} as MODEL.")
