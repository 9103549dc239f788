"""The fast engine's tensors against a hook and a plain forward pass."""

import pytest
import torch
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torchvision.ops import FrozenBatchNorm2d

from amhr.engine.fast import programs, propagation
from amhr.engine.fast.export import CaptureError
from amhr.engine.fast.steps import DenseStep
from amhr.protect.tmr import TmrConv2d
from tests.engine.oracle import Net, compare_engines, engines, raw

WIDTH = 4


def conv(size=3, **options):
    return nn.Conv2d(WIDTH, WIDTH, size, **{"padding": size // 2} | options)


def check(net, x, trials=60):
    """Return the program, having checked every site."""
    fast, reference = engines(raw(net), x[0])
    compare_engines(fast, reference, x[0], trials)
    return fast.program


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


@settings(max_examples=80, phases=[Phase.generate])  # shrinking would capture thousands of graphs
@given(st.lists(blocks(), min_size=2, max_size=5), pairs(5, 19), st.booleans(), st.integers(0, 1000))
def test_random_networks(builders, size, channels_last, seed):
    torch.manual_seed(seed)
    net = Net(lambda x, body: body(x), nn.Sequential(conv(), *(build() for build in builders))).eval()
    x = torch.randn(1, WIDTH, *size)
    try:
        assume(net.trunk(x)[0].isfinite().all())  # a dilated pool can read nothing but padding
    except RuntimeError:  # the map became smaller than a kernel
        assume(False)
    program = check(net, x.contiguous(memory_format=torch.channels_last) if channels_last else x)
    assert not dense_ops(program)
    assert not program.epilogue


@pytest.mark.parametrize("channels", [1, WIDTH])
def test_a_strided_convolution_of_one_channel_down_to_one_column(channels):
    torch.manual_seed(0)
    layers = nn.Conv2d(WIDTH, channels, 1), nn.Conv2d(channels, WIDTH, 4, stride=(1, 3), padding=(3, 0))
    check(Net(lambda x, a, b: b(a(x)), *layers).eval(), torch.randn(1, WIDTH, 4, 4))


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


def split_and_join(x, a, b, c):
    first, second = a(x).chunk(2, 1)
    return c(torch.cat([first, second + b(second)], 1))


def attention(x, a, query, b):
    tokens = a(x).flatten(2).transpose(1, 2)
    return b(F.scaled_dot_product_attention(query(tokens), tokens, tokens).transpose(1, 2).reshape(x.shape))


def between(module):
    return Net(lambda x, a, middle, b: b(middle(a(x))), conv(), module, conv())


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
    "nearest upsampling": lambda: between(nn.Upsample(scale_factor=2)),
    "resizing to an odd size": lambda: between(nn.Upsample((17, 7))),
    "exact nearest upsampling": lambda: between(nn.Upsample((13, 25), mode="nearest-exact")),
    "reflected padding": lambda: Net(lambda x, a, b: b(a(x)), conv(), conv(padding_mode="reflect")),
    "constant padding that also crops": lambda: between(nn.ConstantPad2d((2, -1, 0, 3), 5.0)),
    "mirroring": lambda: Net(lambda x, a, b: b(a(x).flip(3)), conv(), conv()),
    "cropping": lambda: Net(lambda x, a, b: b(a(x)[:, :, 1::3, :-2] * 2), conv(), conv()),
    "half of the channels, read as a view": lambda: Net(split_and_join, conv(), nn.Conv2d(2, 2, 3, padding=1), conv()),
    "a frozen batch norm": lambda: between(FrozenBatchNorm2d(WIDTH)),
    "weights computed from parameters": lambda: Net(lambda x, a, b: b(a(x)), weight_norm(conv()), conv()),
    "a mask": lambda: Net(lambda x, a, b: (b(y := a(x)), y > 0.5), conv(), conv()),
}
PARTLY_DENSE = {
    "a write through a view": lambda: Net(writes_through_a_view, conv(), conv()),
    "bilinear upsampling": lambda: between(nn.Upsample(scale_factor=2, mode="bilinear")),
    "one head on several levels": lambda: Net(pyramid, conv(), conv()),
    "group norm, channels last": lambda: between(nn.GroupNorm(2, WIDTH)).to(memory_format=torch.channels_last),
    "group norm": lambda: between(nn.GroupNorm(2, WIDTH)),
    "attention": lambda: Net(attention, conv(), nn.Linear(WIDTH, WIDTH), conv()),
    "a learned input": lambda: Net(
        lambda x, a, b, table: a(x) + b(table.weight).sum(), conv(), nn.Linear(2, 2), nn.Embedding(3, 2)
    ),
    "squeeze and excitation": lambda: Net(
        lambda x, a, b, c: c((y := a(x)) * b(y.mean((2, 3), keepdim=True)).sigmoid()), conv(), conv(1), conv()
    ),
    "position-dependent ops": lambda: Net(position_dependent, conv(), conv()),
    "a tuple from an unknown op": lambda: Net(lambda x, a, b: b(a(x).cummax(3)[0]), conv(), conv()),
    "a linear layer": lambda: Net(lambda x, a, b: b(a(x).flatten(2).transpose(1, 2)), conv(), nn.Linear(WIDTH, 3)),
    "a transposed convolution": lambda: Net(lambda x, a, b: b(a(x)), conv(), nn.ConvTranspose2d(WIDTH, 2, 2, 2)),
    "weights from the image": lambda: Net(
        lambda x, a, b: b(F.conv2d(x, a(x)[..., :1, :1].expand(4, 4, 1, 1))), conv(), conv()
    ),
}


@pytest.mark.parametrize("name", [*WINDOWED, *PARTLY_DENSE])
def test_wirings(name, monkeypatch):
    torch.manual_seed(0)
    image = torch.randn(WIDTH, 9, 12)
    fast, reference = engines(raw((WINDOWED | PARTLY_DENSE)[name]()), image)
    for wave_limit in (propagation.WAVE_LIMIT, 40):
        monkeypatch.setattr(propagation, "WAVE_LIMIT", wave_limit)
        assert compare_engines(fast, reference, image, trials=150) > 30
    assert bool(dense_ops(fast.program)) == (name in PARTLY_DENSE)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 1.6e-2), ("int16", 3e-4), ("int8", 0)]
)
@pytest.mark.parametrize("name", ["in-place residual", "half of the channels, read as a view", "a linear layer"])
def test_number_formats(name, dtype, tolerance):
    """The tolerance is about two steps of the format. In int8 every sum is exact."""
    torch.manual_seed(0)
    image = torch.randn(WIDTH, 9, 12)
    fast, reference = engines(raw((WINDOWED | PARTLY_DENSE)[name]()), image, dtype)
    assert compare_engines(fast, reference, image, 150, tolerance) > 40
    assert bool(dense_ops(fast.program)) == (name in PARTLY_DENSE)


def top_down(x, a, b, c):
    fine = a(x)
    return c(fine + F.interpolate(b(F.max_pool2d(fine, 2, ceil_mode=True)), fine.shape[-2:])).flatten(2)


def by_parity(x, a, b, c):
    return c(a(x) if x.shape[-1] % 2 else b(a(x)))


@pytest.mark.parametrize(("wiring", "traces"), [(top_down, 2), (by_parity, 3)])
def test_mixed_sizes_do_not_each_need_a_trace(wiring, traces, monkeypatch):
    torch.manual_seed(0)
    calls, export = [], programs.export
    monkeypatch.setattr(programs, "export", lambda *arguments: calls.append(1) or export(*arguments))
    images = [torch.randn(WIDTH, *size) for size in [(9, 12), (14, 7), (11, 11), (6, 20), (15, 8), (7, 9), (9, 12)]]
    fast, reference = engines(raw(Net(wiring, conv(), conv(), conv())), images[0])
    assert all(compare_engines(fast, reference, image) for image in images)
    assert len(calls) == traces


@torch.no_grad()
def test_a_fault_in_a_faint_channel_is_not_taken_for_rounding():
    torch.manual_seed(0)
    faint, amplifier = conv(bias=False), conv()
    faint.weight[0] *= 1e-8
    amplifier.weight[:, 0] *= 1e8
    assert check(Net(lambda x, a, b: b(a(x)), faint, amplifier), torch.randn(1, WIDTH, 6, 6)).steps


@pytest.mark.parametrize(
    "wiring",
    [
        lambda x, a: a(x) if x.sum() > 0 else x,
        lambda x, a: (y := a(x))[y > 0],
        lambda x, a: a(x).as_strided((3,), (2,)),
    ],
)
def test_what_cannot_be_captured_says_why(wiring):
    with pytest.raises(CaptureError, match=r"could not trace|depend on the data|lie in memory"):
        engines(raw(Net(wiring, conv())), torch.ones(WIDTH, 5, 5))
