"""Decode an image to the tensor that a detector takes."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image

from amhr.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def decode_image(encoded: bytes, place: object) -> torch.Tensor:
    """Return float32 RGB in [0, 1], shaped [3, H, W]."""
    try:
        image = Image.open(BytesIO(encoded))
        image.load()
    except Image.UnidentifiedImageError:
        raise InputError(f"{place} is not an image. Replace or remove it.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{place} cannot be decoded: {first_line(error)}. Replace or remove it.") from None
    if image.mode in ("I", "F"):
        raise InputError(f"{place} has signed or 32-bit pixels, whose scale is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I;16"):  # Pillow's conversion to RGB would clip these at 255
        return torch.from_numpy(np.asarray(image).astype(np.float32) / 65535).repeat(3, 1, 1)
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1).contiguous().float().div_(255)
