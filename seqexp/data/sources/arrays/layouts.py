"""The layouts in which people keep sequences and their labels in arrays."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.labels import plain_label
from seqexp.data.limits import LARGEST, check_fits
from seqexp.data.objects import unmasked
from seqexp.data.sources.arrays.axes import in_order, labels_in_order
from seqexp.data.sources.arrays.files import load
from seqexp.errors import UserError

_BYTES_A_SEQUENCE = 500
_BLOCK = 1 << 18
_LAYOUTS = "Save [N,T,F], [T,F] or [T] numbers, or an object array of [T,F] or [T] sequences or [T,B,F] minibatches."


@dataclass(frozen=True)
class Layout:
    """The [T,F] sequences of an array, as views of it."""

    values: list[np.ndarray]
    meaning: str
    minibatches: list[tuple[int, ...]] | None = None
    """Each minibatch's (T, B), if the array held minibatches."""
    single: bool = False
    """The array's first axis was time."""


def read_npy(path: str | os.PathLike[str]) -> list[np.ndarray]:
    """Read the sequences of an `.npy` or `.npz` file, for `lockstep` or `packed`. No code in the file runs.

    Args:
        path: Holds [N,T,F], [T,F] or [T] numbers, or an object array of [T,F] or [T] sequences or of [T,B,F]
            minibatches. `FILE.npz:NAME` picks one array.

    Returns:
        A [T,F] array for each sequence, as a view that may be read-only.
    """
    return lay_out(load(path, "path"), os.fspath(path)).values


def to_sequences(
    content: Any, name: str, notes: list[str], labels: Any = None, labels_name: str = "labels", axes: str | None = None
) -> list[Sequence]:
    """An array or list as sequences, each with its index for an id. The names are for messages."""
    layout = lay_out(in_order(content, axes, name), name)
    labels = labels_in_order(unmasked(labels, labels=True), content, axes)
    notes.append(f"{name} was read as {layout.meaning}.")
    matched = [None] * len(layout.values) if labels is None else _match(labels, layout, labels_name)
    pairs = enumerate(zip(layout.values, matched, strict=True))
    sequences = [Sequence(str(index), values, label) for index, (values, label) in pairs if len(values)]
    if skipped := len(layout.values) - len(sequences):
        notes.append(f"Skipped {skipped:,} empty sequences of {name}.")
    return sequences


def lay_out(content: Any, name: str) -> Layout:
    """Find the sequences in an array or a list. `name` is for messages."""
    if isinstance(content, np.ndarray) and content.dtype == object and content.size:
        # numpy.array(..., dtype=object) adds axes where the elements happen to have one shape.
        ragged = content.ndim in (1, 4) or (content.ndim and _is_nested(content.flat[0]))
        content = list(content) if ragged else content
    if isinstance(content, list | tuple) and any(map(_is_nested, content)):
        return _ragged(content, name)
    array = _numbers(content, name)
    if not array.size or not 1 <= array.ndim <= 3:
        raise UserError(f"{name} has the shape {array.shape}, which holds no sequence. {_LAYOUTS}")
    if array.ndim == 3:
        _check_count(len(array), name)
        padded = np.count_nonzero(np.isnan(array[:, -1]).all(axis=1))
        hint = f" ({padded:,} end in NaN, which is read as missing values: if it is padding, save an object array)"
        return Layout(list(array), f"[N,T,F] = {list(array.shape)}{hint if padded else ''}")
    array = array.reshape(len(array), -1)
    hint = " (if each row is a sequence, set data.axes=NT)" if array.shape[1] > 16 else ""
    return Layout([array], f"one sequence, [T,F] = {list(array.shape)}{hint}", single=True)


def _ragged(elements: list[Any] | tuple[Any, ...], name: str) -> Layout:
    arrays = [_numbers(element, f"{name}, element {index}") for index, element in enumerate(elements)]
    filled = [(index, array) for index, array in enumerate(arrays) if array.shape[:1] != (0,)]
    if not filled:
        raise UserError(f"{name} holds only empty sequences. Name a file that holds data.")
    # The commonest form is taken as the right one, so that the error names the odd element even if it is the first.
    forms = [(array.ndim == 3, array.shape[-1] if array.ndim > 1 else 1) for _, array in filled]
    batched, width = usual = Counter(forms).most_common(1)[0][0]
    for (index, array), form in zip(filled, forms, strict=True):
        if not array.size or not 1 <= array.ndim <= 3:
            raise UserError(f"{name}, element {index}: the shape {array.shape} is not a sequence's. {_LAYOUTS}")
        if form != usual:
            other, like = filled[forms.index(usual)]
            raise UserError(
                f"{name}, element {index}: it has {form[1]} features (shape {array.shape}), but element {other} has "
                f"{width} (shape {like.shape}). Give all the same axes and features, with time first; "
                "where time is last, set data.axes=NFT. "
                "To pick one array of an .npz, write FILE.npz:NAME."
            )
    if not batched:
        values = [array.reshape(len(array), width) for array in arrays]
        return Layout(values, f"{len(values):,} sequences, [T,F] with F = {width}")
    _check_count(sum(array.shape[1] for _, array in filled), name)
    values = [column for _, array in filled for column in array.swapaxes(0, 1)]
    shapes = [array.shape[:2] if len(array) else (0, 0) for array in arrays]
    return Layout(values, f"{len(arrays):,} minibatches, [T,B,F] with F = {width}", shapes)


def _is_nested(element: Any) -> bool:
    return isinstance(element, list | tuple) or getattr(element, "ndim", 0) > 0


def _check_count(count: int, name: str) -> None:
    check_fits(count * _BYTES_A_SEQUENCE, f"The {count:,} sequences of {name}", "Read them with data=generator.")


def _numbers(content: Any, owner: str) -> np.ndarray:
    """Real numbers in their own dtype, with NaN for None."""
    try:
        array = np.asarray(unmasked(content))
        if array.dtype == object and all(value is None or isinstance(value, Real) for value in array.flat):
            array = array.astype(np.float64)
        elif array.dtype == object and array.ndim == 1:  # an object array of steps
            array = np.array(array.tolist())
    except (ValueError, OverflowError):
        raise UserError(f"{owner}: its steps differ in size, or are not numbers. {_LAYOUTS}") from None
    if array.dtype.kind not in "biuf":
        raise UserError(f"{owner}: it holds text or other objects, not real numbers. {_LAYOUTS}")
    refuse_infinite(array, owner)
    return _doubles(array) if array.dtype.itemsize > 8 else array


def _doubles(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a signalling NaN, such as R's NA, is only a missing value
        return array.astype(np.float64)


def refuse_infinite(array: np.ndarray, owner: str) -> None:
    """Refuse a number that is infinite or too large to scale. It reads in blocks, so a mapped array may be huge."""
    if array.dtype.kind != "f" or not array.size:
        return
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
    flat = array.ravel(order)
    for at in range(0, len(flat), _BLOCK):
        with np.errstate(invalid="ignore"):
            wrong = np.abs(flat[at : at + _BLOCK]) > LARGEST
        if wrong.any():
            place = np.unravel_index(at + wrong.argmax(), array.shape, order)
            raise UserError(
                f"{owner}: the value at {[int(index) for index in place]} is {array[place]!s}. "
                f"Numbers must be finite and within ±{LARGEST:.0e}. Correct it, or write NaN where a value is missing."
            )


def label_array(labels: Any, owner: str) -> np.ndarray:
    """Labels in one dtype: floats if they are numbers and any is a float, and otherwise classes."""
    try:
        array = labels if isinstance(labels, np.ndarray) else np.array(labels, object)
        if array.dtype == object:
            array = _typed(array)
    except (ValueError, OverflowError):
        raise UserError(f"{owner}: these are not labels of one shape. Give numbers or strings.") from None
    refuse_infinite(array, owner)
    return _doubles(array) if array.dtype.kind == "f" else array


def _typed(array: np.ndarray) -> np.ndarray:
    flat = [label.item() if isinstance(label, np.generic) else label for label in array.flat]
    if not all(label is None or isinstance(label, Real | str | bytes) for label in flat):
        raise ValueError
    present = [label for label in flat if plain_label(label) is not None]
    kinds = set(map(type, present))
    if kinds <= {float, int} and kinds != {int}:
        return np.array([np.nan if plain_label(label) is None else label for label in flat], float).reshape(array.shape)
    whole = len(present) == len(flat) and kinds in ({int}, {bool})
    return np.array(list(map(plain_label, flat)), kinds.pop() if whole else object).reshape(array.shape)


def common_labels(labels: list[np.ndarray]) -> list[np.ndarray]:
    """One dtype for all of a split, for `task=auto` looks at the first sequence alone."""
    if len({label.dtype.kind for label in labels}) < 2:
        return labels
    # Floats that are all NaN are only missing labels, and say nothing about the kind.
    kinds = {label.dtype.kind for label in labels if label.dtype.kind != "f" or not np.isnan(label).all()}
    numeric = "f" in kinds and not any(isinstance(v, str | bytes) for label in labels for v in label.flat)
    return [label.astype(float if numeric else object) for label in labels]


def _match(content: Any, layout: Layout, name: str) -> list[Any]:
    """Each sequence's labels, as [T,K] or [1,K]."""
    lengths = [len(values) for values in layout.values]
    if not _is_nested(content):
        raise UserError(f"{name} holds a single value. Give one target a sequence, or one a step.")
    dense = isinstance(content, np.ndarray) and (content.dtype != object or not content.size)
    items: Any
    if layout.single and len(content) != 1:
        items = [label_array(content, name)]
    elif dense or not any(map(_is_nested, content)):
        items = label_array(content, name)
    else:
        items = [label_array(item, f"{name}, element {index}") for index, item in enumerate(content)]
    if layout.minibatches and len(items) == len(layout.minibatches) != len(lengths):
        items = list(_columns(items, layout.minibatches, name))
    if len(items) != len(lengths):
        raise UserError(
            f"{name} holds {len(items):,} targets for {len(lengths):,} sequences. Give one element for each sequence."
        )
    items = [items[index, ...] for index in range(len(items))] if isinstance(items, np.ndarray) else items
    steps = [item.ndim in (1, 2) and len(item) == length for item, length in zip(items, lengths, strict=True)]
    shapes = {item.shape for item in items}
    stepwise = all(steps) or layout.single or len(shapes) > 1 or items[0].ndim > 1
    labels, width = [], 0
    for index, (item, length) in enumerate(zip(items, lengths, strict=True)):
        if not length:
            continue
        fits = item.size and (steps[index] or item.shape[:-1] == (1,) or not item.ndim or not stepwise)
        label = item.reshape(len(item) if stepwise and item.ndim else 1, -1) if fits else None
        if label is not None and not width:
            width = label.shape[1]
        if label is None or label.shape[1] != width:
            raise UserError(
                f"{name}, element {index}: targets of shape {item.shape} do not fit a sequence of {length:,} steps. "
                "Give every sequence one target, or one for each step, with the same number of columns."
            )
        labels.append(label)
    typed = iter(common_labels(labels))
    return [next(typed) if length else None for length in lengths]


def _columns(items: Any, minibatches: list[tuple[int, ...]], name: str) -> Iterable[np.ndarray]:
    """The labels of minibatches, a sequence at a time: from [T,B] or [T,B,K], or else from [B] or [B,K]."""
    pairs = [(np.asarray(item), shape) for item, shape in zip(items, minibatches, strict=True)]
    stepwise = all(item.shape[:2] == shape for item, shape in pairs if shape[0])
    for index, (item, (length, size)) in enumerate(pairs):
        if length and not stepwise and (item.shape[:1] != (size,) or item.ndim > 2):
            raise UserError(
                f"{name}, element {index}: targets of shape {item.shape} do not fit a minibatch of {length} steps "
                f"and {size} sequences. Give [B] or [B,K] for every minibatch, or [T,B] or [T,B,K]."
            )
        yield from (item[:, lane] if stepwise else item[lane, ...].reshape(1, -1) for lane in range(size))
