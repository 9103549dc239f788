"""Check words for an exported file, and the scrub that repairs it.

They cover the file's bytes, not its tensors: a flip can also hit the graph, and then no parser could find the tensors.
For the same reason the side file has no header, only a little-endian CRC-32 for each block.
"""

import math
from pathlib import Path

import numpy as np

from amhr.atomic import write_atomically, write_together
from amhr.errors import InputError
from amhr.protect.check_words import BLOCK_BYTES, Damage, Repair, Scrubbing, check_words, find_flips

SUFFIX = ".crc32"
MOST_DAMAGED = 64
"""Among more blocks that differ, as in another model's file, one could by chance look like a single flip."""

_WORD = np.dtype("<u4")


def side_file(path: Path) -> Path:
    return path.with_name(path.name + SUFFIX)


def write_checked(path: Path, content: bytes) -> None:
    words = check_words(np.frombuffer(content, np.uint8)).astype(_WORD)
    write_together({side_file(path): words.tobytes(), path: content})


def scrub_file(path: Path) -> Scrubbing:
    side = side_file(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the .onnx file that `amhr export` wrote.")
    if not side.is_file():
        raise InputError(f"{path} has no check words. Keep {side.name}, which `amhr export` wrote, beside it.")
    foreign = InputError(
        f"{path} and {side.name} do not belong together, or one is damaged past repair. Nothing was changed. "
        "Copy both again."
    )
    if math.ceil(path.stat().st_size / BLOCK_BYTES) * _WORD.itemsize != side.stat().st_size:
        raise foreign
    content, words = np.fromfile(path, np.uint8), np.fromfile(side, _WORD)
    found = find_flips(content, words)
    if len(found.damaged) > MOST_DAMAGED:
        raise foreign
    repaired = []
    for file, values, flips in ((path, content, found.in_content), (side, words, found.in_words)):
        for element, bit in flips:
            values[element] ^= 1 << bit
            repaired.append(Repair(tensor=file.name, element=element, bit=bit))
        if flips:
            write_atomically(file.resolve(), values.tobytes())
    damage = [Damage(tensor=path.name, first=span[0], last=span[-1]) for span in found.damaged]
    return Scrubbing(repaired=repaired, unrepairable=damage)
