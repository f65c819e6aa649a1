"""Rows of token ids that were filled out to one length."""

from __future__ import annotations

import numpy as np

_SAMPLE = 2_000


def padding_of(ids_NT: np.ndarray) -> int | None:
    """The id that lies in runs at one end of the rows, far more often than anywhere else, if there is one."""
    rows = ids_NT[:: max(len(ids_NT) // _SAMPLE, 1)]
    for ends_first in (rows[:, ::-1], rows):
        values, counts = np.unique(ends_first[:, 0], return_counts=True)
        is_it = ends_first == values[counts.argmax()]
        runs = np.logical_and.accumulate(is_it, axis=1).sum(axis=1)
        # A token that begins or ends every row, as [SEP] does, has runs of one length.
        if runs.max() > max(runs.min(), 1) and runs.sum() >= 0.8 * is_it.sum():
            return int(values[counts.argmax()])
    return None


def without_padding(ids_NT: np.ndarray, padding: int) -> list[np.ndarray]:
    """Each row as a view. They are padded at the end at which more of them have that id."""
    at_start = np.count_nonzero(ids_NT[:, 0] == padding) > np.count_nonzero(ids_NT[:, -1] == padding)
    rows = []
    for row in ids_NT:
        (real,) = (row != padding).nonzero()
        if len(real):
            rows.append(row[real[0] :] if at_start else row[: real[-1] + 1])
        else:
            rows.append(row[:0])
    return rows
