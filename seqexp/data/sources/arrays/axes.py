"""`data.axes`: arrays whose axes are not in the order series (N), steps (T), features (F)."""

from __future__ import annotations

from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.objects import unmasked
from seqexp.errors import UserError


def in_order(content: Any, axes: str | None, name: str) -> Any:
    """A view of an array with these `axes` as [N,T,F], or of each of its elements as [T,F] or [T,B,F]."""
    if axes is None:
        return content
    axes = axes.upper()
    if "T" not in axes or len(set(axes) & set("NTF")) < len(axes):
        raise UserError(
            f"data.axes={axes} is no order of axes. Give N (series), T (steps) and F (features), as in NFT."
        )
    if isinstance(content, np.ndarray) and (content.dtype != object or content.ndim != 1):
        return _transposed(content, axes, "NTF" if "N" in axes else "TF", name)
    if "N" not in axes and not isinstance(content, np.ndarray) and np.ndim(next(iter(content), 0)) < len(axes):
        content = [content]  # one sequence, as nested lists
    elements: list[Any] = []
    for index, element in enumerate(content if np.iterable(content) else [content]):
        try:
            array = np.asarray(unmasked(element))
        except ValueError:
            raise UserError(f"{name}, element {index}: its rows differ in length. Give them one length.") from None
        own = axes if array.ndim == 3 else axes.replace("N", "")
        order = "TNF" if array.ndim == 3 else "TF"
        elements.append(_transposed(array, own, order, f"{name}, element {index},") if array.size else [])
    return elements


def like_training(content: Any, axes: str | None) -> Any:
    """`in_order` for a program's input: it has the run's `axes`, but for N where it is one sequence."""
    if axes and isinstance(content, np.ndarray) and content.dtype != object and content.ndim < len(axes):
        return in_order([content], axes, "The input") if "N" in axes.upper() else content
    return in_order(content, axes, "The input")


def labels_in_order(labels: Any, content: Any, axes: str | None) -> Any:
    """Labels for each step may have the `axes` of their dense `content`, with their columns where it has features."""
    if not (axes and isinstance(labels, np.ndarray) and isinstance(content, np.ndarray) and content.ndim == len(axes)):
        return labels
    axes = axes.upper()
    sizes = dict(zip(axes, content.shape, strict=True))
    own = axes if labels.ndim == len(axes) else axes.replace("F", "")
    fits = labels.ndim == len(own) and all(
        axis == "F" or sizes[axis] == size for axis, size in zip(own, labels.shape, strict=True)
    )
    return labels.transpose([own.index(axis) for axis in "NTF" if axis in own]) if fits else labels


def _transposed(array: np.ndarray, axes: str, order: str, name: str) -> np.ndarray:
    if array.ndim != len(axes):
        raise UserError(f"{name} has the shape {array.shape}, not the axes {axes}. Give data.axes a letter for each.")
    axes += "".join(axis for axis in order if axis not in axes)
    return array[(..., *[None] * (len(axes) - array.ndim))].transpose([axes.index(axis) for axis in order])


def sideways_doubts(sequences: list[Sequence], name: str) -> list[str]:
    """Far more features than steps may be channels that come first, or a few steps of wide vectors."""
    steps, features = max(map(len, sequences)), sequences[0].values.shape[1]
    if features < max(1.5 * steps, 10):
        return []
    if len(sequences) > 1:
        cure = "If the features come before the steps, set data.axes=NFT. If not, set data.axes=NTF."
    else:
        cure = "If a row is a series, set data.axes=NT; if it is a feature, data.axes=FT; if a step, data.axes=TF."
    return [f"{name} would be read as {steps:,} steps of {features:,} features. {cure}"]
