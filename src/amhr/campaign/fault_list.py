"""Read a list of faults that the user gives, such as an earlier run's `trials.parquet`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from amhr.campaign.schedule import Numbered
from amhr.campaign.tables import TRIALS, row_fault
from amhr.errors import InputError, first_line
from amhr.faults.fault import REPLICAS, Fault, Site

_REQUIRED = ("image", "layer", "index", "bit")
_DEFAULTS = {"trial": None, "dtype": None, "site": "feature", "call": 0, "parameter": None, "replica": 0, "adjacent": 1}


@dataclass(frozen=True)
class FaultList:
    """`name` is for messages. `dtype` is the format that the list says its bits are counted in, if it says."""

    name: str
    by_image: dict[str, Numbered]
    dtype: str | None

    @classmethod
    def read(cls, source: str | Path | pa.Table, limit: int) -> Self:
        if not isinstance(source, str | Path | pa.Table):
            raise InputError(f"Expected a Parquet file or a pyarrow table of faults, and got {type(source).__name__}.")
        name = "The fault list" if isinstance(source, pa.Table) else str(source)
        table = source if isinstance(source, pa.Table) else _open(Path(source).expanduser(), limit)
        _require_rows(name, len(table), limit)
        table = pa.table({key: _column(table, key, name) for key in (*_REQUIRED, *_DEFAULTS)})
        dtypes = table["dtype"].drop_null().unique().to_pylist()
        if len(dtypes) > 1:
            raise InputError(f"{name} mixes {' and '.join(dtypes)}. Give one list for each format.")
        # Lists that were joined repeat their trial numbers.
        numbered = pc.count_distinct(table["trial"]).as_py() == len(table)
        by_image: dict[str, Numbered] = {}
        for position, row in enumerate(row for batch in table.to_batches(1 << 16) for row in batch.to_pylist()):
            by_image.setdefault(row["image"], []).append((row["trial"] if numbered else position, row_fault(row)))
        faults = cls(name, by_image, next(iter(dtypes), None))
        faults.require(
            lambda each: each.place.site in get_args(Site), f"needs one of the sites {', '.join(get_args(Site))}"
        )
        faults.require(lambda each: None not in each.index, "has a gap in its index")
        faults.require(lambda each: each.adjacent > 0, "needs at least 1 adjacent bit")
        faults.require(lambda each: 0 <= each.replica < REPLICAS, f"needs a replica from 0 to {REPLICAS - 1}")
        return faults

    @property
    def faults(self) -> list[Fault]:
        return [fault for numbered in self.by_image.values() for _, fault in numbered]

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self.by_image).encode()).hexdigest()

    def require(self, holds: Callable[[Fault], bool], problem: str) -> None:
        for numbered in self.by_image.values():
            for number, fault in numbered:
                if not holds(fault):
                    raise InputError(f"{self.name}: trial {number} (bit {fault.bit} of {fault.place}) {problem}.")


def _open(path: Path, limit: int) -> pa.Table:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a Parquet file, such as a run's trials.parquet.")
    try:
        with pq.ParquetFile(path) as file:
            _require_rows(str(path), file.metadata.num_rows, limit)
            return file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Give a run's trials.parquet."
        ) from None


def _require_rows(name: str, rows: int, limit: int) -> None:
    if not 0 < rows <= limit:
        raise InputError(f"{name} has {rows:,} rows. Give from 1 to {limit:,} faults.")


def _column(table: pa.Table, key: str, name: str) -> pa.ChunkedArray | pa.Array:
    kind = TRIALS.field(key).type
    if key not in table.column_names:
        if key in _REQUIRED:
            raise InputError(f"{name} has no column {key!r}. A fault needs {', '.join(_REQUIRED)}.")
        return pa.repeat(pa.scalar(_DEFAULTS[key], kind), len(table))
    try:
        column = table[key].cast(kind)
    except pa.ArrowException:
        raise InputError(f"{name} has {table[key].type} in column {key!r}. Expected {kind}.") from None
    if key in _REQUIRED and column.null_count:
        raise InputError(f"{name} has an empty cell in column {key!r}. Fill it in, or remove the row.")
    return column if _DEFAULTS.get(key) is None else column.fill_null(_DEFAULTS[key])
