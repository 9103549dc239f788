"""A run folder: claimed for one job, written atomically, and resumed by running the job again."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from amhr.atomic import PARTIAL_SUFFIX, write_atomically
from amhr.data.text import read_text
from amhr.errors import InputError
from amhr.stored import Versioned

SUMMARY = "summary.json"
_MANIFEST = "run.json"
_PARTS = "parts"
_LOCK = ".lock"


class Manifest(Versioned):
    """`identity` is all that decides the result. `seconds` is the time spent on what is stored so far."""

    identity: dict[str, Any]
    seconds: float = 0.0


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest, started: float) -> None:
        self.path = path
        self._manifest = manifest
        self._started = started

    @property
    def seconds(self) -> float:
        """The time that the job has taken, over all its starts."""
        return self._manifest.seconds + time.perf_counter() - self._started

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write(self, name: str, content: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, content)
        write_atomically(self.path / _MANIFEST, self._manifest.model_copy(update={"seconds": self.seconds}).to_json())

    def write_table(self, name: str, table: pa.Table) -> None:
        content = pa.BufferOutputStream()
        pq.write_table(table, content)
        self.write(name, content.getvalue().to_pybytes())

    def read_table(self, name: str) -> pa.Table:
        return read_table(self.path / name)

    def finish(self, summary: bytes) -> None:
        """Write the summary, which marks the run as complete, and only then drop the parts."""
        self.write(SUMMARY, summary)
        shutil.rmtree(self.path / _PARTS, ignore_errors=True)


def read_table(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(path.read_bytes())).read()
    except pa.ArrowException:
        raise InputError(f"{path} is damaged. Delete it and run the command that wrote it again.") from None


def part(*names: object) -> str:
    """Name a piece of work that is kept until the run is complete."""
    return "/".join(map(str, (_PARTS, *names)))


@contextmanager
def open_run(path: Path | None, identity: dict[str, Any], started: float) -> Iterator[RunFolder]:
    """Claim or resume the folder for the job that began at `started`. Without a path, nothing is kept."""
    with ExitStack() as stack:
        path = path or Path(stack.enter_context(TemporaryDirectory(prefix="amhr-")))
        if path.exists() and not (path / _MANIFEST).is_file() and (path.is_file() or _contents(path)):
            raise InputError(
                f"{path} already holds something that is not an amhr run. Give --out a new or empty folder."
            )
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(path / _LOCK, timeout=0))
        except Timeout:
            raise InputError(
                f"Another amhr process is working in {path}. Wait for it, or give another --out."
            ) from None
        yield RunFolder(path, _claim(path, identity), started)


def _claim(path: Path, identity: dict[str, Any]) -> Manifest:
    manifest = Manifest(identity=json.loads(json.dumps(identity)))
    # A manifest alone holds no work, so a command that failed at once can be corrected and run on the same folder.
    if _contents(path) <= {_MANIFEST}:
        if (path / _MANIFEST).exists():
            Manifest.parse(read_text(path / _MANIFEST), path / _MANIFEST)  # never replace someone else's run.json
        write_atomically(path / _MANIFEST, manifest.to_json())
        return manifest
    stored = Manifest.parse(read_text(path / _MANIFEST), path / _MANIFEST)
    for key in dict.fromkeys([*manifest.identity, *stored.identity]):
        old, new = stored.identity.get(key), manifest.identity.get(key)
        if old != new:
            raise InputError(
                f"{path} holds a run with {key} {old!s:.100}, and this one has {new!s:.100}. Nothing was changed. "
                "Repeat the earlier command to resume it, or give another --out."
            )
    return stored


def _contents(path: Path) -> set[str]:
    names = (entry.name for entry in path.iterdir())
    return {name for name in names if not name.startswith(".") and name != _MANIFEST + PARTIAL_SUFFIX}
