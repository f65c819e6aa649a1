"""Show how far long work has come: as a bar on a terminal, and elsewhere as a plain line now and then."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from seqexp.base.messages import log

T = TypeVar("T")
_QUIET_SECONDS = 2
"""Before a bar appears."""
_BAR_SECONDS = 0.25
_LINE_SECONDS = 10


def on_terminal() -> bool:
    """Whether a bar can be shown."""
    return sys.stdout.isatty() and log.isEnabledFor(logging.INFO)


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Show a bar, below any that is there. Its function sets its `completed`, `total` or `description`."""
    bars = _bars()
    task = bars.add_task(description, total=total)
    bars.start()
    try:
        yield lambda **values: bars.update(task, **values)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


def tracked(items: Iterable[T], what: str, total: int, size: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
    """Hand on `items`, whose sizes add up to `total`. Short work shows nothing."""
    terminal = on_terminal()
    next_report = time.monotonic() + (_QUIET_SECONDS if terminal else _LINE_SECONDS)
    done = 0
    update = None
    with ExitStack() as stack:
        for item in items:
            yield item
            done += size(item)
            if time.monotonic() < next_report:
                continue
            next_report = time.monotonic() + (_BAR_SECONDS if terminal else _LINE_SECONDS)
            line = f"{what}: {min(done / max(total, 1), 1):.0%}"
            if terminal:
                update = update or stack.enter_context(bar(line, total))
                update(completed=done, description=line)
            else:
                log.info(line)


@cache
def _bars() -> Any:
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    return Progress(*columns, transient=True, refresh_per_second=2)
