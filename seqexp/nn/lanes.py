"""What a pass decides for the whole batch, although it may hold only some of the lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from seqexp.backend.runtime import Tensor, tf


class Lanes:
    """All the lanes of a batch. One of several replicas has a subclass for its own."""

    def drawn(self, draw: Callable[[Any], Tensor], shape: Any, axis: int) -> Tensor:
        """These lanes' part of what `draw` gives for the whole batch. It has this `shape`, with the lanes on `axis`."""
        return draw(shape)

    def mean(self, values_BK: Tensor) -> Tensor:
        """The mean over every lane of the batch. It is not for differentiating."""
        return tf.reduce_mean(values_BK, 0)
