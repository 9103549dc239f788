"""Repair flipped bits, in a hardened model or in an exported file."""

from pathlib import Path

from torch import nn

from amhr.deploy.side_file import scrub_file
from amhr.protect import check_words


def scrub(model: nn.Module | str | Path) -> check_words.Scrubbing:
    """Repair, in place, each block that has one flipped bit, and report the others."""
    return scrub_file(Path(model).expanduser()) if isinstance(model, str | Path) else check_words.scrub(model)
