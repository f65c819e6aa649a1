"""Workers on one Linux machine open each other's pipes and memory. Those have no name, so a death leaves none."""

from __future__ import annotations

import os
import pickle
import secrets
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from typing import Any

import psutil

Exchange = Callable[[Any], list[Any]]
"""From what this worker gives, to what each has given."""

STOPPED_SECONDS = 10
"""A worker that a signal has stopped for so long is lost. One that works is waited for without end."""


class GoneError(Exception):
    """The workers of these indices have died, or stand still."""


class Pipes:
    """One from each worker to each other. A message takes a small part of the time that it takes through gRPC."""

    def __init__(self, index: int, pids: list[int], inward: dict[int, int], outward: dict[int, int]) -> None:
        self._index, self._pids = index, pids
        self._from = {other: FileIO(handle) for other, handle in inward.items()}
        self._to = {other: FileIO(handle, "w") for other, handle in outward.items()}
        for handle in outward.values():
            os.set_blocking(handle, False)

    @classmethod
    def of(cls, exchanged: Exchange, index: int, count: int) -> Pipes | None:
        """None unless all workers are on one machine."""
        pids, far, near = exchanged(os.getpid()), {}, {}
        for other in set(range(count)) - {index}:
            far[other], near[other] = os.pipe()
        inward = passed_on(exchanged, index, far, os.O_RDONLY)
        for handle in (*far.values(), *(near.values() if inward is None else ())):
            os.close(handle)
        return None if inward is None else cls(index, pids, inward, near)

    def exchanged(self, own: Any) -> list[Any]:
        """The workers speak in turn, for two that both wrote to a full pipe would wait for ever."""
        return [self._said(own) if at == self._index else self._heard(at) for at in range(len(self._pids))]

    def close(self) -> None:
        """Let nobody wait for this worker any longer."""
        for pipe in (*self._from.values(), *self._to.values()):
            pipe.close()

    def _said(self, own: Any) -> Any:
        data = pickle.dumps(own, pickle.HIGHEST_PROTOCOL)
        message = memoryview(len(data).to_bytes(8) + data)
        for other, pipe in self._to.items():
            with suppress(BrokenPipeError):  # the others still get it, and miss that worker when its turn comes
                self._move(pipe, message, other)
        return own

    def _heard(self, other: int) -> Any:
        self._move(self._from[other], size := memoryview(bytearray(8)), other)
        self._move(self._from[other], data := memoryview(bytearray(int.from_bytes(size))), other)
        return pickle.loads(data)

    def _move(self, pipe: FileIO, rest: memoryview, other: int) -> None:
        """Write or fill all of it. A pipe does not close with a worker that has forked, so its process is watched."""
        move, ready, stopped = pipe.write if pipe.writable() else pipe.readinto, select.poll(), 0
        ready.register(pipe)
        while rest:
            if ready.poll(1000):
                moved = move(rest)
                gone, rest = moved == 0, rest[moved or 0 :]
            else:
                state = dict(self._not_working()).get(other)
                stopped = stopped + 1 if state else 0
                gone = state == psutil.STATUS_ZOMBIE or stopped >= STOPPED_SECONDS
            if gone:  # it may only have given up on a third
                raise GoneError(*dict(self._not_working()) or [other])

    def _not_working(self) -> Iterator[tuple[int, str]]:
        for index, pid in enumerate(self._pids):
            state: str = psutil.STATUS_ZOMBIE
            with suppress(psutil.NoSuchProcess):
                state = psutil.Process(pid).status()
            if state in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED):
                yield index, state


def passed_on(exchanged: Exchange, index: int, handles: dict[int, int], flags: int) -> dict[int, int] | None:
    """Offer open files, by the worker that each is for. Returns those offered to this one, by the worker they are from.

    It is None on every worker, unless each could open all of its own.
    """
    opened, whole, token = {}, False, secrets.token_hex()
    with ExitStack() as marks, ExitStack() as unused:
        offer = None
        if hasattr(os, "memfd_create"):
            marks.callback(os.close, mark := os.memfd_create(token))
            offer = f"/proc/{os.getpid()}/fd", mark, token, handles
        if all(offers := exchanged(offer)):
            with suppress(OSError):
                # On another machine, that path is another process's.
                if all(token in os.readlink(f"{folder}/{mark}") for folder, mark, token, _ in offers):
                    for other, (folder, _, _, offered) in enumerate(offers):
                        if index in offered:
                            opened[other] = os.open(f"{folder}/{offered[index]}", flags)
                            unused.callback(os.close, opened[other])
                    whole = True
        if not all(exchanged(whole)):
            return None
        unused.pop_all()
    return opened
