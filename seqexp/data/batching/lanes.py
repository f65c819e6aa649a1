"""Lay sequences into lanes (the rows of a batch) as they come, and cut the lanes into windows (BPTT segments)."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.batching.readers import Reader, open_reader, paired
from seqexp.data.window import Window
from seqexp.errors import UserError


def lockstep(
    sequences: Iterable[Iterable[Any]], size: int, window: int, pad: float = 0, trim: bool = False, horizon: int = 0
) -> Iterator[Window]:
    """Batch sequences of any lengths into windows, a group at a time.

    `size` sequences start together. Each keeps its lane, padded until all have ended; then the next ones start.

    Args:
        sequences: Each is an array of [T] or [T,F], an (inputs, targets) tuple of such arrays, or an iterable of steps,
            which is read only as far as it is needed. A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        trim: Drop the last steps where every lane is padding, and the lanes that got no sequence.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].
            A sequence without targets is its own.

    Yields:
        Windows whose inputs are [window,B] or [window,B,F].
    """
    _check_shape(size, window)
    readers = _readers(sequences, horizon)
    while group := _take(readers, size):
        lanes = dict(enumerate(group))
        while lanes:
            draft = _Draft(len(group) if trim else size, horizon)
            longest = 0
            for lane, reader in list(lanes.items()):
                count, ended = draft.add(reader, lane, 0, window)
                longest = max(longest, count)
                if ended:
                    del lanes[lane]
            yield draft.finish(longest if trim else window, pad)


def packed(
    sequences: Iterable[Iterable[Any]], size: int, window: int, pad: float = 0, horizon: int = 0
) -> Iterator[Window]:
    """Batch sequences of any lengths into windows, with padding only at the very end.

    The earliest free lane (the lowest, on a tie) takes the next sequence, in mid-window too.

    Args:
        sequences: Each is an array of [T] or [T,F], an (inputs, targets) tuple of such arrays, or an iterable of steps,
            which is read only as far as it is needed. A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].
            A sequence without targets is its own.

    Yields:
        Windows whose inputs are [window,B] or [window,B,F].
    """
    _check_shape(size, window)
    readers = _readers(sequences, horizon)
    filled = (reader for reader in readers if not reader.is_empty())
    lanes = dict(enumerate(_take(readers, size)))
    while True:
        draft = _Draft(size, horizon)
        free = [(0, lane) for lane in range(size)]
        while free:
            at, lane = heapq.heappop(free)
            reader = lanes.pop(lane, None) or next(filled, None)
            if reader is None:
                continue
            count, ended = draft.add(reader, lane, at, window - at)
            if not ended:
                lanes[lane] = reader
            elif at + count < window:
                heapq.heappush(free, (at + count, lane))
        if not draft.inputs:
            return
        yield draft.finish(window, pad)


def run_edges(steps: int, count: int) -> np.ndarray:
    """[count + 1]: where to cut so many `steps` into runs whose lengths differ by at most 1."""
    short, extra = divmod(steps, count)
    runs = np.arange(count + 1)
    return runs * short + np.minimum(runs, extra)


def _check_shape(size: int, window: int) -> None:
    if size < 1 or window < 1:
        raise UserError(f"size and window must be at least 1, not {size} and {window}.")


def _readers(sequences: Iterable[Iterable[Any]], horizon: int) -> Iterator[Reader]:
    return (open_reader(sequence, number, horizon) for number, sequence in enumerate(paired(sequences)))


def _take(readers: Iterator[Reader], count: int) -> list[Reader]:
    """The next sequences that have a step. All are opened before any is waited for, so live ones start together."""
    taken: list[Reader] = []
    while opened := list(islice(readers, count - len(taken))):
        taken += [reader for reader in opened if not reader.is_empty()]
    return taken


class _Draft:
    """Collects a window's pieces from their readers."""

    def __init__(self, size: int, horizon: int) -> None:
        self.size, self.horizon = size, horizon
        self.inputs: list[np.ndarray] = []
        self.truth: list[np.ndarray] = []
        self.places: list[tuple[int, ...]] = []

    def add(self, reader: Reader, lane: int, at: int, room: int) -> tuple[int, bool]:
        """Read up to `room` steps into `lane` from step `at`. Returns their count, and whether the sequence ended."""
        inputs, truth, ended = reader.read(room)
        count = len(inputs)
        self.inputs.append(inputs)
        if truth is not None:
            self.truth.append(truth)
        self.places.append((at, lane, count, reader.number, reader.position, reader.fresh, ended))
        reader.position += count
        reader.fresh = False
        return count, ended

    def finish(self, length: int, pad: float) -> Window:
        places = Places(*np.array(self.places).T)
        return assemble(self.inputs, self.truth, places, (length, self.size), self.horizon, pad)


class Places(NamedTuple):
    """Where a window's N pieces lie, each some consecutive steps of one sequence. Every field is [N]."""

    row: np.ndarray
    lane: np.ndarray
    length: np.ndarray
    sequence: np.ndarray
    position: np.ndarray
    starts: np.ndarray
    """Whether the piece starts its sequence in this lane."""
    ends: np.ndarray


def assemble(
    inputs: list[np.ndarray],
    truth: list[np.ndarray],
    places: Places,
    shape: tuple[int, int],
    horizon: int,
    pad: float = 0,
) -> Window:
    """Put pieces into a window of `shape` [T,B], with a few array operations however many they are."""
    if truth and len(truth) != len(inputs):
        raise ValueError("Some sequences have targets and some have none.")

    def each_step(of_pieces: np.ndarray) -> np.ndarray:
        return np.repeat(of_pieces, places.length)

    steps = np.arange(places.length.sum())
    within = steps - each_step(np.cumsum(places.length) - places.length)
    # For each cell of the window, its index among the pieces' steps. Padding gets -1: a row added at the end.
    index = np.full(shape, -1)
    index.reshape(-1)[each_step(places.row * shape[1] + places.lane) + within * shape[1]] = steps

    def spread(parts: list[np.ndarray], fill: float) -> np.ndarray:
        return _with_last_row(parts, fill).take(index, axis=0)

    valid = index >= 0
    start = np.zeros(shape, bool)
    start[places.row, places.lane] = places.starts
    end = np.zeros(shape, bool)
    end[places.row + places.length - 1, places.lane] = places.ends
    targets = None
    if truth and horizon:
        available = np.array([len(rows) for rows in truth])
        offsets = np.cumsum(available) - available
        ahead = within[:, None] + np.arange(1, horizon + 1)
        ahead = np.where(ahead < each_step(available)[:, None], ahead + each_step(offsets)[:, None], -1)
        targets = _with_last_row(truth, np.nan).take(spread([ahead], -1), axis=0)
    elif truth:
        targets = spread(truth, pad)
    return Window(
        inputs=spread(inputs, pad),
        targets=targets,
        valid=valid,
        scored=valid & any_present(targets) if targets is not None and targets.dtype.kind == "f" else valid,
        start=start,
        end=end,
        sequence=spread([each_step(places.sequence)], -1),
        position=spread([each_step(places.position) + within], -1),
    )


def any_present(targets: np.ndarray) -> np.ndarray:
    """[T,B]: the step has a target that is not NaN."""
    present = ~np.isnan(targets).reshape(*targets.shape[:2], -1)
    return present @ np.ones(present.shape[-1], bool)  # several times quicker than any() along a short axis


def _with_last_row(parts: list[np.ndarray], fill: float) -> np.ndarray:
    """Join `parts` and add a row of `fill`, in their own dtype unless that cannot hold it."""
    dtype = parts[0].dtype
    if dtype.kind != "f":
        whole = np.isfinite(fill) and fill == int(fill)
        dtype = np.promote_types(dtype, np.min_scalar_type(int(fill)) if whole else np.float64)
    return np.concatenate([*parts, np.full((1, *parts[0].shape[1:]), fill, dtype)])
