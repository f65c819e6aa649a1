"""Workers on one Linux machine open each other's pipes and memory. Those have no name, so a death leaves none."""

from __future__ import annotations

import os
import pickle
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

Exchange = Callable[[Any], list[Any]]
"""From what this worker gives, to what each has given."""


class GoneError(Exception):
    """The worker of this index has closed its pipe."""


class Pipes:
    """One from each worker to each other. A message takes a small part of the time that it takes through gRPC."""

    def __init__(self, index: int, inward: dict[int, int], outward: dict[int, int]) -> None:
        self._index = index
        self._from = {other: Connection(handle, writable=False) for other, handle in inward.items()}
        self._to = [Connection(handle, readable=False) for handle in outward.values()]

    @classmethod
    def of(cls, exchanged: Exchange, index: int, count: int) -> Pipes | None:
        """None unless all workers are on one machine."""
        far, near = {}, {}
        for other in set(range(count)) - {index}:
            far[other], near[other] = os.pipe()
        inward = passed_on(exchanged, index, far, os.O_RDONLY)
        for handle in (*far.values(), *(near.values() if inward is None else ())):
            os.close(handle)
        return None if inward is None else cls(index, inward, near)

    def exchanged(self, own: Any) -> list[Any]:
        """The workers speak in turn, for two that both wrote to a full pipe would wait for ever."""
        return [self._said(own) if at == self._index else self._heard(at) for at in range(len(self._from) + 1)]

    def close(self) -> None:
        """Let nobody wait for this worker any longer."""
        for pipe in (*self._from.values(), *self._to):
            pipe.close()

    def _said(self, own: Any) -> Any:
        data = pickle.dumps(own, pickle.HIGHEST_PROTOCOL)
        for pipe in self._to:
            with suppress(BrokenPipeError):  # all then miss the same worker, when its turn comes
                pipe.send_bytes(data)
        return own

    def _heard(self, other: int) -> Any:
        try:
            data = self._from[other].recv_bytes()
        except (EOFError, OSError):
            raise GoneError(other) from None
        return pickle.loads(data)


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
