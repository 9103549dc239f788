"""What an image file says about itself, before any pixel is decoded."""

from dataclasses import dataclass

from amhr.errors import InputError

MAX_SIDE = 30_000
MAX_PIXELS = MAX_SIDE**2
MAX_VALUES = 4 * MAX_PIXELS


@dataclass(frozen=True, slots=True)
class Header:
    """The size is that of the upright image. `bands` leaves out `alpha`. `peak` is the value that becomes 1."""

    format: str
    height: int
    width: int
    bands: int
    alpha: bool
    peak: int
    orientation: int

    def require_within_limit(self, place: object) -> None:
        pixels = self.height * self.width
        if not 0 < pixels <= MAX_PIXELS or pixels * self.bands > MAX_VALUES:
            raise InputError(
                f"{place} has {self.width:,} × {self.height:,} pixels in {self.bands} bands, and amhr reads from 1 to "
                f"{MAX_PIXELS:,} pixels ({MAX_SIDE:,} × {MAX_SIDE:,}) in four. Cut it into smaller files."
            )
