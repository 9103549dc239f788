"""The one exception that a user is meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in what the user gave. Its message names the place, the cause and the way out."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error, for quoting in a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
