"""Windows of drawn lengths, and windows that overlap. Both are padded back to the run's one shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqexp.data.batching.options import Batching
from seqexp.data.window import Batch, Window


class StridedBatch(NamedTuple):
    """A batch whose first steps were in the one before it too. They are run again, and not scored."""

    window: Window
    resets: np.ndarray
    new: np.ndarray
    """[T,B]: the steps that no earlier window held."""
    behind: Batch
    """Its first steps, which the next window will not hold. The state after them is the one to carry."""


class Span(NamedTuple):
    """A window's steps: those that it runs again, at most, and then the new ones."""

    again: int
    new: int


def spans(batching: Batching, rng: np.random.Generator) -> Iterator[Span]:
    """Each window's span, without end."""
    while True:
        for length in rng.integers(batching.shortest, batching.window, 256, endpoint=True).tolist():
            new = min(batching.new_steps, length)
            yield Span(length - new, new)


def count_windows(stretches: Iterable[int], drawn: Iterator[Span]) -> int:
    """Count the windows that `cut_anew` makes of stretches of so many steps."""
    count = 0
    for left in stretches:
        while left > 0:
            count, left = count + 1, left - next(drawn).new
    return count


def cut_anew(windows: Iterable[Window], drawn: Iterator[Span], in_groups: bool) -> Iterator[Window]:
    """The same steps, in windows as long as the spans' new parts. With `in_groups`, a group still begins a window."""
    held, length = None, next(drawn).new
    for window in windows:
        ends_stretch = in_groups and (window.end | ~window.valid)[-1].all()
        window = part(window, np.flatnonzero(window.valid.any(1)))
        held = window if held is None else joined(held, window)
        while len(held.valid) >= (1 if ends_stretch else length):
            yield part(held, slice(length))
            held, length = part(held, slice(length, None)), next(drawn).new
    if held is not None and len(held.valid):
        yield held


def sliced(windows: Iterable[Window], length: int) -> Iterator[Window]:
    """Each window in parts of `length` steps, without those that are all padding."""
    for window in windows:
        kind, arrays = type(window), [getattr(window, field.name) for field in fields(window)]
        for at in range(0, np.flatnonzero(window.valid.any(1))[-1] + 1, length):
            yield kind(*[array if array is None else array[at : at + length] for array in arrays])  # type: ignore[arg-type]


def overlapped(batches: Iterable[Batch], drawn: Iterator[Span], batching: Batching) -> Iterator[StridedBatch]:
    """Put before each batch of new steps those that it runs again, with the resets that they had."""
    most_behind = min(batching.new_steps + batching.window - batching.shortest, batching.window)
    held = None
    for (window, resets), (_, following) in zip(batches, pairwise(drawn), strict=False):
        new = window.valid
        if held:
            again = np.zeros_like(held.resets)
            window, resets = joined(replace(held.window, scored=again), window), np.concatenate([held.resets, resets])
            new = np.concatenate([again, new])
        cut = max(len(resets) - following.again, 0)
        behind, held = (Batch(part(window, rows), resets[rows]) for rows in (slice(cut), slice(cut, None)))
        whole = padded(Batch(window, resets), batching.window)
        yield StridedBatch(*whole, _padded(new, batching.window), padded(behind, most_behind))


def part(window: Window, steps: slice | np.ndarray | tuple[slice, list[int]]) -> Window:
    """Some steps of every lane, or of some lanes."""
    return each_field(lambda _, array: array[steps], window)


def joined(*windows: Window) -> Window:
    """One window after the other."""
    return each_field(lambda _, *arrays: np.concatenate(arrays), *windows)


def padded(batch: Batch, length: int) -> Batch:
    """With padding behind it, up to `length` steps."""
    if len(batch.resets) == length:
        return batch
    fills = {"sequence": -1, "position": -1}
    window = each_field(lambda name, array: _padded(array, length, fills.get(name, 0)), batch.window)
    return Batch(window, _padded(batch.resets, length))


def _padded(array: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), fill, array.dtype)])


def each_field(function: Callable[..., np.ndarray], *windows: Window) -> Window:
    """The window whose every array is `function(name, *arrays)` of those that `windows` have under that name."""
    names = [field.name for field in fields(windows[0]) if getattr(windows[0], field.name) is not None]
    return replace(windows[0], **{name: function(name, *(getattr(one, name) for one in windows)) for name in names})
