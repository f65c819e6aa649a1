"""Windows of drawn lengths, and windows that overlap. Both are padded back to the run's one shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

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


def window_rows(groups: Iterable[range], drawn: Iterator[Span], trim: bool) -> Iterator[range]:
    """The rows of a layout that are new in each window. With `trim`, a group's last window ends with the group."""
    for group in groups:
        start = group.start
        while start < group.stop:
            stop = start + next(drawn).new
            yield range(start, min(stop, group.stop) if trim else stop)
            start = stop


def cut_anew(windows: Iterable[Window], drawn: Iterator[Span], in_groups: bool) -> Iterator[Window]:
    """A generator's windows, cut to the spans' new parts. With `in_groups`, a group still begins a window."""
    held = None
    length = next(drawn).new
    for window in windows:
        ends_group = in_groups and (window.end | ~window.valid)[-1].all()
        window = part(window, np.flatnonzero(window.valid.any(1)))
        held = window if held is None else joined(held, window)
        while len(held.valid) >= (1 if ends_group else length):
            yield part(held, slice(length))
            held = part(held, slice(length, None))
            length = next(drawn).new
    if held is not None and len(held.valid):
        yield held


def overlapped(
    batch: Batch, held: Mapping[str, np.ndarray], again: int, batching: Batching
) -> tuple[StridedBatch, dict[str, np.ndarray]]:
    """Put the `held` steps before a batch of new ones, with the resets that they had.

    Also returns the last `again` steps, which the next window runs again: their window's arrays, and their `resets`.
    """
    arrays = batch.window.arrays() | {"resets": batch.resets}
    new = batch.window.valid
    if held:
        neither = np.zeros_like(held["valid"])
        held = {**held, "scored": neither}
        arrays = {name: np.concatenate([held[name], array]) for name, array in arrays.items()}
        new = np.concatenate([neither, new])
    cut = max(len(new) - again, 0)
    held = {name: array[cut:] for name, array in arrays.items()}
    resets = arrays.pop("resets")
    window = replace(batch.window, **arrays)
    most_behind = min(batching.new_steps + batching.window - batching.shortest, batching.window)
    behind = padded(Batch(part(window, slice(cut)), resets[:cut]), most_behind)
    return StridedBatch(*padded(Batch(window, resets), batching.window), _padded(new, batching.window), behind), held


def sliced(window: Window, slices: Iterable[slice]) -> Iterator[Window]:
    """The `part` of each slice. For small windows this is several times quicker."""
    arrays = [getattr(window, field.name) for field in fields(window)]
    for steps in slices:
        parts: list[Any] = [array if array is None else array[steps] for array in arrays]
        yield type(window)(*parts)


def part(window: Window, steps: slice | np.ndarray | tuple[slice, list[int]]) -> Window:
    """Some steps of every lane, or of some lanes."""
    return replace(window, **{name: array[steps] for name, array in window.arrays().items()})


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
    arrays = {name: function(name, *(getattr(window, name) for window in windows)) for name in windows[0].arrays()}
    return replace(windows[0], **arrays)
