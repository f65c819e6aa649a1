"""Sum gradients through memory, where all workers are on one machine. A socket takes several times as long."""

from __future__ import annotations

import mmap
import os
import pickle
import secrets
import weakref
from contextlib import ExitStack, suppress
from itertools import accumulate
from typing import IO, Any

import numpy as np

from seqexp.nn.runtime import Tensor, tf
from seqexp.training.team import Team

_ALIGNMENT = 16
"""In numbers. TensorFlow wants its tensors to begin at a multiple of 64 bytes."""
_NOTE_BYTES = 1 << 31
"""Each worker's room for a note, after the rows. Only what is written takes memory."""


class SharedSums:
    """Sums tensors `like` these. Each worker adds up one stretch of every tensor.

    A stretch's first row comes from the next worker, its second from the one after, and so on. The first gets the sum.
    """

    def __init__(self, team: Team, like: dict[str, Tensor], file: IO[bytes]) -> None:
        self.team, self._file, starts = team, file, _starts(like)
        weakref.finalize(self, file.close)
        rows = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(team.count - 1, -1)
        self._notes = [rows.nbytes + worker * _NOTE_BYTES for worker in range(team.count)]
        self._rows = {
            name: rows[:, at : at + one.shape.num_elements()]
            for (name, one), at in zip(like.items(), starts, strict=False)
        }
        self._sums = {  # views of the first row
            name: tf.experimental.dlpack.from_dlpack(self._rows[name][0].reshape(one.shape).__dlpack__())
            for name, one in like.items()
        }

    @classmethod
    def of(cls, team: Team, like: dict[str, Tensor]) -> SharedSums | None:
        """None unless every worker can open the first one's memory. That has no name, so no death leaves it behind."""
        size, offer, file = 4 * (team.count - 1) * _starts(like)[-1], None, None
        with ExitStack() as stack:
            if not team.index and hasattr(os, "memfd_create"):
                handle = os.memfd_create(token := secrets.token_hex())
                stack.callback(os.close, handle)
                os.ftruncate(handle, size)
                offer = f"/proc/{os.getpid()}/fd/{handle}", token
            if offer := team.exchanged(offer)[0]:
                with suppress(OSError):
                    if offer[1] in os.readlink(offer[0]):  # on another machine, that path is another process's
                        file = open(offer[0], "r+b", 0)  # noqa: SIM115 (for as long as the team works)
            own = cls(team, like, file) if file else None
            return own if all(team.exchanged(own is not None)) else None

    def __call__(self, tensors: dict[str, Tensor], note: Any) -> tuple[dict[str, Tensor], list[Any]]:
        """The sums over all workers, and each one's `note`. Between two calls, all must have met once more."""
        index, count, file = self.team.index, self.team.count, self._file.fileno()
        own: list[tuple[np.ndarray, np.ndarray]] = []
        for name, rows in self._rows.items():
            values = np.frombuffer(_on_host(tensors[name]), np.float32)
            for owner in range(count):
                stretch = slice(len(values) * owner // count, len(values) * (owner + 1) // count)
                if owner == index:
                    own.append((rows[:, stretch], values[stretch]))
                else:
                    rows[(index - owner - 1) % count, stretch] = values[stretch]
        sizes = self.team.counted(os.pwrite(file, pickle.dumps(note, pickle.HIGHEST_PROTOCOL), self._notes[index]))
        notes = [pickle.loads(os.pread(file, size, at)) for size, at in zip(sizes, self._notes, strict=True)]
        with np.errstate(all="ignore"):  # the loop reports what is not finite
            for (total, *others), values in own:
                for part in (*others, values):
                    total += part
        self.team.counted(0)
        return self._sums, notes


def _on_host(tensor: Tensor) -> Tensor:
    """One that is there already is not copied, as it would be by `numpy()`."""
    with tf.device("CPU:0"):
        return tf.identity(tensor)


def _starts(tensors: dict[str, Tensor]) -> list[int]:
    """Where each begins in a row, and then the row's length."""
    return [0, *accumulate(-(-one.shape.num_elements() // _ALIGNMENT) * _ALIGNMENT for one in tensors.values())]
