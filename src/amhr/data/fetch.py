"""Download a public dataset."""

import hashlib
import logging
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from amhr.errors import InputError, first_line, suggestion
from amhr.progress import Progress, silent

MAX_BYTES = 1 << 30
_CHUNK = 1 << 16
_TIMEOUT = 60


@dataclass(frozen=True)
class Archive:
    """The dataset is the `folder` inside a zip file."""

    url: str
    md5: str
    folder: str
    terms: str


ARCHIVES = {
    "nwpu-vhr10": Archive(
        "https://hf.co/datasets/isaaccorley/vhr10/resolve/60ecc4be33609184e2224606858cd00b7daba8df/"
        "NWPU%20VHR-10%20dataset.zip",
        "6add6751469c12dd8c8d6223064c6c4d",
        "NWPU VHR-10 dataset",
        "NWPU VHR-10 is for research only. It was built and labelled by Gong Cheng, Junwei Han and colleagues at "
        "Northwestern Polytechnical University, from Google Earth and the DGPF's Vaihingen data. Please cite their "
        "paper in the ISPRS Journal of Photogrammetry and Remote Sensing 98, 2014.",
    )
}


def fetch(name: str, *, out: str | Path | None = None, url: str | None = None, progress: Progress = silent) -> Path:
    """Return the dataset's new folder, by default `name`. It appears whole or not at all. `url` names a mirror."""
    if name not in ARCHIVES:
        raise InputError(f"amhr cannot fetch {name!r}.{suggestion(name, ARCHIVES)} It knows {', '.join(ARCHIVES)}.")
    archive, target = ARCHIVES[name], Path(out or name).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already exists, and nothing was changed. Use it, or give --out a new folder.")
    logging.getLogger("amhr").warning("%s", archive.terms)
    url = url or archive.url
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{name}-", dir=target.parent) as scratch:
        packed, unpacked = Path(scratch, "archive.zip"), Path(scratch, "content")
        if (md5 := _download(url, packed, progress)) != archive.md5:
            raise InputError(
                f"{url} gave a file with MD5 {md5}, and the checksum of {name} is {archive.md5}. Nothing was kept. "
                "Try again, or name a mirror with --url."
            )
        _unpack(packed, unpacked, archive.folder, url, progress)
        if target.exists():
            target.rmdir()
        (unpacked / archive.folder).rename(target)
    return target


def _download(url: str, path: Path, progress: Progress) -> str:
    digest, done = hashlib.md5(usedforsecurity=False), 0
    try:
        with urlopen(url, timeout=_TIMEOUT) as response, path.open("wb") as file:
            total = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(_CHUNK):
                done += file.write(chunk)
                digest.update(chunk)
                if done > MAX_BYTES:
                    raise ValueError("it is far larger than the dataset")
                if total:
                    progress("Downloading bytes", done, total)
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"{url} could not be downloaded: {first_line(error)}. Try again, or name a mirror with --url."
        ) from None
    return digest.hexdigest()


def _unpack(packed: Path, target: Path, folder: str, url: str, progress: Progress) -> None:
    """MD5 shows damage but not malice, so the archive is not trusted. `zipfile` never makes a link."""
    try:
        with ZipFile(packed) as archive:
            members = archive.infolist()
            for path in (PureWindowsPath(member.filename) for member in members):
                if path.anchor or ".." in path.parts:
                    raise BadZipFile(f"{path.as_posix()!r:.100} would lie outside its folder")
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise BadZipFile("it is far larger than the dataset")
            for done, member in enumerate(members, 1):
                archive.extract(member, target)
                progress("Unpacking", done, len(members))
        if not (target / folder).is_dir():
            raise BadZipFile(f"it has no {folder!r}")
    except BadZipFile as error:
        raise InputError(f"{url} cannot be unpacked: {error}. Nothing was kept. Name a mirror with --url.") from None
