from dataclasses import replace

import numpy as np
import pytest

from amhr.data.boxes import Boxes
from amhr.metrics.ivmod import Mistakes, count_mistakes

SHIP, TANK = (0, 0, 10, 10, 1), (20, 20, 30, 30, 2)


@pytest.mark.parametrize(
    ("rows", "scores", "expected"),
    [
        ([SHIP, TANK], [0.9, 0.3], (0, 0)),
        ([SHIP, TANK], [0.9, 0.29], (0, 1)),
        ([SHIP, SHIP, TANK], [0.9, 0.8, 0.7], (1, 0)),
        ([SHIP, (20, 20, 30, 30, 1)], [0.9, 0.9], (1, 1)),
        ([SHIP, (24, 20, 34, 30, 2)], [0.9, 0.9], (1, 1)),
        ([SHIP, (np.nan, 20, 30, 30, 2)], [0.9, np.nan], (1, 1)),
        ([], [], (0, 2)),
    ],
)
def test_false_positives_and_misses(rows, scores, expected):
    found = replace(Boxes.labelled(rows), scores=np.array(scores))
    assert count_mistakes(found, Boxes.labelled([SHIP, TANK]), 0.3) == expected


def test_only_added_mistakes_count():
    assert [Mistakes(*each).exceed(Mistakes(1, 1)) for each in [(1, 1), (0, 1), (2, 0), (1, 2)]] == [
        False,
        False,
        True,
        True,
    ]
