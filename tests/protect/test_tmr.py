import itertools
import threading
from math import inf, nan

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from amhr import InputError, Plan
from amhr.protect.apply import apply_plan
from amhr.protect.tmr import TmrConv2d, TmrLinear, vote

CONVOLUTIONS = [
    {"kernel_size": 3, "padding": 1},
    {"kernel_size": 1, "bias": False},
    {"kernel_size": (3, 2), "stride": 2, "dilation": 2, "padding": 2, "padding_mode": "reflect"},
    {"kernel_size": 3, "groups": 2},
    {"kernel_size": 3, "groups": 4, "padding": "same"},
]


@pytest.mark.parametrize(("wrong", "value"), list(itertools.product(range(3), [nan, inf, -inf, 3e38, -3e38, 0, 1.1])))
@pytest.mark.parametrize("replicas", [[1.0, 1.0, 1.0], [1.0, 1.0000001, 0.9999999]], ids=["equal", "rounded apart"])
def test_the_vote_masks_any_one_wrong_replica(replicas, wrong, value):
    values = torch.tensor(replicas)
    values[wrong] = value
    assert vote(*values).item() == pytest.approx(1, abs=2e-7)


@pytest.mark.parametrize("options", CONVOLUTIONS)
def test_it_computes_what_the_convolution_did_at_three_times_the_work(options):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(4, 8, **options), torch.randn(2, 4, 7, 9)
    flops = []
    for module in (conv, TmrConv2d(conv, [1, 6])):
        with FlopCounterMode(display=False) as counter:
            torch.testing.assert_close(module(x), conv(x).detach())
        flops.append(counter.get_total_flops())
    assert flops[1] - flops[0] == flops[0] / 2 * (2 * 2 / 8)


@pytest.mark.parametrize("options", CONVOLUTIONS)
@torch.no_grad()
def test_each_replica_has_its_own_weights_and_only_protected_kernels_are_masked(options):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(4, 8, **options), torch.randn(1, 4, 7, 9)
    for kernel, replica in itertools.product(range(8), range(3)):
        tmr = TmrConv2d(conv, [1, 6])
        weights = tmr.replicas.weight[tmr.channel(kernel, replica)]
        weights.view(torch.int32).bitwise_xor_(1 << 30)
        assert torch.allclose(tmr(x), conv(x), atol=1e-6) == (kernel in (1, 6))
    tmr = TmrConv2d(conv, [1, 6])
    tmr.replicas.weight[[tmr.channel(6, 1), tmr.channel(6, 2)]] = 0
    assert not torch.allclose(tmr(x), conv(x), atol=1e-6)  # two wrong replicas win the vote


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 5, 4)])
@torch.no_grad()
def test_a_linear_layer_masks_faults_in_its_protected_features(shape):
    torch.manual_seed(0)
    linear, x = nn.Linear(4, 8), torch.randn(shape)
    for kernel, replica in itertools.product(range(8), range(3)):
        tmr = TmrLinear(linear, [1, 6])
        tmr.replicas.weight[tmr.channel(kernel, replica)] = nan
        assert torch.allclose(tmr(x), linear(x), atol=1e-6) == (kernel in (1, 6))


@torch.no_grad()
def test_a_transformer_layer_does_not_go_around_its_voter():
    layer = apply_plan(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), Plan(layers={"linear1": {"tmr": [0]}}))
    layer.linear1.replicas.weight[0] = nan
    assert layer(torch.ones(1, 3, 8)).isfinite().all()


def test_the_hardened_model_keeps_the_paths_and_shares_no_weight(detector):
    model = detector.model
    model.lock = threading.Lock()  # cannot be deep-copied
    hardened = apply_plan(model, Plan(layers={"backbone.features.0": {"tmr": [3, 0]}, "backbone.extra.1": {"tmr": []}}))
    assert dict(model.named_modules()).keys() <= dict(hardened.named_modules()).keys()
    assert hardened.backbone.features[0].protected == (0, 3)
    assert type(model.backbone.features[0]) is type(hardened.backbone.extra[1]) is nn.Conv2d
    original, copied = ({tensor.data_ptr() for tensor in each.state_dict().values()} for each in (model, hardened))
    assert not original & copied


@pytest.mark.parametrize(
    ("path", "kernel", "cause"),
    [
        ("backbone.feature.0", 0, "Did you mean 'backbone.features.0'"),
        ("backbone.features.1", 0, "is a BatchNorm2d"),
        ("backbone.features.0", 16, "run from 0 to 15"),
    ],
)
def test_a_plan_for_another_model_is_refused(detector, path, kernel, cause):
    with pytest.raises(InputError, match=cause):
        apply_plan(detector.model, Plan(layers={path: {"tmr": [kernel]}}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 2, "layers": 7, "new": 1}', "upgrade amhr"),
        ('{"layers": {"a": {"tmr": [-1]}}}', "layers.a.tmr.0 -1"),
        ('{"layers": {"a": {"tmr": [true]}}}', "layers.a.tmr.0 True"),
        ('{"layers": {"a": {"trm": [1]}}}', "layers.a.t"),
        ('{"layers": ', "Invalid JSON"),
    ],
)
def test_a_broken_plan_file_is_refused(tmp_path, text, cause):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=f"plan.json is not a valid plan.*{cause}"):
        Plan.read(tmp_path / "plan.json")
