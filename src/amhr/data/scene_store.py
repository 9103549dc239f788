"""Keep decoded scenes in a temporary file, so that their tiles can be read in any order with little memory."""

import hashlib
import shutil
import tempfile
import threading
import weakref
from typing import BinaryIO

import numpy as np

from amhr.data.images import Encoded, open_encoded, read_pixels

MAX_BYTES = 32 << 30


def digest_of(source: Encoded) -> bytes:
    with open_encoded(source) as file:
        return hashlib.file_digest(file, "sha256").digest()


class SceneStore:
    """Each scene is hashed once, and decoded once unless the scenes outgrow `MAX_BYTES` or half the free disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._digests: dict[Encoded, bytes] = {}
        self._stored: dict[Encoded, tuple[np.dtype, int, tuple[int, ...]]] = {}
        self._file: BinaryIO | None = None
        self._size = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SceneStore, ()

    def digest(self, source: Encoded) -> bytes:
        if source not in self._digests:
            self._digests[source] = digest_of(source)
        return self._digests[source]

    def window(self, source: Encoded, place: object, rows: slice, columns: slice) -> np.ndarray:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="amhr-scenes-")  # noqa: SIM115  # closed with the store
                weakref.finalize(self, self._file.close)
            if source not in self._stored:
                self._add(self._file, source, read_pixels(source, place))
            dtype, offset, shape = self._stored[source]
            return np.array(np.memmap(self._file, dtype, "r", offset, shape)[rows, columns])

    def _add(self, file: BinaryIO, source: Encoded, pixels: np.ndarray) -> None:
        room = self._size + shutil.disk_usage(tempfile.gettempdir()).free
        if self._size + pixels.nbytes > min(MAX_BYTES, room // 2):
            self._stored, self._size = {}, 0
        file.seek(self._size)
        file.writelines(row.tobytes() for row in pixels)
        file.flush()
        self._stored[source] = pixels.dtype, self._size, pixels.shape
        self._size += pixels.nbytes
