"""Show progress on standard error: bars in a terminal, and a line for each tenth in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from amhr.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    console = Console(stderr=True)
    try:
        with _bars(console) if console.is_terminal else _lines() as progress:
            yield progress
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise


@contextmanager
def _bars(console: Console) -> Iterator[Progress]:
    columns = (
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tasks: dict[str, bars.TaskID] = {}
    # Each redraw takes the interpreter from the trials, so they are few.
    with bars.Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as display:

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = display.add_task(task, total=total)
            display.update(tasks[task], completed=done, total=total)

        yield report


@contextmanager
def _lines() -> Iterator[Progress]:
    tenths: dict[tuple[str, int], int] = {}

    def report(task: str, done: int, total: int) -> None:
        if 10 * done // total > tenths.get((task, total), 0):
            tenths[task, total] = 10 * done // total
            print(f"{task}: {done:,} of {total:,}", file=sys.stderr)

    yield report
