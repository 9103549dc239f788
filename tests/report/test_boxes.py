import numpy as np

from amhr.report.boxes import side_by_side


def test_a_dim_sixteen_bit_scene_is_drawn_as_bright_as_a_full_one(scenes):
    sample = scenes.test[0]
    full, dim = (
        np.asarray(side_by_side(sample.image()[:1] * gain, {"labels": sample.objects}, scenes.classes, 0.3), int)
        for gain in (1, 1 / 16)
    )
    assert np.abs(full - dim).max() <= 1
