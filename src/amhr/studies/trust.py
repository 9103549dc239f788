"""Remember which models that run code this user has opened, so that `replay` may open them again."""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path


def note_opened(name: str) -> None:
    with suppress(OSError):  # with a read-only home, `replay` only has to be told the model
        _marker(name).parent.mkdir(parents=True, exist_ok=True)
        _marker(name).touch()


def was_opened(name: str) -> bool:
    return _marker(name).exists()


def _marker(name: str) -> Path:
    # A module's name means other code in another working directory.
    where = "" if Path(name).is_absolute() else Path.cwd()
    return user_state_path("amhr") / "opened" / hashlib.sha256(f"{where}\n{name}".encode(errors="replace")).hexdigest()
