import torch
from torch import nn

from amhr.protect.apply import apply_plan
from amhr.protect.original import is_hardened, original_of
from amhr.protect.plan import Plan


def test_the_original_comes_back_and_the_hardened_model_stays_as_it_was():
    torch.manual_seed(0)
    convolutions = nn.Conv2d(2, 4, 3, 2, 1, groups=2, padding_mode="reflect"), nn.Conv2d(4, 2, 1, bias=False)
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(8, 3))
    model[1].register_forward_hook(lambda _, __, value: 2 * value)
    tight = {key: [0.0, 0.0] for key in ("low", "high", "typical")}
    layers = {"0": {"tmr": [1], "input_guard": tight}, "1": {"output_guard": tight}, "3": {"tmr": [0, 2]}}
    hardened = apply_plan(model, Plan.of({"layers": layers, "check_words": True}))
    x = torch.rand(1, 2, 4, 4)
    guarded = hardened(x)

    original = original_of(hardened)
    assert (repr(original), original.state_dict().keys()) == (repr(model), model.state_dict().keys())
    assert torch.equal(original(x), model(x))
    assert torch.equal(hardened(x), guarded) and not torch.equal(guarded, model(x))
    assert (is_hardened(hardened), is_hardened(original), hasattr(original, "scrub")) == (True, False, False)
