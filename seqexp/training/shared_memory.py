"""Sum gradients through memory, where all workers are on one machine. A socket takes several times as long."""

from __future__ import annotations

import mmap
import os
import secrets
from contextlib import ExitStack, suppress
from itertools import accumulate

import numpy as np

from seqexp.nn.runtime import Tensor, tf
from seqexp.training.team import Team

_ALIGNMENT = 16
"""In numbers. TensorFlow wants its tensors to begin at a multiple of 64 bytes."""


class SharedSums:
    """Sums tensors `like` these. Each worker has a row to write to, and adds up one stretch of every tensor."""

    def __init__(self, team: Team, like: dict[str, Tensor], memory: mmap.mmap) -> None:
        self.team = team
        rows, starts = np.frombuffer(memory, np.float32).reshape(team.count + 1, -1), _starts(like)
        self._rows = {
            name: rows[:, at : at + one.shape.num_elements()]
            for (name, one), at in zip(like.items(), starts, strict=False)
        }
        self._sums = {  # views of the last row
            name: tf.experimental.dlpack.from_dlpack(self._rows[name][-1].reshape(one.shape).__dlpack__())
            for name, one in like.items()
        }

    @classmethod
    def of(cls, team: Team, like: dict[str, Tensor]) -> SharedSums | None:
        """None unless every worker can open the first one's memory. That has no name, so no death leaves it behind."""
        size, offer, memory = 4 * (team.count + 1) * _starts(like)[-1], None, None
        with ExitStack() as stack:
            if not team.index and hasattr(os, "memfd_create"):
                handle = os.memfd_create(token := secrets.token_hex())
                stack.callback(os.close, handle)
                os.ftruncate(handle, size)
                offer = f"/proc/{os.getpid()}/fd/{handle}", token
            if offer := team.exchanged(offer)[0]:
                with suppress(OSError):
                    if offer[1] in os.readlink(offer[0]):  # on another machine, that path is another process's
                        memory = mmap.mmap(stack.enter_context(open(offer[0], "r+b")).fileno(), size)
            everywhere = all(team.exchanged(memory is not None))
        return cls(team, like, memory) if memory and everywhere else None

    def __call__(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The sums over all workers, in their order. They hold until the next call."""
        index, count = self.team.index, self.team.count
        own: dict[str, tuple[slice, np.ndarray]] = {}
        for name, rows in self._rows.items():
            values = np.frombuffer(_on_host(tensors[name]), np.float32)
            stretch = slice(len(values) * index // count, len(values) * (index + 1) // count)
            for others in (slice(stretch.start), slice(stretch.stop, None)):
                rows[index, others] = values[others]
            own[name] = stretch, values[stretch]
        self.team.wait_for_all()
        for name, rows in self._rows.items():
            stretch, values = own[name]
            total, *parts = (values if worker == index else rows[worker, stretch] for worker in range(count))
            for part in parts:
                with np.errstate(all="ignore"):  # the loop reports what is not finite
                    total = np.add(total, part, out=rows[-1, stretch])
        self.team.wait_for_all()
        return self._sums


def _on_host(tensor: Tensor) -> Tensor:
    """One that is there already is not copied, as it would be by `numpy()`."""
    with tf.device("CPU:0"):
        return tf.identity(tensor)


def _starts(tensors: dict[str, Tensor]) -> list[int]:
    """Where each begins in a row, and then the row's length."""
    return [0, *accumulate(-(-one.shape.num_elements() // _ALIGNMENT) * _ALIGNMENT for one in tensors.values())]
