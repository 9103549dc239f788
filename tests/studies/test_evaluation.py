import statistics
from dataclasses import replace

import pytest

import amhr
from amhr.campaign.detections import Barrage
from amhr.faults.sampling import Sampler
from tests.engine.oracle import engines

JOB = {"faults": 30, "repeats": 3, "site": "all", "images": 4}


def test_map_falls_under_many_faults_and_both_engines_say_the_same(detector, scenes):
    fast, slow = (
        amhr.evaluate(detector, scenes, **JOB, bits="26-30", engine=name).summary for name in ("fast", "reference")
    )
    spread = fast.under_faults
    assert spread.values == pytest.approx(slow.under_faults.values, abs=0.01)
    assert 0 <= spread.min < fast.map50 == pytest.approx(statistics.mean(spread.values))
    assert spread.std == pytest.approx(statistics.stdev(spread.values))
    assert spread.interval.low < fast.map50 < spread.interval.high
    assert fast.map50 < 0.9 * fast.fault_free_map50
    assert amhr.evaluate(detector, scenes, **JOB, bits=0).map50 == pytest.approx(fast.fault_free_map50)


def test_weight_faults_stay_for_a_repeat_and_the_others_are_drawn_anew(detector, scenes):
    image = scenes.test[0].image()
    engine = engines(detector, image)[1]
    barrage, visit = Barrage(engine, Sampler(range(32), "element", 0), faults=31, repeats=2), engine.visit(image)
    first, next_image, next_repeat = (barrage.draw(visit, *each) for each in [(0, 0), (1, 0), (0, 1)])
    assert [fault.place.site for fault in first] == ["feature"] * 11 + ["weight"] * 10 + ["activation"] * 10
    assert set(first) & set(next_image) == set(first[11:21])
    assert not set(first) & set(next_repeat)


def test_an_interrupted_evaluation_resumes(detector, scenes, tmp_path):
    def stop(task, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        amhr.evaluate(detector, scenes, **JOB, out=tmp_path, progress=stop)
    resumed, unbroken = (amhr.evaluate(detector, scenes, **JOB, out=out).summary for out in (tmp_path, None))
    assert resumed.under_faults == unbroken.under_faults


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16", "int8"])
def test_each_format_keeps_the_demo_detectors_map(detector, scenes, dtype):
    assert amhr.evaluate(detector, scenes, dtype=dtype, images=20).map50 > 0.95


def test_an_integer_format_is_calibrated_on_training_images(detector, scenes):
    prints = [
        amhr.evaluate(detector, replace(scenes, train=train), dtype=dtype, images=1).summary.fingerprints["data"]
        for dtype in ("int8", "float16")
        for train in (scenes.train[:2], scenes.train[2:4])
    ]
    assert prints[0] != prints[1] != prints[2] == prints[3]
    with pytest.raises(amhr.InputError, match=r"train split .* has no images"):
        amhr.evaluate(detector, replace(scenes, train=()), dtype="int8")
