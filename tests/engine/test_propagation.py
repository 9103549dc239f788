"""The fast engine's tensors against a hook and a plain forward pass."""

import pytest
import torch
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from amhr.engine.base import Flip
from amhr.engine.fast import propagation
from amhr.engine.fast.capture import CaptureError, capture
from amhr.engine.fast.program import compile_program
from amhr.engine.fast.steps import DenseStep
from amhr.engine.layers import find_layers, tapping
from amhr.faults.float32 import flip
from amhr.protect.tmr import TmrConv2d

WIDTH = 4


class Net(nn.Module):
    """`wiring` takes the input and then the modules."""

    def __init__(self, wiring, *modules):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(modules)

    def forward(self, x):
        result = self.wiring(x, *self.parts)
        return result if isinstance(result, tuple) else (result,)


def conv(size=3, **options):
    return nn.Conv2d(WIDTH, WIDTH, size, **{"padding": size // 2} | options)


@torch.no_grad()
def compare_engines(net, x, trials=40):
    """Return the program, having checked every trial's outputs, and that no fault-free value changed."""
    net.eval()
    layers = find_layers(net)
    program = compile_program(capture(net, x, layers))
    golden = propagation.GoldenPass(program, x)
    kept = {node: each.table.clone() for node, each in golden.goldens.items()}

    flips, sites = [], list(program.capture.sites.items())
    for trial in range(trials):
        output, node = sites[trial % len(sites)]
        # Two draws in three lie on a border.
        index = [(0, size - 1, int(torch.randint(size, ())))[torch.randint(3, ())] for size in node.meta["val"].shape]
        flips.append(Flip(output, tuple(index), (31, 30, 26, 25, 24, 23, 22, 16, 0)[torch.randint(9, ())]))
    results = dict(golden.propagate(flips))

    for trial, fault in enumerate(flips):
        before = golden.value_at(fault)

        def strike(output, value, fault=fault, before=before):
            if output == fault.output:
                torch.testing.assert_close(value[fault.index], before)
                value[fault.index] = flip(before, fault.bit)

        with tapping(layers, strike):
            expected = net(x.clone())
        for got, wanted in zip(results.get(trial, golden.outputs), expected, strict=True):
            scale = wanted.float().nan_to_num(0, 0, 0).abs().max().clamp(min=1).item()
            torch.testing.assert_close(
                got, wanted, rtol=0, atol=2e-5 * scale, equal_nan=True, msg=lambda m, f=fault: f"{f}: {m}"
            )
    assert all(torch.equal(golden.goldens[node].table, table) for node, table in kept.items())
    return program


def dense_ops(program):
    return {str(step.nodes[0].target) for step in program.steps if isinstance(step, DenseStep)}


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def blocks(draw):
    """Draw a function that builds a module, so that weights are made under the test's seed."""
    kind = draw(st.sampled_from(["conv", "conv", "tmr", "max", "avg", "pointwise"]))
    kernel, stride, dilation = draw(pairs(1, 4)), draw(pairs(1, 3)), draw(pairs(1, 2))
    if kind in ("conv", "tmr"):
        options = (kernel, stride, draw(pairs(0, 3)), dilation, draw(st.sampled_from([1, 2, 4])), draw(st.booleans()))
        if kind == "tmr":
            return lambda: TmrConv2d(nn.Conv2d(WIDTH, WIDTH, *options), [0, 2])
        return lambda: nn.Conv2d(WIDTH, WIDTH, *options)
    padding, ceil_mode = tuple(draw(st.integers(0, size // 2)) for size in kernel), draw(st.booleans())
    if kind == "max":
        return lambda: nn.MaxPool2d(kernel, stride, padding, dilation, ceil_mode=ceil_mode)
    if kind == "avg":
        count_padding = draw(st.booleans())
        return lambda: nn.AvgPool2d(kernel, stride, padding, ceil_mode, count_padding)
    return draw(
        st.sampled_from([lambda: nn.ReLU(inplace=True), nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.Hardswish, batch_norm])
    )


def batch_norm():
    norm = nn.BatchNorm2d(WIDTH)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


@settings(max_examples=120, phases=[Phase.generate])  # shrinking would capture thousands of graphs
@given(st.lists(blocks(), min_size=2, max_size=5), pairs(5, 19), st.booleans(), st.integers(0, 1000))
def test_random_networks(builders, size, channels_last, seed):
    torch.manual_seed(seed)
    net = Net(lambda x, body: body(x), nn.Sequential(conv(), *(build() for build in builders))).eval()
    x = torch.randn(1, WIDTH, *size)
    try:
        assume(net(x)[0].isfinite().all())  # a dilated pool can read nothing but padding
    except RuntimeError:  # the map became smaller than a kernel
        assume(False)
    program = compare_engines(net, x.contiguous(memory_format=torch.channels_last) if channels_last else x)
    assert not dense_ops(program)
    assert not program.epilogue


def in_place_residual(x, a, b, c):
    skip = a(x).relu_()
    y = b(skip)
    y += skip
    return c(y.relu_()), skip


def writes_through_a_view(x, a, b):
    y = a(x)
    y[:, :2, 1:4].mul_(3)
    return b(y)


def pyramid(x, stem, head):
    y = stem(x)
    return torch.cat([head(level).flatten(2) for level in (y, F.max_pool2d(y, 2), y[:, :, ::3, ::3])], 2)


def position_dependent(x, a, b):
    y = a(x)
    return b(y * torch.arange(y.shape[-1]) + y.softmax(2))


WINDOWED = {
    "in-place residual": lambda: Net(in_place_residual, conv(), conv(), conv()),
    "branches joined": lambda: Net(
        lambda x, a, b, c: c(torch.cat([(y := a(x))[:, :1], b(y)[:, 1:]], 1)), conv(), conv(), conv()
    ),
    "channel normalisation": lambda: Net(lambda x, a, b: b(F.normalize(a(x))), conv(), conv()),
    "same padding": lambda: Net(lambda x, a, b: b(a(x)), conv(), conv(4, padding="same")),
    "depthwise with a multiplier": lambda: Net(
        lambda x, a, b: b(a(x)), conv(), nn.Conv2d(WIDTH, 2 * WIDTH, 3, groups=WIDTH)
    ),
    "an output that nothing reads": lambda: Net(lambda x, a, b: (b(x), a(x))[1], conv(), conv()),
    "a mask": lambda: Net(lambda x, a, b: (b(y := a(x)), y > 0.5), conv(), conv()),
}
PARTLY_DENSE = {
    "a write through a view": lambda: Net(writes_through_a_view, conv(), conv()),
    "one head on several levels": lambda: Net(pyramid, conv(), conv()),
    "upsampling": lambda: Net(lambda x, a, b: b(F.interpolate(a(x), scale_factor=2)), conv(), conv()),
    "squeeze and excitation": lambda: Net(
        lambda x, a, b, c: c((y := a(x)) * b(y.mean((2, 3), keepdim=True)).sigmoid()), conv(), conv(1), conv()
    ),
    "position-dependent ops": lambda: Net(position_dependent, conv(), conv()),
    "reflected padding": lambda: Net(lambda x, a, b: b(a(x)), conv(), conv(padding_mode="reflect")),
    "a tuple from an unknown op": lambda: Net(lambda x, a, b: b(a(x).cummax(3)[0]), conv(), conv()),
    "a linear layer": lambda: Net(lambda x, a, b: b(a(x).flatten(2).transpose(1, 2)), conv(), nn.Linear(WIDTH, 3)),
    "a transposed convolution": lambda: Net(lambda x, a, b: b(a(x)), conv(), nn.ConvTranspose2d(WIDTH, 2, 2, 2)),
    "weights from the image": lambda: Net(
        lambda x, a, b: b(F.conv2d(x, a(x)[..., :1, :1].expand(4, 4, 1, 1))), conv(), conv()
    ),
}


@pytest.mark.parametrize("name", [*WINDOWED, *PARTLY_DENSE])
@pytest.mark.parametrize("wave_limit", [propagation.WAVE_LIMIT, 40])
def test_wirings(name, wave_limit, monkeypatch):
    monkeypatch.setattr(propagation, "WAVE_LIMIT", wave_limit)
    torch.manual_seed(0)
    program = compare_engines((WINDOWED | PARTLY_DENSE)[name](), torch.randn(1, WIDTH, 9, 12), trials=120)
    assert bool(dense_ops(program)) == (name in PARTLY_DENSE)


@torch.no_grad()
def test_a_fault_in_a_faint_channel_is_not_taken_for_rounding():
    torch.manual_seed(0)
    faint, amplifier = conv(bias=False), conv()
    faint.weight[0] *= 1e-8
    amplifier.weight[:, 0] *= 1e8
    assert compare_engines(Net(lambda x, a, b: b(a(x)), faint, amplifier), torch.randn(1, WIDTH, 6, 6)).steps


@pytest.mark.parametrize(
    "wiring",
    [
        lambda x, a: a(x) if x.sum() > 0 else x,
        lambda x, a: (y := a(x))[y > 0],
        lambda x, a: a(x).as_strided((3,), (2,)),
    ],
)
def test_what_cannot_be_captured_points_to_the_reference_engine(wiring):
    net = Net(wiring, conv())
    with pytest.raises(CaptureError, match="--engine reference"):
        capture(net, torch.ones(1, WIDTH, 5, 5), find_layers(net))
