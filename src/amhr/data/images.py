"""Read an image's header and its pixels, upright and with every band and bit."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from amhr.data.header import Header
from amhr.data.tiff import tiff_header, tiff_pixels
from amhr.errors import InputError, first_line

Encoded = Path | bytes
"""An image file, or its content."""

READ_SUFFIXES = (".bmp", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")
# The others are listed so that they are refused by name, and not passed over.
IMAGE_SUFFIXES = frozenset({*READ_SUFFIXES, ".avif", ".dng", ".heic", ".heif", ".jp2", ".pgm", ".ppm"})

# `Image.open` would try every format, and some of those start other programs.
_OPENERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
_PILLOW_LIMIT = threading.Lock()
_TIFF = (b"II", b"MM")
_TRANSPOSED, _UPSIDE_DOWN, _MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF orientations
_PNG_DEPTH, _PNG_COLOUR = 24, 25  # offsets in the file

# libpng remarks on every sloppy colour profile, at each read.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def read_header(source: Encoded, place: object) -> Header:
    if isinstance(source, bytes):
        return _header(source, place)
    with _blamed(place):
        status = source.stat()
    return _remembered_header(source, status.st_mtime_ns, status.st_size)


def read_pixels(source: Encoded, place: object) -> np.ndarray:
    """Return unsigned integers shaped [H, W, bands], with any alpha last."""
    header = read_header(source, place)
    with _blamed(place), open_encoded(source) as file:
        if header.format == "TIFF":
            pixels = tiff_pixels(file, header)
        elif header.format == "PNG":  # Pillow keeps only 8 bits of a colour image's 16
            pixels = imagecodecs.png_decode(file.read())
        else:
            image = _open_in_pillow(file)
            mode = ("L" if header.bands == 1 else "RGB") + "A" * header.alpha
            pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    pixels = np.atleast_3d(pixels)[..., : header.bands + header.alpha]
    pixels = pixels.swapaxes(0, 1) if header.orientation in _TRANSPOSED else pixels
    pixels = pixels[::-1] if header.orientation in _UPSIDE_DOWN else pixels
    return pixels[:, ::-1] if header.orientation in _MIRRORED else pixels


def open_encoded(source: Encoded) -> BytesIO | BufferedReader:
    return BytesIO(source) if isinstance(source, bytes) else source.open("rb")


@lru_cache(maxsize=1 << 18)
def _remembered_header(path: Path, *_version: int) -> Header:
    return _header(path, path)


def _header(source: Encoded, place: object) -> Header:
    with _blamed(place), open_encoded(source) as file:
        signature = _signature(file)
        if signature not in (*_TIFF, *_OPENERS):
            raise InputError(f"{place} is not an image in JPEG, PNG, TIFF, BMP or WebP. Convert or remove it.")
        header = tiff_header(file, place) if signature in _TIFF else _pillow_header(file)
    header.require_within_limit(place)
    return replace(header, height=header.width, width=header.height) if header.orientation in _TRANSPOSED else header


def _pillow_header(file: BinaryIO) -> Header:
    image = _open_in_pillow(file)
    # A PNG's own method decodes all its pixels, in case the tag comes after them.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    grey, alpha, peak = image.mode in ("1", "L"), image.mode == "RGBA", 255
    if image.format == "PNG":
        file.seek(0)
        start = file.read(_PNG_COLOUR + 1)
        grey, alpha = not start[_PNG_COLOUR] & 2, bool(start[_PNG_COLOUR] & 4)
        peak = 65535 if start[_PNG_DEPTH] == 16 else 255
    return Header(str(image.format), image.height, image.width, 1 if grey else 3, alpha, peak, orientation)


def _open_in_pillow(file: BinaryIO) -> Image.Image:
    """Pillow's pixel limit is below real scenes, so ours takes its place while the header is parsed."""
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return _OPENERS[_signature(file)](file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _signature(file: BinaryIO) -> bytes:
    signature = file.read(2)
    file.seek(0)
    return signature


@contextmanager
def _blamed(place: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each codec fails with its own types
        raise InputError(f"{place} cannot be decoded: {first_line(error):.200}. Replace or remove it.") from None
