from math import inf, nan

import numpy as np
import pytest

from amhr.data.boxes import Detections
from amhr.metrics.criteria import Criteria
from amhr.metrics.verdict import judge


def output(*rows, finite=True):
    table = np.array(rows, dtype=np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4].astype(int), table[:, 5], finite)


A, B = (0, 0, 10, 10), (50, 50, 60, 60)
SHIP = (*A, 2, 0.9)
SAME, CHANGED = (False, False, None), (True, False, None)


@pytest.mark.parametrize(
    ("golden", "faulty", "expected"),
    [
        ([], [], SAME),
        ([SHIP], [SHIP], SAME),
        ([(5, 5, 5, 9, 1, 0.9)], [(5, 5, 5, 9, 1, 0.9)], SAME),
        ([(nan, 0, inf, 9, 1, 0.9)], [(nan, 0, inf, 9, 1, 0.9)], SAME),
        ([SHIP], [(0.005, 0, 10, 10, 2, 0.90005)], SAME),
        ([SHIP], [SHIP, (*B, 1, 0.29)], SAME),
        ([(*A, 1, 1), (*B, 1, 1)], [(*B, 1, 1), (*A, 1, 1)], SAME),
        ([SHIP], [(0.02, 0, 10, 10, 2, 0.9)], CHANGED),
        ([SHIP], [(*A, 2, 0.9002)], CHANGED),
        ([(*A, 2, 0.301)], [(*A, 2, 0.299)], CHANGED),
        ([SHIP], [(*A, 2, 0.26)], CHANGED),
        ([SHIP], [(8, 0, 18, 10, 2, 0.9)], CHANGED),  # IoU 0.11
        ([SHIP], [(8.5, 0, 18.5, 10, 2, 0.9)], (True, True, "missed")),  # IoU 0.08
        ([SHIP], [(*A, 2, 0.24)], (True, True, "missed")),
        ([SHIP], [], (True, True, "missed")),
        ([SHIP, (*A, 3, 0.8)], [SHIP], (True, True, "missed")),
        ([SHIP], [SHIP, (*B, 2, 0.31)], (True, True, "ghost")),
        ([], [SHIP], (True, True, "ghost")),
        ([SHIP], [(*A, 3, 0.9)], (True, True, "relabelled")),
        ([SHIP], [SHIP, (nan, 0, 10, 10, 2, 0.9)], (True, True, "non-finite")),
        ([SHIP], [(*A, 2, nan)], (True, True, "non-finite")),
    ],
)
def test_verdicts(golden, faulty, expected):
    assert judge(output(*golden), output(*faulty), Criteria()) == expected


def test_nan_in_the_heads_is_the_cause_though_no_box_shows_it():
    assert judge(output(SHIP), output(finite=False), Criteria()).cause == "non-finite"
    assert judge(output(SHIP), output(SHIP, finite=False), Criteria()) == SAME


@pytest.mark.parametrize(
    ("criteria", "faulty"),
    [
        (Criteria(band=0), (*A, 2, 0.299)),
        (Criteria(threshold=0.8), (*A, 2, 0.7)),
        (Criteria(iou=0.5), (5, 0, 15, 10, 2, 0.9)),
    ],
)
def test_the_criteria_are_options(criteria, faulty):
    assert judge(output(SHIP), output(faulty), criteria).sdc01
    assert not judge(output(SHIP), output(faulty), Criteria()).sdc01
