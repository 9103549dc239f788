import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from amhr.data.boxes import Boxes, Ignored
from amhr.metrics.ivmod import count_mistakes
from amhr.metrics.precision import map50, map50_with_interval


def random_boxes(rng, count):
    corner = rng.uniform(0, 60, (count, 2))
    xyxy = np.hstack([corner, corner + rng.uniform(10, 40, (count, 2))])
    return Boxes(xyxy, rng.integers(1, 4, count), rng.random(count))


def coco_map50(detections, objects, crowds=()):
    def annotations(images):
        return [
            {"image_id": image, "category_id": int(label), "bbox": [x, y, x2 - x, y2 - y], "score": float(score)}
            for image, boxes in enumerate(images, 1)
            for (x, y, x2, y2), label, score in zip(boxes.xyxy.tolist(), boxes.labels, boxes.scores, strict=True)
        ]

    boxes = [each | {"iscrowd": flag} for flag, group in enumerate((objects, crowds)) for each in annotations(group)]
    truth = COCO(
        {
            "images": [{"id": image + 1} for image in range(len(objects))],
            "categories": [{"id": label} for label in (1, 2, 3)],
            "annotations": [each | {"id": n, "area": 1} for n, each in enumerate(boxes, 1)],
        }
    )
    scorer = COCOeval_faster(truth, truth.loadRes(annotations(detections)), "bbox")
    scorer.run()
    return scorer.stats[1]


@pytest.mark.parametrize("seed", range(4))
def test_it_is_the_map50_of_coco(seed):
    rng = np.random.default_rng(seed)
    objects = [random_boxes(rng, rng.integers(8)) for _ in range(20)]
    detections = []
    for truth in objects:
        near, false = truth[rng.permutation(np.arange(2 * len(truth)) // 2)], random_boxes(rng, rng.choice([0, 5, 400]))
        xyxy = np.vstack([near.xyxy + rng.normal(0, 2, near.xyxy.shape), false.xyxy])
        scores = np.append(rng.random(len(near)), false.scores / 2)
        detections.append(Boxes(xyxy, np.append(near.labels, false.labels), scores))
    value, interval = map50_with_interval(detections, objects)
    assert value == pytest.approx(coco_map50(detections, objects), abs=1e-9)
    assert 0 < interval.low < value < interval.high < 1


@pytest.mark.parametrize("seed", range(3))
def test_crowds_are_ignored_as_in_coco(seed):
    rng = np.random.default_rng(seed)
    objects, crowds, detections = ([random_boxes(rng, count) for _ in range(20)] for count in (6, 3, 60))
    value = map50(detections, objects, [Ignored.of(each, np.ones(3, dtype=bool)) for each in crowds])
    assert value == pytest.approx(coco_map50(detections, objects, crowds), abs=1e-9)
    assert value > map50(detections, objects)


def test_a_difficult_box_excuses_its_own_detection_and_no_smaller_one_inside():
    truth, hard = (
        Boxes.labelled([(0, 0, 9, 9, 1)]),
        Ignored.of(Boxes.labelled([(20, 20, 60, 60, 1)]), np.array([False])),
    )
    own, inside = (Boxes.labelled([box, (0, 0, 9, 9, 1)]) for box in [(21, 20, 60, 60, 1), (30, 30, 35, 35, 1)])
    assert [map50([found], [truth], [hard]) for found in (truth, own, inside)] == [1, 1, 0.5]
    assert [count_mistakes(found, truth, 0.3, hard) for found in (own, inside)] == [(0, 0), (1, 0)]


def test_nothing_found_nothing_to_find_and_nan_boxes():
    truth, nothing = Boxes.labelled([(0, 0, 9, 9, 1)]), Boxes.labelled([])
    assert map50([truth], [truth]) == 1
    assert map50([nothing, nothing], [truth, nothing]) == 0
    assert map50([Boxes.labelled([(np.nan, 0, np.inf, 9, 1)])], [truth]) == 0
