"""`amhr export` and `amhr scrub`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import amhr
from amhr.cli import options as o
from amhr.cli import render
from amhr.cli.progress import progress_bars
from amhr.studies.settings import ExportDtype

if TYPE_CHECKING:
    from amhr.deploy.summary import Export


def export(
    model: o.Model,
    out: Annotated[Path, Option(help="The file to write. Its check words go beside it.", metavar="FILE.onnx")],
    weights: o.Weights = None,
    base: o.Base = None,
    dtype: Annotated[ExportDtype, Option(help="The format in which the layers run.")] = "float32",
    size: Annotated[str | None, Option(help="Fix the image's size, height first.", metavar="600x800")] = None,
    trunk: Annotated[bool, Option("--trunk", help="Leave out resizing, decoding, NMS and RoI heads.")] = False,
    runtime: Annotated[
        list[str] | None,
        Option(help="Audit in onnxruntime alone, or insist on openvino too.", show_default="all that are installed"),
    ] = None,
    json: o.Json = False,
) -> None:
    """Export to ONNX, and audit that the protection survives each runtime's optimiser."""
    detector = amhr.load_detector(model, weights=weights, base=base)
    with progress_bars() as progress:
        result = amhr.export(
            detector, out, dtype=dtype, size=size, trunk=trunk, runtime=runtime or (), progress=progress
        )
    render.json(result) if json else _print_export(result)


def scrub(
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="An export, with its check words beside it.")],
    json: o.Json = False,
) -> None:
    """Repair flipped bits in an exported file. Exit with 1 if some are past repair."""
    result = amhr.scrub(file)
    if json:
        render.json(result)
    else:
        print(f"Repaired {len(result.repaired):,} flipped bits." if result.repaired else "Nothing was repaired.")
        for each in result.unrepairable:
            print(f"Bytes {each.first:,} to {each.last:,} hold several flips, and must be copied again.")
        print("A runtime that has loaded the file keeps its own copy of the weights. Only reloading repairs that.")
    if result.unrepairable:
        raise Exit(1)


def _print_export(result: Export) -> None:
    what = f"the trunk alone, since {result.trunk_only}" if result.trunk_only else "the whole detector"
    print(f"{result.model} in {result.dtype}: {what}")
    print(f"  in: image {result.input}, " + ("prepared as the model does" if result.trunk_only else "in [0, 1]"))
    for name, shape in result.outputs.items():
        print(f"  out: {name} {shape}")
    if result.left_out:
        print(f"Not in the file, nor is their protection: {', '.join(result.left_out)}")
    for audit in result.audits:
        print(f"Audit passed in {audit.runtime} {audit.version}: within {audit.error:.1e} of PyTorch")
        if audit.guards or audit.voters:
            print(f"  guards: {audit.guards}, voters: {audit.voters}, weights flipped: {audit.flips:,}")
        if audit.idle:
            print(f"  In the graph, but the audit's image gave them nothing to work on: {', '.join(audit.idle)}")
    if not any(audit.guards or audit.voters for audit in result.audits):
        print("The file holds no guard or TMR. For those, export the hardened.safetensors of a `harden` run.")
    print(f"Stored in {result.file}, with check words in {result.check_words}")
