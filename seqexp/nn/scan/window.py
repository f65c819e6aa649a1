"""Run a cell's window form, with its convolution and projection, in training and scoring.

A window is cut into equal segments, which hand on the state and its gradient. So XLA compiles one short program for any
length, and a segment's arrays stay in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Cell, State
from seqexp.nn.chunked import CHUNK
from seqexp.nn.compiled import Compiled
from seqexp.nn.convolution import CONVOLUTION, convolve
from seqexp.nn.products import flat, like_window
from seqexp.nn.scan.xla import Projector
from seqexp.nn.shapes import check_shape


class WindowScan:
    """Like `scan` on every real step, but without gates, and a reset gives zeros. Outputs on padding mean nothing."""

    def __init__(self, cell: Cell, precision: str = "float32", compiled: bool = True) -> None:
        self.cell, self.precision = cell, precision
        self.convolve = cached(Compiled, convolve) if compiled else convolve
        self.segment = Compiled(self._segment) if compiled else self._segment
        self.whole = Compiled(self._whole) if compiled else self._whole

    def __call__(
        self, weights: Mapping[str, Tensor], inputs_TBF: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor
    ) -> tuple[Tensor, State]:
        """The outputs and the last state. With a convolution, the state's last part is its past inputs."""
        cell, parts = self.cell, len(self.cell.state_shapes)
        weights = {name: tf.convert_to_tensor(weight) for name, weight in weights.items()}
        steps = valid_TB.shape[0]
        # The large product stays outside: oneDNN is quicker, and it is not computed again.
        expanded_TBE = like_window(cell.expand(flat(inputs_TBF), Projector(weights, self.precision)), inputs_TBF)
        own, past, outputs = list(state[:parts]), list(state[parts:]), []
        longest = self._longest(expanded_TBE.shape[2])
        segment = self.whole if steps <= longest else self.segment
        for values, *masks in _segments(longest, expanded_TBE, valid_TB, resets_TB):
            if cell.convolution:
                values, *past = self.convolve(values, weights[CONVOLUTION], *past, *masks)
            output, *own = segment(weights, values, tuple(own), *masks)
            outputs.append(output)
        return tf.reshape(_joined(outputs, steps), (*valid_TB.shape, cell.size)), (*own, *past)

    def _longest(self, width: int) -> int:
        """The most steps in a segment: a chunk, or more if the state outweighs its inputs, as attention's does."""
        state_size = sum(math.prod(shape) for shape in self.cell.state_shapes.values())
        steps = CHUNK
        while steps * width < state_size:
            steps *= 2
        return steps

    def _whole(
        self, weights: dict[str, Tensor], inputs_TBE: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor
    ) -> tuple[Tensor, ...]:
        """A window's only segment. No gradient crosses its edges, so none is computed for the state."""
        outputs, *last = self._segment(weights, inputs_TBE, tuple(map(tf.stop_gradient, state)), valid_TB, resets_TB)
        return outputs, *map(tf.stop_gradient, last)

    def _segment(
        self, weights: dict[str, Tensor], inputs_TBE: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor
    ) -> tuple[Tensor, ...]:
        cell, product = self.cell, Projector(weights, self.precision)
        projected_TBG = like_window(cell.project(flat(inputs_TBE), product), inputs_TBE)
        outputs_TBH, last = cell.window(projected_TBG, state, valid_TB, resets_TB, product)
        check_shape(cell, "window", "outputs", outputs_TBH, (*valid_TB.shape, cell.size))
        for name, before, after in zip(cell.state_shapes, state, last, strict=True):
            check_shape(cell, "window", f"a state `{name}`", after, tuple(before.shape))
        # By heads: XLA vectorises its last loop only if that does not cross from one head to the next.
        return tf.reshape(outputs_TBH, (*valid_TB.shape, cell.size_multiple, -1)), *last


def compiled_convolve(
    values_TBN: Tensor, kernel_KC: Tensor, past_BPC: Tensor, valid_TB: Tensor, resets_TB: Tensor
) -> tuple[Tensor, Tensor]:
    """`convolve`, for training and scoring a cell that has no window form."""
    results = []
    for values, *masks in _segments(CHUNK, values_TBN, valid_TB, resets_TB):
        result, past_BPC = cached(Compiled, convolve)(values, kernel_KC, past_BPC, *masks)
        results.append(result)
    return _joined(results, valid_TB.shape[0]), past_BPC


def _segments(longest: int, *windows: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Cut each [T,...] into the fewest equal runs of at most so many steps. Zeros, which are padding, fill the last."""
    steps = windows[0].shape[0]
    count = math.ceil(steps / longest)
    if missing := -steps % count:
        windows = tuple(tf.concat([part, tf.zeros((missing, *part.shape[1:]), part.dtype)], 0) for part in windows)
    return zip(*(tf.split(part, count) for part in windows), strict=True)


def _joined(segments: list[Tensor], steps: int) -> Tensor:
    """The segments' results as one window, without what filled the last."""
    joined = tf.concat(segments, 0)
    return joined if joined.shape[0] == steps else joined[:steps]
