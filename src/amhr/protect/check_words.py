"""Check words for a model's weights, and the scrub that repairs them.

Each block of 256 bytes has a CRC-32. At that length any two valid blocks differ in at least five bits, so one flip is
located exactly, and two or three are never mistaken for one, whether they lie in the block or in its check word.
"""

import math
from functools import cache, partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn

from amhr.errors import InputError
from amhr.protect.tmr import Tmr
from amhr.stored import Record

BLOCK_BYTES = 256
BUFFER = "check_words"


class Repair(Record):
    """`element` counts through the flattened tensor."""

    tensor: str
    element: int
    bit: int


class Damage(Record):
    """A block with several flips. It is left as it was found, and must be loaded again."""

    tensor: str
    first: int
    last: int


class Scrubbing(Record):
    """A repaired check word is listed under the tensor `check_words`."""

    repaired: list[Repair]
    unrepairable: list[Damage]


class Flips(NamedTuple):
    """Single flips as (byte, bit) and (word, bit), and the bytes of each block that has several."""

    in_content: list[tuple[int, int]]
    in_words: list[tuple[int, int]]
    damaged: list[range]


def attach_check_words(model: nn.Module, compute: bool = True) -> None:
    """Give the model its check words and a `scrub()`. Without `compute` they are blank, for a file to fill."""
    tensors = _covered(model).values()
    if compute:
        words = np.concatenate([check_words(_bytes(tensor)) for tensor in tensors])
    else:
        words = np.zeros(sum(map(_blocks, tensors)), dtype=np.uint32)
    model.register_buffer(BUFFER, torch.from_numpy(words.view(np.int32)))
    vars(model)["scrub"] = partial(scrub, model)


def scrub(model: nn.Module) -> Scrubbing:
    """Repair, in place, each block of a hardened model's weights that has one flipped bit, and report the others."""
    if not isinstance(stored := getattr(model, BUFFER, None), Tensor):
        raise InputError("This model has no check words. Give the `model` of a run of `harden` with --method auto.")
    tensors, words = _covered(model), _bytes(stored).view(np.uint32).copy()
    if sum(map(_blocks, tensors.values())) != len(words):
        raise InputError("This model's tensors have changed in size or type since it was hardened. Load it again.")
    repaired, unrepairable, start = [], [], 0
    for name, tensor in tensors.items():
        width, found = tensor.element_size(), find_flips(_bytes(tensor), words[start : start + _blocks(tensor)])
        for byte, bit in found.in_content:
            repaired.append(Repair(tensor=name, element=byte // width, bit=8 * (byte % width) + bit))
            _flip(tensor, repaired[-1])
        for block, bit in found.in_words:
            repaired.append(Repair(tensor=BUFFER, element=start + block, bit=bit))
            _flip(stored, repaired[-1])
        unrepairable += [Damage(tensor=name, first=at[0] // width, last=at[-1] // width) for at in found.damaged]
        start += _blocks(tensor)
    return Scrubbing(repaired=repaired, unrepairable=unrepairable)


def find_flips(content: np.ndarray, words: np.ndarray) -> Flips:
    """Hold bytes against their check words."""
    found, syndromes = Flips([], [], []), check_words(content) ^ words
    for block in np.flatnonzero(syndromes).tolist():
        syndrome, span = int(syndromes[block]), range(len(content))[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES]
        back, bit = _single_flips().get(syndrome, (BLOCK_BYTES + 1, 0))
        if syndrome.bit_count() == 1:
            found.in_words.append((block, syndrome.bit_length() - 1))
        elif back <= len(span):
            found.in_content.append((span[-back], bit))
        else:
            found.damaged.append(span)
    return found


def _covered(model: nn.Module) -> dict[str, Tensor]:
    """A buffer that is not saved may be a cache, which changes by right. TMR's tables of indices never do."""
    tables = (buffer for each in model.modules() if isinstance(each, Tmr) for buffer in each.buffers(recurse=False))
    lasting = {id(tensor) for tensor in (*model.state_dict(keep_vars=True).values(), *tables)}
    named = dict([*model.named_parameters(), *model.named_buffers()])
    return {name: named[name] for name in sorted(named) if id(named[name]) in lasting and name != BUFFER}


def _blocks(tensor: Tensor) -> int:
    return math.ceil(tensor.nbytes / BLOCK_BYTES)


def _bytes(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()


def check_words(content: np.ndarray) -> np.ndarray:
    view = content.data
    return np.array([crc32(view[at : at + BLOCK_BYTES]) for at in range(0, len(view), BLOCK_BYTES)], dtype=np.uint32)


def _flip(tensor: Tensor, repair: Repair) -> None:
    element = tensor.detach()[tuple(map(int, np.unravel_index(repair.element, tensor.shape)))]
    element.reshape(1).view(torch.uint8)[repair.bit // 8] ^= 1 << repair.bit % 8


@cache
def _single_flips() -> dict[int, tuple[int, int]]:
    """Map the change that one flip makes in a CRC to its place: bytes back from the block's end, and bit."""
    places = ((back, bit) for back in range(1, BLOCK_BYTES + 1) for bit in range(8))
    return {crc32(bytes([1 << bit]) + bytes(back - 1)) ^ crc32(bytes(back)): (back, bit) for back, bit in places}
