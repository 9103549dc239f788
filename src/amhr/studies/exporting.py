"""Export a detector to ONNX, and keep the file only if it passes its audit."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from torch import nn

from amhr.deploy.side_file import side_file, write_checked
from amhr.deploy.summary import Export
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector, SplitDetector
from amhr.errors import InputError
from amhr.progress import Progress, silent
from amhr.studies.borrowing import borrowing
from amhr.studies.settings import ExportDtype, ExportSettings

_EXTRA = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")


@borrowing
def export(
    detector: Detector | nn.Module,
    out: str | Path,
    *,
    dtype: ExportDtype = "float32",
    size: int | str | Sequence[int] | None = None,
    trunk: bool = False,
    runtime: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Export:
    """Write `out` and its check words. `size` fixes the image's height and width, and `trunk` leaves out the rest."""
    settings, detector, path = ExportSettings.among(locals()), as_detector(detector), Path(out).expanduser()
    _require_free(path)
    if not isinstance(detector, SplitDetector):
        raise InputError(
            f"{detector.name} has no static part that amhr could export. Give it `trunk` and `decode` methods, "
            "as docs/models.md describes."
        )
    if absent := [name for name in _EXTRA if not find_spec(name)]:
        raise InputError(
            f"Export needs {absent[0]}, from the onnx extra. Run pip install '.[onnx]' in your clone of amhr."
        )
    from amhr.deploy.building import build_and_audit

    content, facts = build_and_audit(detector, **dict(settings), progress=progress)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_checked(path, content)
    return Export(model=detector.name, file=str(path), check_words=str(side_file(path)), **dict(facts))


def _require_free(path: Path) -> None:
    if path.suffix.casefold() != ".onnx" or path.is_dir():
        raise InputError(f"{path} is not the name of an .onnx file. Give --out one, such as detector.onnx.")
    if (folder := next(each for each in path.absolute().parents if each.exists())).is_file():
        raise InputError(f"{folder} is a file, so {path.name} cannot go into it. Give another --out.")
    if path.exists() and not side_file(path).is_file():
        raise InputError(f"{path} exists, and is not an earlier export with its check words. Give another --out.")
