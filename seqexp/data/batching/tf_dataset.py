"""Windows as a `tf.data.Dataset`, for a training loop of one's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from seqexp.data.window import Window
from seqexp.errors import UserError


def to_tf_dataset(make_windows: Callable[[], Iterable[Window]]) -> Any:
    """Feed windows to a TensorFlow training loop of your own.

    Args:
        make_windows: Returns one pass of windows, as `lambda: lockstep(...)` does. It is called once for each pass.
            The first window is read at once, for its types.

    Returns:
        A `tf.data.Dataset` of dictionaries of the fields of `Window`, each [T,B,...]. T and B are left open, as `trim`
        changes them. There is no `targets` key where that is None.
    """
    import tensorflow as tf

    if not callable(make_windows):
        raise UserError("to_tf_dataset takes a function that returns windows, such as lambda: lockstep(...).")
    windows = iter(make_windows())
    first = next(windows, None)
    if first is None:
        raise UserError("to_tf_dataset got no window. Give at least one sequence that has a step.")
    begun = [chain([first], windows)]  # the first pass goes on from here, so a live source loses nothing
    example = first.arrays()

    def one_pass() -> Iterator[dict[str, np.ndarray]]:
        for window in begun.pop() if begun else make_windows():
            # TensorFlow would cut floats to integers without a word.
            yield {
                name: array.astype(example[name].dtype, casting="same_kind", copy=False)
                for name, array in window.arrays().items()
            }

    signature = {name: tf.TensorSpec((None, None, *array.shape[2:]), array.dtype) for name, array in example.items()}
    return tf.data.Dataset.from_generator(one_pass, output_signature=signature)
