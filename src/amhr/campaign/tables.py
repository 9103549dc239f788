"""The stored form of trials and detections."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from amhr.data.boxes import Boxes
from amhr.engine.base import Outcome
from amhr.faults.fault import Fault, Place
from amhr.metrics.verdict import Verdict

TRIALS = pa.schema(
    {
        "trial": pa.int64(),
        "image": pa.string(),
        "site": pa.string(),
        "block": pa.string(),
        "layer": pa.string(),
        "call": pa.int32(),
        "parameter": pa.string(),
        "index": pa.list_(pa.int64()),
        "dtype": pa.string(),
        "bit": pa.int32(),
        "adjacent": pa.int32(),
        "replica": pa.int32(),
        "before": pa.float32(),
        "after": pa.float32(),
        "sdc": pa.bool_(),
        "sdc01": pa.bool_(),
        "cause": pa.string(),
        "drift": pa.float32(),
        "ivmod": pa.bool_(),
    }
)
_CORNERS = ("x1", "y1", "x2", "y2")


def trial_row(fault: Fault, outcome: Outcome, verdict: Verdict) -> dict[str, Any]:
    where = {"index": fault.index, "bit": fault.bit, "adjacent": fault.adjacent, "replica": fault.replica}
    return fault.place._asdict() | where | {"before": outcome.before, "after": outcome.after} | verdict._asdict()


def row_fault(row: Mapping[str, Any]) -> Fault:
    """A weight is felt by every call, and only a weight fault names a parameter."""
    if row["site"] == "weight":
        place = Place("weight", row["layer"], 0, row["parameter"] or "weight")
    else:
        place = Place(row["site"], row["layer"], row["call"])
    return Fault(place, tuple(row["index"]), row["bit"], row["replica"], row["adjacent"])


def trials_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in TRIALS.names}
    # Through Python's float, a signalling NaN would gain a bit.
    columns |= {name: np.array(columns[name], dtype=np.float32) for name in ("before", "after")}
    return pa.table(columns, schema=TRIALS)


def boxes_table(boxes: Boxes) -> pa.Table:
    return pa.table({**dict(zip(_CORNERS, boxes.xyxy.T, strict=True)), "label": boxes.labels, "score": boxes.scores})


def table_boxes(table: pa.Table) -> Boxes:
    xyxy = np.stack([table[corner].to_numpy() for corner in _CORNERS], axis=1)
    return Boxes(xyxy, table["label"].to_numpy(), table["score"].to_numpy())
