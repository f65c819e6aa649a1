"""Sum gradients through memory, where all workers are on one machine. A socket takes several times as long."""

from __future__ import annotations

import mmap
import os
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import numpy as np

from seqexp.nn.runtime import Tensor, tf
from seqexp.training.neighbours import passed_on
from seqexp.training.team import Team

_ALIGNMENT = 16
"""In numbers. TensorFlow wants its tensors to begin at a multiple of 64 bytes."""


class SharedSums:
    """Sums tensors `like` these. Each worker adds up one stretch of every tensor.

    A stretch's first row comes from the next worker, its second from the one after, and so on. The first gets the sum.
    """

    def __init__(self, team: Team, like: dict[str, Tensor], memory: mmap.mmap) -> None:
        self.team, starts = team, _starts(like)
        rows = np.frombuffer(memory, np.float32).reshape(team.count - 1, -1)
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
        """None unless every worker can open the first one's memory."""
        with ExitStack() as stack:
            offered = {}
            if not team.index and hasattr(os, "memfd_create"):
                stack.callback(os.close, handle := os.memfd_create("gradients"))
                os.ftruncate(handle, 4 * (team.count - 1) * _starts(like)[-1])
                offered = dict.fromkeys(range(team.count), handle)
            if not (opened := passed_on(team.exchanged, team.index, offered, os.O_RDWR)):
                return None
            stack.callback(os.close, opened[0])
            return cls(team, like, mmap.mmap(opened[0], 0))

    def __call__(self, tensors: dict[str, Tensor], note: Any) -> tuple[dict[str, Tensor], list[Any]]:
        """The sums over all workers, and each one's `note`. Between two calls, all must have met once more."""
        index, count = self.team.index, self.team.count
        own: list[tuple[np.ndarray, np.ndarray]] = []
        for name, rows in self._rows.items():
            values = np.frombuffer(_on_host(tensors[name]), np.float32)
            for owner in range(count):
                stretch = slice(len(values) * owner // count, len(values) * (owner + 1) // count)
                if owner == index:
                    own.append((rows[:, stretch], values[stretch]))
                else:
                    rows[(index - owner - 1) % count, stretch] = values[stretch]
        notes = self.team.exchanged(note)
        with np.errstate(all="ignore"):  # the loop reports what is not finite
            for (total, *others), values in own:
                for part in (*others, values):
                    total += part
        self.team.exchanged()
        return self._sums, notes


def _on_host(tensor: Tensor) -> Tensor:
    """One that is there already is not copied, as it would be by `numpy()`."""
    with tf.device("CPU:0"):
        return tf.identity(tensor)


def _starts(tensors: dict[str, Tensor]) -> list[int]:
    """Where each begins in a row, and then the row's length."""
    return [0, *accumulate(-(-one.shape.num_elements() // _ALIGNMENT) * _ALIGNMENT for one in tensors.values())]
