"""Pull from the user's iterators, in threads or in turn, so that an error or a stall never looks like the end."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from seqexp.errors import SourceFailed

_END = object()
_JOIN_SECONDS = 0.5
"""Seconds that closing waits for threads, so that a generator's `finally` can run."""


class InvalidItem(Exception):
    """Something that was yielded is no step, or no sequence. The message says why, and what to do."""


class Job(NamedTuple):
    """One of the user's iterables."""

    start: Callable[[], Iterable[Any]]
    convert: Callable[[Any], Any]
    """Checks and copies an item, before the next is pulled."""
    place: Callable[[int], str]
    """Names an item by its index."""

    def items(self) -> Generator[Any]:
        """Yield the converted items. Any failure becomes a SourceFailed that names its place."""
        index, iterator = 0, None
        try:
            iterator = iter(self.start())
            for item in iterator:
                yield self.convert(item)
                index += 1
        except InvalidItem as error:
            raise SourceFailed(f"{self.place(index)}: {error}") from None
        except (Exception, SystemExit) as error:
            raise SourceFailed(f"{self.place(index)}: the generator raised {type(error).__name__}: {error}") from error
        finally:
            with suppress(Exception):  # nothing more is wanted from it
                getattr(iterator, "close", lambda: None)()


class Prefetcher:
    """The lanes of one pass over a generator. What it hands on never depends on timing."""

    def __init__(self, workers: int | None, timeout: float) -> None:
        self.in_turn, self.timeout = workers == 0, timeout
        self.turn: AbstractContextManager[Any] = threading.Semaphore(workers) if workers else nullcontext()
        self.running: dict[threading.Thread, SimpleQueue[int]] = {}
        self.closed = False

    def open(self, job: Job, ahead: int) -> Generator[Any]:
        """The job's items. A thread starts now, and pulls up to `ahead` of them before they are asked for."""
        if self.in_turn:
            return self._in_turn(job)
        ready: SimpleQueue[Any] = SimpleQueue()
        allowed: SimpleQueue[int] = SimpleQueue()
        allowed.put(ahead)
        thread = threading.Thread(target=self._work, args=(job, ready, allowed), name="seqexp-lane", daemon=True)
        self.running[thread] = allowed
        thread.start()
        return self._receive(job, ready, allowed, ahead)

    def close(self) -> None:
        """Stop every thread, and wait briefly for each."""
        self.closed = True
        _remove_alarm(self)
        running = self.running.copy()
        for allowed in running.values():
            allowed.put(1)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in running.keys() - {threading.current_thread()}:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self, job: Job, ready: SimpleQueue[Any], allowed: SimpleQueue[int]) -> None:
        items = job.items()
        try:
            while True:
                for _ in range(allowed.get()):
                    with self.turn:
                        item = _END if self.closed else next(items, _END)
                    ready.put(item)
                    if item is _END:
                        return
        except BaseException as error:  # handed on, to be raised at its place among the items
            ready.put(error)
        finally:
            items.close()
            del self.running[threading.current_thread()]

    def _receive(self, job: Job, ready: SimpleQueue[Any], allowed: SimpleQueue[int], ahead: int) -> Generator[Any]:
        batch = max(ahead // 4, 1)  # waking the thread for each step would cost more than most steps do
        index = 0
        while True:
            if not ahead:
                allowed.put(1)
            item = self._wait(job, index, ready) if ready.empty() else ready.get()
            if item is _END:
                return
            if isinstance(item, BaseException):
                raise item
            index += 1
            if ahead and not index % batch:
                allowed.put(batch)
            yield item

    def _wait(self, job: Job, index: int, ready: SimpleQueue[Any]) -> Any:
        deadline = time.monotonic() + self.timeout
        while (left := deadline - time.monotonic()) > 0:
            with suppress(Empty):
                return ready.get(timeout=min(left, 0.1))  # in slices, so that Ctrl-C is seen on every system
        raise self._stall(job, index)

    def _in_turn(self, job: Job) -> Generator[Any]:
        items = job.items()
        index = 0
        alarm = _install_alarm(self)
        while True:
            try:
                alarm = alarm and not self.closed
                if alarm:
                    signal.setitimer(signal.ITIMER_REAL, self.timeout)
                try:
                    item = next(items, _END)
                finally:
                    if alarm:
                        signal.setitimer(signal.ITIMER_REAL, 0)
            except _Stalled as stalled:
                raise self._stall(job, index) from stalled  # its traceback shows where the generator waits
            if item is _END:
                return
            index += 1
            yield item

    def _stall(self, job: Job, index: int) -> SourceFailed:
        return SourceFailed(
            f"{job.place(index)}: the generator gave nothing for {self.timeout:g} seconds. "
            "Find what it waits for, or raise data.timeout."
        )


class _Stalled(BaseException):
    """Not an Exception, which the generator might catch."""


def _on_alarm(*_: Any) -> None:
    raise _Stalled


_alarm_users: set[Prefetcher] = set()
"""Those that need the handler."""


def _install_alarm(prefetcher: Prefetcher) -> bool:
    """Install the handler of SIGALRM, if that is possible. Only a signal can interrupt the calling thread."""
    if (
        prefetcher.closed
        or not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        return False
    if signal.getsignal(signal.SIGALRM) not in (signal.SIG_DFL, _on_alarm):
        return False
    signal.signal(signal.SIGALRM, _on_alarm)
    _alarm_users.add(prefetcher)
    return True


def _remove_alarm(prefetcher: Prefetcher) -> None:
    last = _alarm_users == {prefetcher} and threading.current_thread() is threading.main_thread()
    _alarm_users.discard(prefetcher)
    if last and signal.getsignal(signal.SIGALRM) is _on_alarm:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
