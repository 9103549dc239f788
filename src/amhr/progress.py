"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's name, the units done and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """Report to nobody."""
