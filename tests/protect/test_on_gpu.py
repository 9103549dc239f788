"""amhr runs on the CPU, but a hardened model goes wherever its user moves it."""

import pytest
import torch

import amhr
from amhr.protect.apply import apply_plan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_votes_guards_and_scrubbing_work_on_a_gpu(detector, scenes):
    plan = amhr.harden(detector, scenes, method="guard", images=8, trials=30).plan
    first, second = list(plan.layers)[:2]
    layers = plan.layers | {first: plan.layers[first].model_copy(update={"tmr": (1, 2)})}
    model = apply_plan(detector.model, amhr.Plan(layers=layers, check_words=True))
    image = scenes.test[0].image()

    def scores(device):
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = model.to(device)([image.to(device)])[0]["scores"]
        return found[found > 0.3].tolist()

    clean = scores("cpu")
    assert clean and scores("cuda") == pytest.approx(clean, abs=1e-4)
    assert not any(each.calls for each in amhr.guard_counts(model).values())

    weights = model.state_dict()
    weights[f"{first}.replicas.weight"].view(torch.int32)[1, 0, 0, 0] ^= 1 << 30
    assert scores("cuda") == pytest.approx(clean, abs=1e-4)
    assert not any(each.calls for each in amhr.guard_counts(model).values())

    weights[f"{second}.weight"].view(torch.int32)[0, 0, 0, 0] ^= 1 << 30
    scores("cuda")
    assert amhr.guard_counts(model)[f"{second}.output_guard"].calls == 1

    repaired = {(each.tensor, each.bit) for each in model.scrub().repaired}
    assert repaired == {(f"{first}.replicas.weight", 30), (f"{second}.weight", 30)}
    assert scores("cuda") == pytest.approx(clean, abs=1e-4)
