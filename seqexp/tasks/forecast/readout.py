"""A forecaster's last part: the head forecasts in the frame of each step, and the readout gives the scale back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.block import dense
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head, Sums
from seqexp.nn.passes import TrainingPass
from seqexp.nn.products import deinterleaved, flat, interleaved
from seqexp.nn.readout import Readout, Unrolled, Weights
from seqexp.tasks.forecast.mean import CORRECTIONS, QuantilesAndMean, is_rare, mean_of
from seqexp.tasks.forecast.new_series import FIRST_LEVELS
from seqexp.tasks.forecast.series import SeriesFit

WIDENING, RARE_MEANS = "log_interval_factor", "log_rare_mean_factor"
"""The weights that calibration sets. No gradient reaches them."""
_FARTHEST = 50.0
"""In the context's standard deviations. A target is clipped here, or one jump after a flat stretch is the loss."""
_KNOWN_UNITS = 64
_NEW_DAMPING = 0.75
"""A new series' scale is wide, and few origins teach what follows. So its forecast keeps nearer to what it has had."""
_MEAN_WEIGHT = 0.01
"""Of the mean's loss. Adam does not mind, and so small a gradient does not count towards `optim.clip`."""

Parts = list[Tensor]
"""[T,B,L,K] for each number that the head gives of a forecast, such as each quantile."""


class Frame(NamedTuple):
    """The scale in which a window's K series are seen at each step. Each is [T,B,K], unless it says otherwise."""

    context: Tensor
    """[T,B,K,C] in this scale, with 0 for a missing value."""
    location: Tensor
    scale: Tensor
    """These two are [T,B,1,K], or [T,B,L,K] where they differ among L leads."""
    asinh_scale: Tensor
    lowest: Tensor
    highest: Tensor
    """These two bound the forecast."""
    sparseness: Tensor
    """From 0 to 1: how much of the mean may lie in rare values, beyond the quantiles."""
    newness: Tensor
    """From 1 for a context of one value, to 0 for one that has enough for a scale of its own."""
    is_empty: Tensor
    """The series has had no value."""
    target: Tensor
    """The place of each among the run's targets."""
    future: Any = ()
    """[T,B,L,N]: the known inputs at each lead."""
    factor: Any = ()
    """[T,B,L,K]: their multiplicative effect, if any, which the context is free of."""


@dataclass(frozen=True)
class SeriesReadout(Readout):
    """The head forecasts in the frame. A linear map of the context is added, and each lead's known inputs act on it.

    Both start at no effect. The loss is taken in the frame, so that a small series weighs as much as a large one.
    """

    series: SeriesFit
    known_width: int
    """The numbers in the frame's `future` at each lead."""

    @property
    def _has_mean(self) -> bool:
        return isinstance(self.head, QuantilesAndMean)

    @property
    def _framed_head(self) -> Head:
        return self.head.plain if isinstance(self.head, QuantilesAndMean) else self.head

    def layout(self) -> dict[str, Weight]:
        encoding, units = self.head.encoding, _KNOWN_UNITS
        own = {"from_context": Weight((self.series.context, encoding.horizon), np.zeros_like)}
        if encoding.known:
            own |= dense("known_in", self.known_width + len(encoding.targets), units)
            own |= dense("known_state", self.head.inputs, units) | dense("known_middle", units, units)
            own["known_lead"] = Weight((encoding.horizon, units), np.zeros_like)
            own["known_out"] = Weight((units, 2 * len(encoding.targets)), np.zeros_like)
        if self._has_mean:
            own["mean_weight"] = Weight((self.head.inputs, CORRECTIONS * len(encoding.targets)), np.zeros_like)
            own["mean_bias"] = Weight((CORRECTIONS * len(encoding.targets),), np.zeros_like)
            own[WIDENING] = own[RARE_MEANS] = Weight((1,), np.zeros_like)
        return self._framed_head.layout() | own

    def outputs(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        restored = self._restored(self._framed(unrolled, weights), unrolled, weights)
        return _joined(self._finished(restored, unrolled.frame), self.head)

    def sums(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> Sums:
        return self._losses(unrolled, weights, targets, scored_TB)[1]

    def training_loss(
        self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor, run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        return self._losses(unrolled, weights, targets, scored_TB)

    def _losses(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> tuple[Tensor, Sums]:
        frame, framed = unrolled.frame, self._framed(unrolled, weights)
        given_TBLK = tf.reshape(targets, tf.shape(framed[0]))
        truth_TBLK = given_TBLK / frame.factor if self.series.effects else given_TBLK
        if self.series.asinh_scales:
            truth_TBLK = _asinh(truth_TBLK / _by_lead(frame.asinh_scale))
        truth_TBLK = (truth_TBLK - frame.location) / frame.scale
        truth_TBLK = tf.where(tf.abs(truth_TBLK) > _FARTHEST, tf.sign(truth_TBLK) * _FARTHEST, truth_TBLK)
        head = self._framed_head
        loss = head.sums(_joined(framed, head), tf.reshape(truth_TBLK, targets.shape), scored_TB)["loss"]
        restored = self._restored([tf.stop_gradient(part) for part in framed], unrolled, weights)
        outputs_TBK = _joined(self._finished(restored, frame), self.head)
        sums = self.head.sums(outputs_TBK, targets, scored_TB) | {"loss": loss}
        if self._has_mean:
            loss += _MEAN_WEIGHT * self._mean_loss(restored[-1], given_TBLK, scored_TB, frame)
        return loss, sums

    def _mean_loss(self, mean_TBLK: Tensor, truth_TBLK: Tensor, scored_TB: Tensor, frame: Frame) -> Tensor:
        """The squared error, in a unit that rests on the past alone. It is never of logarithms, whose mean is lower."""
        unit_TBLK = tf.stop_gradient(self._in_units(1.0, frame) - self._in_units(0.0, frame))
        present_TBLK = scored_TB[..., None, None] & (unit_TBLK > 0) & ~tf.math.is_nan(truth_TBLK)
        errors_TBLK = tf.abs(tf.where(present_TBLK, mean_TBLK - truth_TBLK, 0.0))
        errors_TBLK /= tf.where(unit_TBLK > 0, unit_TBLK, 1.0)
        within_TBLK = tf.stop_gradient(tf.minimum(errors_TBLK, _FARTHEST))
        return tf.reduce_sum(within_TBLK * (errors_TBLK - within_TBLK / 2)) / self.head.encoding.outputs

    def _framed(self, unrolled: Unrolled, weights: Weights) -> Parts:
        """The head's numbers in the frame, with quantiles as far apart as calibrated."""
        parts = self._uncalibrated(unrolled, weights)
        if not isinstance(self.head, QuantilesAndMean):
            return parts
        median, widening = parts[self.head.levels.index(0.5)], tf.math.expm1(weights[WIDENING])
        return [part if part is median else part + tf.stop_gradient((part - median) * widening) for part in parts]

    def _uncalibrated(self, unrolled: Unrolled, weights: Weights) -> Parts:
        head, encoding, frame = self._framed_head, self.head.encoding, unrolled.frame
        shape = _shape(unrolled.hidden, encoding.horizon, len(encoding.targets))
        linear_TBLK = tf.transpose(_times(frame.context, weights["from_context"]), (0, 1, 3, 2))
        parts = deinterleaved(head.outputs(unrolled.hidden, weights), head.width // encoding.outputs, shape)
        parts = [part + linear_TBLK for part in parts]
        if encoding.known:
            parts = self._with_known(parts, unrolled, weights)
        if self.series.beginnings:
            damped_TBLK = _NEW_DAMPING * _by_lead(frame.newness) * _centre(parts)
            parts = [part - damped_TBLK for part in parts]
        return parts

    def _with_known(self, parts: Parts, unrolled: Unrolled, weights: Weights) -> Parts:
        """Moved, and widened or narrowed, by each lead's known inputs."""
        centre_TBLK = _centre(parts)
        # The biases join the smallest term: a sum over all of [T,B,L,D] costs as much as a product.
        bias_D = weights["known_in_bias"] + weights["known_state_bias"]
        units_TBLD = _times(tf.concat([unrolled.frame.future, centre_TBLK], -1), weights["known_in_weight"])
        units_TBLD += weights["known_lead"] + bias_D
        units_TBLD += _times(unrolled.hidden, weights["known_state_weight"])[:, :, None]
        units_ND = tf.nn.relu(flat(units_TBLD))
        units_ND = tf.nn.relu(tf.nn.bias_add(units_ND @ weights["known_middle_weight"], weights["known_middle_bias"]))
        shape = _shape(centre_TBLK, self.head.encoding.horizon, weights["known_out"].shape[1])
        effects_TBLN = tf.reshape(units_ND @ weights["known_out"], shape)
        shift_TBLK, widening_TBLK = tf.split(effects_TBLN, 2, -1)
        moved_TBLK, factor_TBLK = centre_TBLK + shift_TBLK, 2 * tf.sigmoid(widening_TBLK)
        return [moved_TBLK + (part - centre_TBLK) * factor_TBLK for part in parts]

    def _in_units(self, framed_TBLK: Tensor, frame: Frame) -> Tensor:
        if self.series.asinh_scales:
            grown_TBLK = tf.exp(frame.location + tf.clip_by_value(frame.scale * framed_TBLK, -10, 10))
            # tf.sinh takes ten times as long
            values_TBLK = _by_lead(frame.asinh_scale) / 2 * (grown_TBLK - 1 / grown_TBLK)
        else:
            values_TBLK = frame.location + frame.scale * framed_TBLK
        return values_TBLK * frame.factor if self.series.effects else values_TBLK

    def _restored(self, framed: Parts, unrolled: Unrolled, weights: Weights) -> Parts:
        """As the targets are given, and with the mean behind the head's numbers."""
        frame = unrolled.frame
        parts = [self._in_units(part, frame) for part in framed]
        if not isinstance(self.head, QuantilesAndMean):
            return parts
        corrections_TBN = _times(tf.stop_gradient(unrolled.hidden), weights["mean_weight"]) + weights["mean_bias"]
        quantiles = [tf.stop_gradient(_bounded(part, frame)) for part in parts]
        mean_TBLK = mean_of(
            quantiles,
            self.head.levels,
            tf.stop_gradient(self._in_units(0.0, frame)),
            frame.sparseness,
            tf.reshape(corrections_TBN, _shape(corrections_TBN, len(self.head.encoding.targets), CORRECTIONS)),
        )
        rare_TBLK = is_rare(quantiles[self.head.levels.index(0.5)], mean_TBLK)
        mean_TBLK *= tf.where(rare_TBLK, tf.stop_gradient(tf.exp(weights[RARE_MEANS])), 1.0)
        return [*parts, mean_TBLK]

    def _finished(self, parts: Parts, frame: Frame) -> Parts:
        """Within the bounds. A series that has had no value gets what others began with."""
        if self.series.beginnings:
            firsts = [_by_lead(tf.gather(values_K, frame.target)) for values_K in self._first_values().T]
            if self.series.effects:
                firsts = [first * frame.factor for first in firsts]
            is_empty_TBLK = _by_lead(frame.is_empty)
            parts = [tf.where(is_empty_TBLK, first, part) for first, part in zip(firsts, parts, strict=True)]
        return [_bounded(part, frame) for part in parts]

    def _first_values(self) -> np.ndarray:
        """[targets,Q]: of the values that training series began with, each quantile, or else the mean."""
        count = self.head.width // self.head.encoding.outputs
        places = self.head.quantiles_of(np.arange(self.head.width)[None])
        values_KQ = np.empty((len(self.series.beginnings), count), np.float32)
        for values_Q, beginning in zip(values_KQ, self.series.beginnings, strict=True):
            values_Q[:] = np.mean(beginning.first_values)
            for level, place in places.items():
                values_Q[int(place.flat[0])] = np.interp(level, FIRST_LEVELS, beginning.first_values)
        return values_KQ


def _bounded(values_TBLK: Tensor, frame: Frame) -> Tensor:
    return tf.minimum(tf.maximum(values_TBLK, _by_lead(frame.lowest)), _by_lead(frame.highest))


def _centre(parts: Parts) -> Tensor:
    return tf.add_n(parts) / len(parts)


def _joined(parts: Parts, head: Head) -> Tensor:
    """[T,B,width], as `head` reads its outputs."""
    return interleaved(parts, _shape(parts[0], head.width))


def _by_lead(values_TBK: Tensor) -> Tensor:
    """As [T,B,1,K]."""
    return tf.expand_dims(values_TBK, 2)


def _shape(values: Tensor, *inner: int) -> list[Any]:
    """[T,B,*inner], with the T and B of `values`."""
    outer = values.shape[:2].as_list() if values.shape[:2].is_fully_defined() else tf.unstack(tf.shape(values)[:2])
    return [*outer, *inner]


def _asinh(values: Tensor) -> Tensor:
    """tf.asinh takes several times as long."""
    return tf.sign(values) * tf.math.log(tf.abs(values) + tf.sqrt(tf.square(values) + 1))


def _times(values: Tensor, matrix_NM: Tensor) -> Tensor:
    """[T,B,...,N] times a matrix, as one product."""
    rows = tf.matmul(tf.reshape(values, (-1, matrix_NM.shape[0])), matrix_NM)
    return tf.reshape(rows, tf.concat([tf.shape(values)[:-1], matrix_NM.shape[1:]], 0))
