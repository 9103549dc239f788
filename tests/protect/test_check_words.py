from itertools import combinations

import pytest
import torch
from torch import nn

import amhr
from amhr.protect.apply import apply_plan
from amhr.protect.check_words import _single_flips


def protected(*layers, **plan):
    torch.manual_seed(0)
    return apply_plan(nn.Sequential(*layers), amhr.Plan(layers=plan, check_words=True))


def flip(tensor, element, bit):
    tensor.detach().view(-1)[element, None].view(torch.uint8)[bit // 8] ^= 1 << bit % 8


def content(model):
    return [each.detach().numpy().tobytes() for each in (*model.parameters(), *model.buffers())]


def test_every_single_flip_is_repaired_wherever_it_lies():
    """The weight has a whole block and a part of one. The check words and TMR's own table are flipped too."""
    model = protected(nn.Linear(17, 2), nn.BatchNorm1d(2), **{"0": {"tmr": [1]}})
    clean = content(model)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        for element in range(tensor.numel()):
            for bit in range(8 * tensor.element_size()):
                flip(tensor, element, bit)
                report = model.scrub()
                assert [tuple(dict(each).values()) for each in report.repaired] == [(name, element, bit)]
                assert (report.unrepairable, content(model)) == ([], clean)


def test_two_or_three_flips_in_a_block_never_look_like_one_or_none():
    singles = [*_single_flips(), *(1 << bit for bit in range(32))]
    doubles = [a ^ b for a, b in combinations(singles, 2)]
    # All these being distinct and not zero is a distance of five.
    assert len({0, *singles, *doubles}) == 1 + 2080 + len(doubles)


@pytest.mark.parametrize("second", ["0.weight", "check_words"])
def test_a_block_with_two_flips_is_reported_and_left_while_others_are_repaired(second):
    model = protected(nn.Linear(100, 2, bias=False))
    flip(model[0].weight, 70, 30)
    flip(model.state_dict()[second], 71 if second == "0.weight" else 1, 3)
    damaged = content(model)
    flip(model[0].weight, 199, 31)
    report = amhr.scrub(model)
    assert [dict(each) for each in report.unrepairable] == [{"tensor": "0.weight", "first": 64, "last": 127}]
    assert (len(report.repaired), content(model)) == (1, damaged)


def test_the_memory_layout_does_not_matter():
    model = protected(nn.Conv2d(4, 4, 3)).to(memory_format=torch.channels_last)
    weight = model[0].weight.detach()
    clean = weight.clone()
    weight[1, 2, 0, 1] *= -1
    assert [each.bit for each in model.scrub().repaired] == [31]
    assert torch.equal(weight, clean)


def test_check_words_take_under_two_percent(detector):
    sizes = [
        sum(map(len, content(apply_plan(detector.model, amhr.Plan(layers={}, check_words=each)))))
        for each in (False, True)
    ]
    assert 1 < sizes[1] / sizes[0] < 1.02


def test_a_model_that_cannot_be_scrubbed_says_why():
    with pytest.raises(amhr.InputError, match="no check words"):
        amhr.scrub(nn.Linear(2, 2))
    with pytest.raises(amhr.InputError, match="changed in size or type"):
        protected(nn.Linear(100, 2)).half().scrub()
