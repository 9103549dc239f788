"""Read TIFFs with all their bands and bits, which Pillow does not."""

import math
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from amhr.data.header import Header
from amhr.errors import InputError

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)


def tiff_header(file: BinaryIO, place: object) -> Header:
    """Return the header with the size as stored. Pages of one size are bands, as Ultralytics saves them."""
    with TiffFile(file) as tiff:
        series = tiff.series[0]
        page, size = series.keyframe, math.prod(series.shape)
        orientation = int(page.tags.valueof("Orientation", 1))
    if series.dtype.kind not in "ub" or page.bitspersample > 16:
        raise InputError(
            f"{place} has signed, 32-bit or floating-point pixels, whose scale is unknown. "
            "Save it with 8 or 16 unsigned bits."
        )
    # A JPEG stream turns its own YCbCr into RGB.
    if page.photometric not in _PLAIN and (page.photometric, page.compression) != (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG):
        raise InputError(f"{place} has a colour space that amhr does not read. Save it as RGB or as plain bands.")
    height, width = page.imagelength, page.imagewidth
    if page.photometric == PHOTOMETRIC.PALETTE:
        return Header("TIFF", height, width, 3, False, 255, orientation)
    alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
    return Header(
        "TIFF", height, width, size // (height * width) - alpha, alpha, 2**page.bitspersample - 1, orientation
    )


def tiff_pixels(file: BinaryIO, header: Header) -> np.ndarray:
    """Return [H, W, bands] as stored."""
    with TiffFile(file) as tiff:
        series = tiff.series[0]
        page, pixels = series.keyframe, series.asarray()
        pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
        pixels = np.moveaxis(pixels, (series.axes.index("Y"), series.axes.index("X")), (0, 1))
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        if page.photometric == PHOTOMETRIC.PALETTE:
            return (np.asarray(page.colormap).T >> 8).astype(np.uint8)[pixels[..., 0]]
    return header.peak - pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels
