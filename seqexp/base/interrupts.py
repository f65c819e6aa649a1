"""Ctrl-C and SIGTERM become `Interrupted`, but only where stopping leaves a run whole."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from seqexp.errors import Interrupted

_received: list[int] = []
_pending = False
_held = False
_first_only = False


def received() -> bool:
    """Whether a signal has come."""
    return bool(_received)


def insisted() -> bool:
    """A second signal came. It does not wait for a safe place, so nothing may be saved after it."""
    return len(_received) > 1


@contextmanager
def handled() -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `Interrupted` inside this block."""
    global _pending
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _handle:
        yield
        return
    _received.clear()
    _pending = False
    before = {number: signal.signal(number, _handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def from_a_scheduler(warning: int) -> Iterator[None]:
    """As `handled`, and for the `warning` of a time limit too. A scheduler sends several, so only the first counts."""
    global _first_only
    with handled():
        before = signal.signal(warning, _handle)
        _first_only = True
        try:
            yield
        finally:
            _first_only = False
            signal.signal(warning, before)


@contextmanager
def held(hold: bool = True) -> Iterator[None]:
    """Inside, a first signal waits: for the end, or for a stretch of `held(False)`."""
    global _held
    before, _held = _held, hold
    try:
        _deliver()
        yield
    finally:
        _held = before
    _deliver()


def _handle(number: int, frame: FrameType | None) -> None:
    global _pending
    if _first_only and _received:
        return
    _received.append(number)
    _pending = True
    _deliver()


def _deliver() -> None:
    global _pending
    if _pending and (not _held or insisted()):
        _pending = False
        raise Interrupted(_received[0])
