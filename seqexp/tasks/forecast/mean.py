"""A mean beside the quantiles. Medians do not add up: those of a slow seller are all 0.

The mean is worked out from the finished quantiles and sends no gradient back, so it cannot change them.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from statistics import NormalDist

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.head import Metrics
from seqexp.nn.heads import Quantiles
from seqexp.nn.products import deinterleaved

CORRECTIONS = 3
"""The numbers by which a network corrects a target's mean, at all leads alike."""


@dataclass(frozen=True, kw_only=True)
class QuantilesAndMean(Quantiles):
    """Reads a forecaster's outputs, in which each target's quantiles are followed by its mean."""

    @classmethod
    def of(cls, head: Quantiles) -> QuantilesAndMean:
        """With the keys of `head`."""
        return cls(**{key.name: getattr(head, key.name) for key in fields(head)})

    @cached_property
    def plain(self) -> Quantiles:
        """The head that gives the quantiles alone."""
        return Quantiles(**{key.name: getattr(self, key.name) for key in fields(self)})

    @property
    def width(self) -> int:
        return self.plain.width + self.encoding.outputs

    def quantiles_of(self, outputs: np.ndarray) -> dict[float, np.ndarray]:
        return {level: outputs[..., at :: len(self.levels) + 1] for at, level in enumerate(self.levels)}

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return super().columns(outputs) | {"mean": outputs[..., len(self.levels) :: len(self.levels) + 1]}

    def shortcomings(self, metrics: Metrics, defeats: list[str]) -> list[str]:
        """Not its coverage: that of a short test is mostly chance, and more data calibrates the intervals."""
        return defeats

    def _by_level(self, outputs_TBK: Tensor) -> list[Tensor]:
        return deinterleaved(outputs_TBK, len(self.levels) + 1, (-1, self.encoding.outputs))[:-1]


def is_rare(median: Tensor, mean: Tensor) -> Tensor:
    """Where most of the mean lies in rare values, as a slow seller's does."""
    return (median >= 0) & (mean > 2 * median)


def mean_of(
    quantiles: list[Tensor], levels: list[float], usual_TBLK: Tensor, sparseness_TBK: Tensor, corrections_TBKN: Tensor
) -> Tensor:
    """[T,B,L,K]: the mean, from the quantiles and from the context's mean, `usual`.

    With no correction, it is that of a skewed bell through the median and the outer quantiles (Swanson's rule). Those
    miss rare sales among zeros, so `usual` takes their place by `sparseness`.
    """
    low, median, high = quantiles[0], quantiles[levels.index(0.5)], quantiles[-1]
    below, above = (abs(NormalDist().inv_cdf(level)) for level in (levels[0], levels[-1]))
    skew = ((high - median) / above - (median - low) / below) / (above + below) if below and above else 0.0
    of_skew, of_width, of_usual = tf.unstack(corrections_TBKN[:, :, None], CORRECTIONS, axis=-1)
    bell = median + (1 + of_skew) * skew + of_width * (high - low)
    return bell + (1 + of_usual) * sparseness_TBK[:, :, None] * (usual_TBLK - bell)
