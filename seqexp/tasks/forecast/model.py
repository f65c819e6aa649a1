"""A forecaster's two ends: inputs that see a series in its own scale, and the readout that gives the scale back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import Tensor, tf
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.block import dense
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head, Sums
from seqexp.nn.inputs import ColumnInputs, Columns
from seqexp.nn.passes import ModelState, Pass, Steps, TrainingPass
from seqexp.nn.readout import Readout, Unrolled, Weights
from seqexp.tasks.forecast.history import PREFIX, empty_history, look_back
from seqexp.tasks.forecast.series import COLUMN, SeriesFit, lane_columns, lane_encoding

_FLOOR = 1e-3
"""Of the context's mean, added to its standard deviation: a flat stretch then has a scale."""
_FARTHEST = 50.0
"""In the context's standard deviations. A target is clipped here, or one jump after a flat stretch is the loss."""
_MOST_EFFECT = 5.0
"""The logarithm of the largest factor, which a known input far beyond those of training would pass."""
_NEITHER_LEVEL = 1.5
"""Between the codes of a category's two levels. An unseen or missing one has the code 0, which lies beyond both."""
_KNOWN_UNITS = 64
_WORTH_COMPILING = 30_000
"""The values in all of a window's contexts. For fewer, XLA takes longer to compile than it saves."""


class Frame(NamedTuple):
    """The scale in which a window's K series are seen at each step. But for three, each is [T,B,K]."""

    context: Tensor
    """[T,B,K,C] in this scale, with 0 for a missing value."""
    location: Tensor
    scale: Tensor
    asinh_scale: Tensor
    lowest: Tensor
    """The forecast's bound: 0 in the data's units until the series has been negative, or all of training's were."""
    future: Any = ()
    """[T,B,L,N]: the known inputs at each of L leads."""
    factor: Any = ()
    """[T,B,L,K]: their multiplicative effect, if any, which the context is free of."""


class SeriesInputs(ColumnInputs):
    """Each target's context in its frame, the fraction of it that exists, its spread, and then the other columns."""

    @cached_property
    def series(self) -> SeriesFit:
        """What the task measured and chose."""
        return SeriesFit.of(self.encoding)

    @cached_property
    def lane_encoding(self) -> Encoding:
        return lane_encoding(self.encoding)

    @cached_property
    def lane_columns(self) -> np.ndarray:
        return lane_columns(self.encoding)

    @property
    def context_steps(self) -> int:
        return self.series.context

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(
            self.lane_encoding, self.settings, self.lane_encoding.features, self.lane_encoding.targets, "category"
        )

    @cached_property
    def known(self) -> Columns:
        """The known inputs, as `Steps.future` holds them."""
        return Columns.of(self.lane_encoding, self.settings, self.lane_encoding.known, (), "future")

    @property
    def width(self) -> int:
        return len(self.lane_encoding.targets) * (self.series.context + 2) + self.columns.width

    def weights(self) -> dict[str, Weight]:
        return self.columns.weights() | self.known.weights()

    def initial_state(self, lanes: int) -> ModelState:
        return empty_history(lanes, len(self.lane_encoding.targets), self.series.context)

    def remembered(self, steps: Steps) -> ModelState:
        """The state after these steps, from an empty one."""
        return self._remember(steps.inputs, steps.valid)

    @cached_property
    def _remember(self) -> Graph:
        def remember(inputs_TBF: Tensor, valid_TB: Tensor) -> ModelState:
            return self._see(inputs_TBF, valid_TB, valid_TB & False, self.initial_state(valid_TB.shape[1]))[2]

        return Graph(remember)

    def readout(self, head: Head) -> Readout:
        if head.width != head.encoding.outputs and not head.in_units:
            raise UserError(
                f"A forecast that reads its history moves and scales each of the head's outputs as it does the target. "
                f"If that is right for {type(head).__name__}, give it in_units = True. Or use task=next_step."
            )
        return SeriesReadout(head, self)

    def __call__(self, run: Pass) -> Tensor:
        inputs_TBF, steps = run.masked(run.steps.inputs), run.steps
        state = {name: part for name, part in run.state.items() if name.startswith(PREFIX)}
        fresh_TB = tf.zeros_like(steps.valid) if isinstance(steps.fresh, tuple) else steps.fresh
        own_TBN, frame, state = self._seen(inputs_TBF, steps.valid, fresh_TB, state)
        if self.lane_encoding.known:
            future_TBLN = tf.where(steps.valid[..., None, None], steps.future, 0.0)
            frame = frame._replace(future=self.known(run, future_TBLN))
            if self.series.effects:
                frame = frame._replace(factor=self._factor(inputs_TBF, future_TBLN))
        run.state, run.frame = run.state | state, frame
        return tf.concat([own_TBN, self.columns(run, inputs_TBF)], -1) if self.columns.width else own_TBN

    def _seen(self, inputs_TBF: Tensor, *others: Any) -> tuple[Tensor, Frame, ModelState]:
        """Compiled for a large window, unless its shape is open, as in an export."""
        steps = tf.TensorShape(inputs_TBF.shape)[:2].num_elements() or 0
        large = steps * len(self.lane_encoding.targets) * self.series.context >= _WORTH_COMPILING
        see = self._compiled if large else self._see
        return see(inputs_TBF, *others)

    @cached_property
    def _compiled(self) -> Any:
        return tf.function(self._see, jit_compile=True, autograph=False)

    def _of_target(self, inputs_TBF: Tensor, numbers: Any) -> Tensor:
        """[T,B,K,...]: of `numbers` for every target, those of the K that each lane holds."""
        numbers, places_TBK = np.float32(numbers), tf.cast(inputs_TBF[..., -1:], tf.int32) - 1
        if COLUMN not in self.lane_encoding.categories:
            places_TBK = tf.zeros_like(places_TBK) + np.arange(len(numbers), dtype=np.int32)
        return tf.gather(numbers, tf.maximum(places_TBK, 0))  # padding names no column

    def _factor(self, inputs_TBF: Tensor, known_TBLN: Tensor) -> Tensor:
        """[T,B,L,K]: the multiplicative effect of these known inputs."""
        effects_TBKN = self._of_target(inputs_TBF, np.reshape(self.series.effects, (-1, len(self.lane_encoding.known))))
        if any(worded_N := [name in self.lane_encoding.categories for name in self.lane_encoding.known]):
            known_TBLN = tf.where((known_TBLN == 0) & worded_N, _NEITHER_LEVEL, known_TBLN)
        logs_TBLK = tf.matmul(known_TBLN, effects_TBKN, transpose_b=True)
        return tf.exp(tf.clip_by_value(logs_TBLK, -_MOST_EFFECT, _MOST_EFFECT))

    def _see(
        self, inputs_TBF: Tensor, valid_TB: Tensor, fresh_TB: Tensor, state: ModelState
    ) -> tuple[Tensor, Frame, ModelState]:
        encoding, series = self.lane_encoding, self.series
        values_TBK = tf.gather(inputs_TBF, encoding.target_features, axis=-1)
        of_target = partial(self._of_target, inputs_TBF)
        zero_K, asinh_scale_TBK = (
            encoding.target_scale.apply(np.zeros(1)),
            of_target(series.asinh_scales or series.deviations),
        )
        negative_TBK = values_TBK < zero_K
        if series.effects:
            values_TBK /= self._factor(inputs_TBF, tf.gather(inputs_TBF, [encoding.known_features], axis=-1))[:, :, 0]
        seen_TBK = tf.asinh(values_TBK / asinh_scale_TBK) if series.asinh_scales else values_TBK
        recent, state = look_back(seen_TBK, negative_TBK, valid_TB, fresh_TB, state)
        missing_TBKC = tf.math.is_nan(recent.values_TBKC)
        count_TBK = series.context - tf.reduce_sum(tf.cast(missing_TBKC, tf.float32), -1)
        location_TBK, scale_TBK = of_target(series.means), of_target(series.deviations)
        if series.rolling:
            mean_TBK = tf.reduce_sum(tf.where(missing_TBKC, 0.0, recent.values_TBKC), -1) / tf.maximum(count_TBK, 1)
            earlier_TBK = tf.where(tf.math.is_nan(recent.last_TBK), location_TBK, recent.last_TBK)
            location_TBK = tf.where(count_TBK > 0, mean_TBK, earlier_TBK)
        centred_TBKC = tf.where(missing_TBKC, 0.0, recent.values_TBKC - location_TBK[..., None])
        size_TBK = tf.ones_like(location_TBK) if series.asinh_scales else tf.abs(location_TBK) + 1e-9
        if series.rolling:
            squares_TBK = tf.reduce_sum(tf.square(centred_TBKC), -1)
            scale_TBK = tf.sqrt(squares_TBK / tf.maximum(count_TBK, 1)) + _FLOOR * size_TBK
        context_TBKC = centred_TBKC / scale_TBK[..., None]
        spread_TBK = scale_TBK / (scale_TBK + size_TBK) * float(series.rolling)
        shape = tf.concat([tf.shape(valid_TB), [len(encoding.targets) * series.context]], 0)
        own_TBN = tf.concat([tf.reshape(context_TBKC, shape), count_TBK / series.context, spread_TBK], -1)
        signed_TBK = of_target(series.signed) > 0 if series.signed else False
        lowest_TBK = tf.where(recent.was_negative_TBK | signed_TBK, np.finfo(np.float32).min, zero_K)
        return own_TBN, Frame(context_TBKC, location_TBK, scale_TBK, asinh_scale_TBK, lowest_TBK), state


@dataclass(frozen=True)
class SeriesReadout(Readout):
    """The head forecasts in the frame. A linear map of the context is added, and each lead's known inputs act on it.

    Both start at no effect. The loss is taken in the frame, so that a small series weighs as much as a large one.
    """

    inputs: SeriesInputs

    def layout(self) -> dict[str, Weight]:
        encoding, series, units = self.inputs.lane_encoding, self.inputs.series, _KNOWN_UNITS
        own = {"from_context": Weight((series.context, encoding.horizon), np.zeros_like)}
        if encoding.known:
            own |= dense("known_in", self.inputs.known.width + len(encoding.targets), units)
            own |= dense("known_state", self.head.inputs, units) | dense("known_middle", units, units)
            own["known_lead"] = Weight((encoding.horizon, units), np.zeros_like)
            own["known_out"] = Weight((units, 2 * len(encoding.targets)), np.zeros_like)
        return super().layout() | own

    def outputs(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        return self._flat(self._restored(self._framed(unrolled, weights), unrolled.frame))

    def sums(self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor) -> Sums:
        frame, framed_TBLKQ = unrolled.frame, self._framed(unrolled, weights)
        truth_TBLK = tf.reshape(targets, tf.shape(framed_TBLKQ)[:-1])
        if self.inputs.series.effects:
            truth_TBLK /= frame.factor
        truth_TBLK = (
            tf.asinh(truth_TBLK / frame.asinh_scale[:, :, None]) if self.inputs.series.asinh_scales else truth_TBLK
        )
        truth_TBLK = (truth_TBLK - frame.location[:, :, None]) / frame.scale[:, :, None]
        truth_TBLK = tf.where(tf.abs(truth_TBLK) > _FARTHEST, tf.sign(truth_TBLK) * _FARTHEST, truth_TBLK)
        loss = self.head.sums(self._flat(framed_TBLKQ), tf.reshape(truth_TBLK, targets.shape), scored_TB)["loss"]
        outputs_TBK = self._flat(self._restored(tf.stop_gradient(framed_TBLKQ), frame))
        return self.head.sums(outputs_TBK, targets, scored_TB) | {"loss": loss}

    def training_loss(
        self, unrolled: Unrolled, weights: Weights, targets: Tensor, scored_TB: Tensor, run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        sums = self.sums(unrolled, weights, targets, scored_TB)
        return sums["loss"], sums

    def _framed(self, unrolled: Unrolled, weights: Weights) -> Tensor:
        """[T,B,L,K,Q]: the head's Q numbers for each lead and series."""
        encoding, frame = self.inputs.lane_encoding, unrolled.frame
        inner = [encoding.horizon, len(encoding.targets), self.head.width // encoding.outputs]
        outputs_TBLKQ = _reshaped(self.head.outputs(unrolled.hidden, weights), inner)
        outputs_TBLKQ += tf.transpose(_times(frame.context, weights["from_context"]), (0, 1, 3, 2))[..., None]
        if not encoding.known:
            return outputs_TBLKQ

        def layer(name: str, values: Tensor) -> Tensor:
            return _times(values, weights[f"{name}_weight"]) + weights[f"{name}_bias"]

        centre_TBLK = tf.reduce_mean(outputs_TBLKQ, -1)
        units_TBLD = layer("known_in", tf.concat([frame.future, centre_TBLK], -1)) + weights["known_lead"]
        units_TBLD = tf.nn.relu(units_TBLD + layer("known_state", unrolled.hidden)[:, :, None])
        effects_TBLN = _times(tf.nn.relu(layer("known_middle", units_TBLD)), weights["known_out"])
        shift_TBLK, widening_TBLK = tf.split(effects_TBLN, 2, -1)
        around_TBLKQ = (outputs_TBLKQ - centre_TBLK[..., None]) * (2 * tf.sigmoid(widening_TBLK))[..., None]
        return (centre_TBLK + shift_TBLK)[..., None] + around_TBLKQ

    def _restored(self, framed_TBLKQ: Tensor, frame: Frame) -> Tensor:
        location, scale, asinh_scale, lowest = (part[:, :, None, :, None] for part in frame[1:5])
        if self.inputs.series.asinh_scales:
            grown_TBLKQ = tf.exp(location + tf.clip_by_value(scale * framed_TBLKQ, -10, 10))
            values_TBLKQ = asinh_scale / 2 * (grown_TBLKQ - 1 / grown_TBLKQ)  # tf.sinh takes ten times as long
        else:
            values_TBLKQ = location + scale * framed_TBLKQ
        if self.inputs.series.effects:
            values_TBLKQ *= frame.factor[..., None]
        return tf.maximum(values_TBLKQ, lowest)

    def _flat(self, outputs_TBLKQ: Tensor) -> Tensor:
        return _reshaped(outputs_TBLKQ, [self.head.width])


def _reshaped(values: Tensor, inner: list[int]) -> Tensor:
    """[T,B,...] as [T,B,*inner]."""
    outer = values.shape[:2].as_list() if values.shape[:2].is_fully_defined() else tf.unstack(tf.shape(values)[:2])
    return tf.reshape(values, [*outer, *inner])


def _times(values: Tensor, matrix_NM: Tensor) -> Tensor:
    """[T,B,...,N] times a matrix, as one product."""
    rows = tf.matmul(tf.reshape(values, (-1, matrix_NM.shape[0])), matrix_NM)
    return tf.reshape(rows, tf.concat([tf.shape(values)[:-1], matrix_NM.shape[1:]], 0))
