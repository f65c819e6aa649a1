"""Lay sequences into lanes, and cut the lanes into windows."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

from seqexp.data.batching.readers import Reader, Steps, open_reader
from seqexp.data.window import Window
from seqexp.errors import UserError


def lockstep(
    sequences: Iterable[Iterable[Any]], size: int, window: int, pad: float = 0, trim: bool = False, horizon: int = 0
) -> Iterator[Window]:
    """Batch sequences of any lengths into windows, a group at a time.

    `size` sequences start together. Each keeps its lane, padded until all have ended; then the next ones start.

    Args:
        sequences: Arrays of [T] or [T,F], or iterables of steps, which are read only as far as they are needed.
            A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        trim: Drop the last steps where every lane is padding, and the lanes that got no sequence.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].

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
        sequences: Arrays of [T] or [T,F], or iterables of steps, which are read only as far as they are needed.
            A step is a number, a vector or an (input, target) tuple.
        size: The number of lanes, B.
        window: The number of steps in a window.
        pad: The value of the inputs and targets where a lane has no step.
        horizon: If above 0, a step gets the targets of that many later steps, as [window,B,horizon,...].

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


def scoring_windows(steps: list[Steps], horizon: int, size: int, cuts: int, whole: bool, rows: int) -> Iterator[Window]:
    """Sequences in lockstep, for scoring. No result depends on `size` or `rows`.

    Args:
        steps: The sequences.
        horizon: As for `lockstep`.
        size: The most lanes.
        cuts: A single sequence is cut into so many runs, which does change the result.
        whole: No sequence is cut at all, into runs or into windows.
        rows: A window has about so many steps in all its lanes.
    """
    if len(steps) == 1 and cuts > 1 and not whole:
        steps, size = runs(steps[0], cuts, horizon), cuts
    if not steps:
        return
    steps = sorted(steps, key=lambda one: -len(one.inputs))  # neighbours of like length waste little on padding
    size = min(size, _power_of_two(len(steps)))
    length = min(_power_of_two(len(steps[0].inputs)), max(rows // size, 32))  # few shapes, so few compilations
    for at in range(0, len(steps), size):
        group = steps[at : at + size]
        yield from lockstep(group, size, _power_of_two(len(group[0].inputs)) if whole else length, horizon=horizon)


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def runs(steps: Steps, size: int, horizon: int = 0) -> list[Steps]:
    """Cut one sequence into `size` runs whose lengths differ by at most 1. No target is lost at a cut."""
    short, extra = divmod(len(steps.inputs), size)
    cuts = [lane * short + min(lane, extra) for lane in range(size + 1)]
    return [steps.part(a, b, horizon) for a, b in pairwise(cuts)]


def _check_shape(size: int, window: int) -> None:
    if size < 1 or window < 1:
        raise UserError(f"size and window must be at least 1, not {size} and {window}.")


def _readers(sequences: Iterable[Iterable[Any]], horizon: int) -> Iterator[Reader]:
    return (open_reader(sequence, number, horizon) for number, sequence in enumerate(sequences))


def _take(readers: Iterator[Reader], count: int) -> list[Reader]:
    """The next sequences that have a step. All are opened before any is waited for, so live ones start together."""
    taken: list[Reader] = []
    while len(taken) < count and (opened := list(islice(readers, count - len(taken)))):
        taken += [reader for reader in opened if not reader.is_empty()]
    return taken


class _Draft:
    """Collects a window's pieces, to place them all with a few array operations however many they are."""

    def __init__(self, size: int, horizon: int) -> None:
        self.size, self.horizon = size, horizon
        self.inputs: list[np.ndarray] = []
        self.truth: list[np.ndarray] = []
        self.places: list[int] = []

    def add(self, reader: Reader, lane: int, at: int, room: int) -> tuple[int, bool]:
        """Read up to `room` steps into `lane` from step `at`. Returns their count, and whether the sequence ended."""
        inputs, truth, ended = reader.read(room)
        count = len(inputs)
        self.inputs.append(inputs)
        if truth is not None:
            self.truth.append(truth)
        self.places += (at * self.size + lane, count, reader.number, reader.position, reader.fresh, ended)
        reader.position += count
        reader.fresh = False
        return count, ended

    def finish(self, length: int, pad: float) -> Window:
        corner, count, number, position, fresh, ended = np.array(self.places).reshape(-1, 6).T
        piece = np.repeat(np.arange(len(count)), count)
        within = np.arange(len(piece)) - (np.cumsum(count) - count)[piece]
        # For each cell of the window, its row among the pieces' rows. Padding gets -1: a row added at the end.
        rows = np.full((length, self.size), -1)
        rows.reshape(-1)[corner[piece] + within * self.size] = np.arange(len(piece))

        def spread(parts: list[np.ndarray], fill: float) -> np.ndarray:
            return _with_last_row(parts, fill).take(rows, axis=0)

        def marks(cells: np.ndarray) -> np.ndarray:
            marked = np.zeros(rows.shape, bool)
            marked.reshape(-1)[cells] = True
            return marked

        valid = rows >= 0
        targets, scored = None, valid
        if self.truth and len(self.truth) != len(self.inputs):
            raise ValueError("Some sequences have targets and some have none.")
        if self.truth and self.horizon:
            held = np.array([len(truth) for truth in self.truth])
            ahead = within[:, None] + np.arange(1, self.horizon + 1)
            ahead = np.where(ahead < held[piece, None], ahead + (np.cumsum(held) - held)[piece, None], -1)
            targets = _with_last_row(self.truth, np.nan).take(spread([ahead], -1), axis=0)
        elif self.truth:
            targets = spread(self.truth, pad)
        if targets is not None and targets.dtype.kind == "f":
            scored = valid & any_present(targets)
        return Window(
            inputs=spread(self.inputs, pad),
            targets=targets,
            valid=valid,
            scored=scored,
            start=marks(corner[fresh > 0]),
            end=marks((corner + (count - 1) * self.size)[ended > 0]),
            sequence=spread([number[piece]], -1),
            position=spread([position[piece] + within], -1),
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
