"""Fly a float32 detector: flip its real tensors at random, let weight flips build up, run it, and scrub it.

This is the oracle for `amhr mission`, so it uses none of its sampling, lifetimes, engines or formulas.
"""

from contextlib import ExitStack, contextmanager
from itertools import cycle

import numpy as np
import torch

from amhr.engine.layers import find_layers
from amhr.metrics.criteria import DEFAULT_CRITERIA
from amhr.metrics.intervals import Rate, Spread
from amhr.metrics.verdict import judge

DAY = 86_400


def irradiate(tensors, flips_per_bit, rng):
    """Flip a Poisson number of the bits of these 32-bit tensors, in place."""
    for tensor in tensors:
        words = tensor.detach().numpy().view(np.uint32)
        for _ in range(rng.poisson(32 * words.size * flips_per_bit)):
            words[np.unravel_index(rng.integers(words.size), words.shape)] ^= np.uint32(1 << int(rng.integers(32)))


@contextmanager
def hooked(model, on_input, on_output):
    """Inputs are seen before any guard, and outputs before any voter."""
    with ExitStack() as hooks:
        for layer in find_layers(model):
            read = layer.outer.register_forward_pre_hook(lambda _, args: on_input(args[0]), prepend=True)
            wrote = layer.module.register_forward_hook(lambda module, _, out: on_output(module, out), prepend=True)
            hooks.enter_context(read)
            hooks.enter_context(wrote)
        yield


class Buffers:
    """While a layer runs, upsets hit its input, its output, and each earlier input that a later layer reads again."""

    def __init__(self, detector, image, flips_per_bit, rng):
        self.detector, self.rng = detector, rng
        inputs, work = [], []
        with hooked(
            detector.model, inputs.append, lambda layer, out: work.append(out.numel() * layer.weight[0].numel())
        ):
            detector.detect(image)
        self.doses = [flips_per_bit * each / sum(work) for each in work]
        self.last_read = [max(n for n, other in enumerate(inputs) if other is each) for each in inputs]

    def detect(self, image):
        inputs = []

        def on_input(value):
            inputs.append(value)
            now = len(inputs) - 1
            alive = {id(each): each for n, each in enumerate(inputs) if self.last_read[n] >= now}
            irradiate(alive.values(), self.doses[now], self.rng)

        with hooked(
            self.detector.model, on_input, lambda _, out: irradiate([out], self.doses[len(inputs) - 1], self.rng)
        ):
            return self.detector.detect(image)


def scrub(model, safe):
    """Repair with the check words, and reload what they cannot. Without any, reload all. Return the blocks reloaded."""
    state = model.state_dict()
    if not hasattr(model, "scrub"):
        model.load_state_dict(safe)
        return 0
    damaged = model.scrub().unrepairable
    for block in damaged:
        span = slice(block.first, block.last + 1)
        state[block.tensor].view(-1)[span] = safe[block.tensor].view(-1)[span]
    if damaged:  # one of a block's flips may have been in its check word
        state["check_words"].copy_(safe["check_words"])
    return len(damaged)


def fly(detector, samples, *, upset_rate, scrub_interval, inference_time, scrubs, inferences, seed=0):
    """Run `inferences` at random moments in each of `scrubs` intervals. Times are in seconds.

    Return the shares of corrupted and of severe inferences, and the blocks that had to be reloaded.
    """
    rng, model, images = np.random.default_rng(seed), detector.model, [sample.image() for sample in samples]
    scenes = cycle([(image, detector.detect(image)) for image in images])
    safe = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    stored = [tensor for tensor in model.state_dict().values() if tensor.dtype in (torch.float32, torch.int32)]
    buffers = Buffers(detector, images[0], upset_rate * inference_time / DAY, rng)
    verdicts, reloads = [], 0
    for _ in range(scrubs):
        *waits, rest = np.diff([0, *np.sort(rng.uniform(0, scrub_interval, inferences)), scrub_interval]) / DAY
        for wait in waits:
            irradiate(stored, upset_rate * wait, rng)
            image, golden = next(scenes)
            verdicts.append(judge(golden, buffers.detect(image), DEFAULT_CRITERIA)[:2])
        irradiate(stored, upset_rate * rest, rng)
        reloads += scrub(model, safe)
    assert all(torch.equal(tensor, safe[name]) for name, tensor in model.state_dict().items()), "a scrub missed a flip"
    corrupted, severe = np.array(verdicts).reshape(scrubs, inferences, 2).mean(1).T
    return _share(corrupted), _share(severe), reloads


def _share(by_interval):
    """Inferences between the same two scrubs share their flips, so the intervals are the independent samples."""
    spread = Spread.of(by_interval.tolist())
    if spread.std:
        return spread.mean, spread.interval.low, spread.interval.high
    rate = Rate.of(int(by_interval.sum()), len(by_interval))
    return rate.rate, rate.low, rate.high
