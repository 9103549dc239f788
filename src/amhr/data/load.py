"""Open any DATA."""

from dataclasses import replace
from pathlib import Path

from amhr.data.dataset import Dataset
from amhr.data.nwpu import read_nwpu
from amhr.data.scenes import synthetic_dataset
from amhr.errors import InputError

DEMO = "builtin:demo"


def load_dataset(source: str | Path) -> Dataset:
    """Open a folder in the NWPU VHR-10 layout, or `builtin:demo`. Images are decoded only when they are used."""
    if source == DEMO:
        return replace(synthetic_dataset(), source=DEMO)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a dataset folder in the NWPU VHR-10 layout, or {DEMO}.")
    return replace(read_nwpu(folder), source=str(folder.absolute()))
