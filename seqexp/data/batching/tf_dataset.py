"""Windows as a `tf.data.Dataset`, for a training loop of one's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from seqexp.data.window import Window
from seqexp.errors import UserError


def to_tf_dataset(make_windows: Callable[[], Iterable[Window]], keras: bool = False) -> Any:
    """Feed windows to a TensorFlow training loop of your own.

    Args:
        make_windows: Returns one pass of windows, as `lambda: lockstep(...)` does. It is called once for each pass.
            The first window is read at once, for its types.
        keras: Give each window as `model.fit` takes it.

    Returns:
        A `tf.data.Dataset` of dictionaries of the fields of `Window`, each [T,B,...]. T and B are left open, as `trim`
        changes them. There is no `targets` key where that is None.

        With `keras`, of `(inputs, targets, weights)` in float32, with the lanes first. The inputs are [B,T,F], or [B,T]
        for whole numbers such as token ids. The targets are [B,T,K], with each lead's in turn under a horizon. The
        [B,T] weights are 1 where a step has all its targets, and 0 elsewhere.
    """
    import tensorflow as tf

    if not callable(make_windows):
        raise UserError("to_tf_dataset takes a function that returns windows, such as lambda: lockstep(...).")
    windows = iter(make_windows())
    first = next(windows, None)
    if first is None:
        raise UserError("to_tf_dataset got no window. Give at least one sequence that has a step.")
    begun = [chain([first], windows)]  # the first pass goes on from here, so a live source loses nothing
    arrays_of = _for_keras if keras else Window.arrays
    example = arrays_of(first)

    def typed_as(array: np.ndarray, model: np.ndarray) -> np.ndarray:
        return array.astype(model.dtype, casting="same_kind", copy=False)  # TensorFlow would cut floats to integers

    def one_pass() -> Iterator[Any]:
        for window in begun.pop() if begun else make_windows():
            yield tf.nest.map_structure(typed_as, arrays_of(window), example)

    signature = tf.nest.map_structure(lambda array: tf.TensorSpec((None, None, *array.shape[2:]), array.dtype), example)
    return tf.data.Dataset.from_generator(one_pass, output_signature=signature)


def _for_keras(window: Window) -> tuple[np.ndarray, ...]:
    """Padding and missing targets become 0: Keras multiplies by the weights, and 0 times NaN is NaN."""
    if window.targets is None:
        raise UserError(
            "keras=True needs targets. Give each sequence as a pair (inputs, targets), or set horizon=1 to predict "
            "the next step."
        )
    inputs = window.inputs.astype(np.float32)
    inputs[~window.valid] = 0
    if np.isnan(inputs).any():
        number = window.sequence[np.nonzero(np.isnan(inputs))[:2]][0]
        raise UserError(f"Sequence {number} has a missing input, which would make Keras's loss NaN. Fill it in.")
    if inputs.ndim == 2 and window.inputs.dtype.kind == "f":
        inputs = inputs[..., None]
    targets_TBK = window.targets.astype(np.float32).reshape(*window.valid.shape, -1)
    weights_TB = window.scored & ~np.isnan(targets_TBK).any(-1)
    targets_TBK[~weights_TB] = 0
    return tuple(array.swapaxes(0, 1) for array in (inputs, targets_TBK, weights_TB.astype(np.float32)))
