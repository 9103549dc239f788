"""Turn an image's bands into the channels that a model takes."""

import numpy as np
import torch

from amhr.data.header import Header
from amhr.errors import InputError


def require_channels(header: Header, channels: int, place: object) -> None:
    """Refuse what the header alone shows not to fit. A colour file may still turn out to hold a grey image."""
    if channels not in (header.bands, header.bands + header.alpha) and {header.bands, channels} != {1, 3}:
        raise _misfit(header, channels, place)


def as_channels(pixels: np.ndarray, header: Header, channels: int, place: object) -> torch.Tensor:
    """Return float32 [channels, H, W] in [0, 1] for pixels [H, W, bands]. Alpha is a band if the model needs it."""
    require_channels(header, channels, place)
    if channels == 1 < header.bands and (pixels[..., : header.bands] != pixels[..., :1]).any():
        raise _misfit(header, channels, place)
    bands = pixels.transpose(2, 0, 1)[: 1 if (header.bands, channels) == (1, 3) else channels]
    image = torch.from_numpy(bands.astype(np.float32, order="C")).div_(header.peak)
    return image.expand(channels, -1, -1).contiguous()


def is_mask(alpha: np.ndarray, peak: int) -> bool:
    """Tell real alpha from a measured band, such as near infrared, which TIFF writers mark as alpha by default."""
    return bool(alpha.min() == alpha.max() or ((alpha == 0) | (alpha == peak)).mean() >= 0.5)


def _misfit(header: Header, channels: int, place: object) -> InputError:
    return InputError(
        f"{place} has {header.bands} band{'s' * (header.bands != 1)} and the model takes {channels}, so amhr cannot "
        "tell what to give it. Save the images with just the bands that the model was trained on, in its order."
    )
