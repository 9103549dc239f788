"""The stored form of trials and detections."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from amhr.data.boxes import Boxes
from amhr.faults.fault import Fault
from amhr.faults.float32 import flip
from amhr.metrics.verdict import Verdict

TRIALS = pa.schema(
    {
        "trial": pa.int64(),
        "image": pa.string(),
        "site": pa.string(),
        "layer": pa.string(),
        "call": pa.int32(),
        "parameter": pa.string(),
        "index": pa.list_(pa.int64()),
        "bit": pa.int32(),
        "replica": pa.int32(),
        "before": pa.float32(),
        "after": pa.float32(),
        "sdc": pa.bool_(),
        "sdc01": pa.bool_(),
        "cause": pa.string(),
    }
)
_CORNERS = ("x1", "y1", "x2", "y2")


def trials_table(
    numbers: Sequence[int], image: str, faults: Sequence[Fault], before: torch.Tensor, verdicts: Sequence[Verdict]
) -> pa.Table:
    bits = [fault.bit for fault in faults]
    columns = {
        "trial": numbers,
        "image": [image] * len(faults),
        "site": ["feature"] * len(faults),
        "layer": [fault.output.layer for fault in faults],
        "call": [fault.output.call for fault in faults],
        "parameter": [None] * len(faults),
        "index": [fault.index for fault in faults],
        "bit": bits,
        "replica": [fault.replica for fault in faults],
        "before": before.numpy(),
        "after": flip(before, torch.tensor(bits)).numpy(),
        "sdc": [verdict.sdc for verdict in verdicts],
        "sdc01": [verdict.sdc01 for verdict in verdicts],
        "cause": [verdict.cause for verdict in verdicts],
    }
    return pa.table(columns, schema=TRIALS)


def boxes_table(boxes: Boxes) -> pa.Table:
    return pa.table({**dict(zip(_CORNERS, boxes.xyxy.T, strict=True)), "label": boxes.labels, "score": boxes.scores})


def table_boxes(table: pa.Table) -> Boxes:
    xyxy = np.stack([table[corner].to_numpy() for corner in _CORNERS], axis=1)
    return Boxes(xyxy, table["label"].to_numpy(), table["score"].to_numpy())
