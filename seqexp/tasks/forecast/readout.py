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
        return self._finished(self._restored(self._framed(unrolled, weights), unrolled, weights), unrolled.frame)

    def sums(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> Sums:
        return self._losses(unrolled, weights, targets, scored_TB)[1]

    def training_loss(
        self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor, run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        return self._losses(unrolled, weights, targets, scored_TB)

    def _losses(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> tuple[Tensor, Sums]:
        frame, framed_TBLKQ = unrolled.frame, self._framed(unrolled, weights)
        given_TBLK = tf.reshape(targets, tf.shape(framed_TBLKQ)[:-1])
        truth_TBLK = given_TBLK / frame.factor if self.series.effects else given_TBLK
        if self.series.asinh_scales:
            truth_TBLK = tf.asinh(truth_TBLK / frame.asinh_scale[:, :, None])
        truth_TBLK = (truth_TBLK - frame.location) / frame.scale
        truth_TBLK = tf.where(tf.abs(truth_TBLK) > _FARTHEST, tf.sign(truth_TBLK) * _FARTHEST, truth_TBLK)
        framed_TBK = _reshaped(framed_TBLKQ, [self._framed_head.width])
        loss = self._framed_head.sums(framed_TBK, tf.reshape(truth_TBLK, targets.shape), scored_TB)["loss"]
        restored_TBLKQ = self._restored(tf.stop_gradient(framed_TBLKQ), unrolled, weights)
        sums = self.head.sums(self._finished(restored_TBLKQ, frame), targets, scored_TB) | {"loss": loss}
        if self._has_mean:
            loss += _MEAN_WEIGHT * self._mean_loss(restored_TBLKQ[..., -1], given_TBLK, scored_TB, frame)
        return loss, sums

    def _mean_loss(self, mean_TBLK: Tensor, truth_TBLK: Tensor, scored_TB: Tensor, frame: Frame) -> Tensor:
        """The squared error, in a unit that rests on the past alone. It is never of logarithms, whose mean is lower."""
        ends_TBLKQ = self._in_units(tf.constant([0.0, 1.0]), frame)
        unit_TBLK = tf.stop_gradient(ends_TBLKQ[..., 1] - ends_TBLKQ[..., 0])
        present_TBLK = scored_TB[..., None, None] & ~tf.math.is_nan(truth_TBLK) & (unit_TBLK > 0)
        errors_TBLK = tf.abs(mean_TBLK - tf.where(present_TBLK, truth_TBLK, 0.0))
        errors_TBLK = tf.where(present_TBLK, errors_TBLK, 0.0) / tf.where(present_TBLK, unit_TBLK, 1.0)
        within_TBLK = tf.stop_gradient(tf.minimum(errors_TBLK, _FARTHEST))
        return tf.reduce_sum(within_TBLK * (errors_TBLK - within_TBLK / 2)) / self.head.encoding.outputs

    def _framed(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        """[T,B,L,K,Q]: the head's Q numbers for each lead and series, with quantiles as far apart as calibrated."""
        outputs_TBLKQ = self._uncalibrated(unrolled, weights)
        if not isinstance(self.head, QuantilesAndMean):
            return outputs_TBLKQ
        median = self.head.levels.index(0.5)
        gaps_TBLKQ = outputs_TBLKQ - outputs_TBLKQ[..., median : median + 1]
        return outputs_TBLKQ + tf.stop_gradient(gaps_TBLKQ * tf.math.expm1(weights[WIDENING]))

    def _uncalibrated(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        head, encoding, frame = self._framed_head, self.head.encoding, unrolled.frame
        inner = [encoding.horizon, len(encoding.targets), head.width // encoding.outputs]
        outputs_TBLKQ = _reshaped(head.outputs(unrolled.hidden, weights), inner)
        outputs_TBLKQ += tf.transpose(_times(frame.context, weights["from_context"]), (0, 1, 3, 2))[..., None]
        if encoding.known:
            outputs_TBLKQ = self._with_known(outputs_TBLKQ, unrolled, weights)
        if self.series.beginnings:
            centre_TBLK1 = tf.reduce_mean(outputs_TBLKQ, -1, keepdims=True)
            outputs_TBLKQ -= _NEW_DAMPING * _by_lead(frame.newness) * centre_TBLK1
        return outputs_TBLKQ

    def _with_known(self, outputs_TBLKQ: Tensor, unrolled: Unrolled, weights: Weights) -> Tensor:
        """Moved, and widened or narrowed, by each lead's known inputs."""

        def layer(name: str, values: Tensor) -> Tensor:
            return _times(values, weights[f"{name}_weight"]) + weights[f"{name}_bias"]

        centre_TBLK = tf.reduce_mean(outputs_TBLKQ, -1)
        units_TBLD = layer("known_in", tf.concat([unrolled.frame.future, centre_TBLK], -1)) + weights["known_lead"]
        units_TBLD = tf.nn.relu(units_TBLD + layer("known_state", unrolled.hidden)[:, :, None])
        effects_TBLN = _times(tf.nn.relu(layer("known_middle", units_TBLD)), weights["known_out"])
        shift_TBLK, widening_TBLK = tf.split(effects_TBLN, 2, -1)
        around_TBLKQ = (outputs_TBLKQ - centre_TBLK[..., None]) * (2 * tf.sigmoid(widening_TBLK))[..., None]
        return (centre_TBLK + shift_TBLK)[..., None] + around_TBLKQ

    def _in_units(self, framed_TBLKQ: Tensor, frame: Frame) -> Tensor:
        location, scale = frame.location[..., None], frame.scale[..., None]
        if self.series.asinh_scales:
            grown_TBLKQ = tf.exp(location + tf.clip_by_value(scale * framed_TBLKQ, -10, 10))
            # tf.sinh takes ten times as long
            values_TBLKQ = _by_lead(frame.asinh_scale) / 2 * (grown_TBLKQ - 1 / grown_TBLKQ)
        else:
            values_TBLKQ = location + scale * framed_TBLKQ
        return values_TBLKQ * frame.factor[..., None] if self.series.effects else values_TBLKQ

    def _restored(self, framed_TBLKQ: Tensor, unrolled: Unrolled, weights: Weights) -> Tensor:
        """As the targets are given, and with the mean behind the head's numbers."""
        frame = unrolled.frame
        values_TBLKQ = self._in_units(framed_TBLKQ, frame)
        if not isinstance(self.head, QuantilesAndMean):
            return values_TBLKQ
        corrections_TBN = _times(tf.stop_gradient(unrolled.hidden), weights["mean_weight"]) + weights["mean_bias"]
        quantiles_TBLKQ = tf.stop_gradient(_bounded(values_TBLKQ, frame))
        mean_TBLK = mean_of(
            quantiles_TBLKQ,
            self.head.levels,
            tf.stop_gradient(self._in_units(tf.zeros(1), frame)[..., 0]),
            frame.sparseness,
            _reshaped(corrections_TBN, [len(self.head.encoding.targets), CORRECTIONS]),
        )
        rare_TBLK = is_rare(quantiles_TBLKQ[..., self.head.levels.index(0.5)], mean_TBLK)
        mean_TBLK *= tf.where(rare_TBLK, tf.stop_gradient(tf.exp(weights[RARE_MEANS])), 1.0)
        return tf.concat([values_TBLKQ, mean_TBLK[..., None]], -1)

    def _finished(self, values_TBLKQ: Tensor, frame: Frame) -> Tensor:
        """[T,B,width], within the bounds. A series that has had no value gets what others began with."""
        if self.series.beginnings:
            first_TBLKQ = tf.gather(self._first_values(), frame.target)[:, :, None]
            if self.series.effects:
                first_TBLKQ *= frame.factor[..., None]
            values_TBLKQ = tf.where(_by_lead(frame.is_empty), first_TBLKQ, values_TBLKQ)
        return _reshaped(_bounded(values_TBLKQ, frame), [self.head.width])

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


def _bounded(values_TBLKQ: Tensor, frame: Frame) -> Tensor:
    return tf.minimum(tf.maximum(values_TBLKQ, _by_lead(frame.lowest)), _by_lead(frame.highest))


def _by_lead(values_TBK: Tensor) -> Tensor:
    """As [T,B,1,K,1]."""
    return values_TBK[:, :, None, :, None]


def _reshaped(values: Tensor, inner: list[int]) -> Tensor:
    """[T,B,...] as [T,B,*inner]."""
    outer = values.shape[:2].as_list() if values.shape[:2].is_fully_defined() else tf.unstack(tf.shape(values)[:2])
    return tf.reshape(values, [*outer, *inner])


def _times(values: Tensor, matrix_NM: Tensor) -> Tensor:
    """[T,B,...,N] times a matrix, as one product."""
    rows = tf.matmul(tf.reshape(values, (-1, matrix_NM.shape[0])), matrix_NM)
    return tf.reshape(rows, tf.concat([tf.shape(values)[:-1], matrix_NM.shape[1:]], 0))
