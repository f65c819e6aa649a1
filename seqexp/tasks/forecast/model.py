"""A forecaster's inputs, which see each series in its own scale: the frame, which its readout undoes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import Tensor, tf
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head
from seqexp.nn.heads import Quantiles
from seqexp.nn.inputs import ColumnInputs, Columns
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.products import deinterleaved, interleaved
from seqexp.nn.readout import Readout
from seqexp.tasks.forecast.bounds import LEAST_RISES
from seqexp.tasks.forecast.history import PREFIX, Recent, empty_history, look_back
from seqexp.tasks.forecast.mean import QuantilesAndMean
from seqexp.tasks.forecast.new_series import FEW_VALUES
from seqexp.tasks.forecast.readout import Frame, SeriesReadout
from seqexp.tasks.forecast.running import OPEN, Extremes, Levels, empty, extremes_of, last_state, levels_of
from seqexp.tasks.forecast.series import COLUMN, SeriesFit, lane_columns, lane_encoding

_FLOOR = 1e-3
"""Of the context's mean, added to its standard deviation: a flat stretch then has a scale."""
_MOST_EFFECT = 5.0
"""The logarithm of the largest factor, which a known input far beyond those of training would pass."""
_MOST_CHANGE = 4.0
"""A network sees a known input at most so many units from its series' level. Beyond, its factor acts alone."""
_NEITHER_LEVEL = 1.5
"""Between the codes of a category's two levels. An unseen or missing one has the code 0, which lies beyond both."""
_LEAST_MOVES, _MOVES_A_TIE = 12, 5
"""A pause at a series' highest value shows a ceiling only after so many moves, and so many more for each pause below.

A rounded rate or a headcount pauses at every level, and then goes on.
"""
_WORTH_COMPILING = 30_000
"""The values in all of a window's contexts. For fewer, XLA takes longer to compile than it saves."""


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
        targets = len(self.lane_encoding.targets)
        state = empty_history(lanes, targets, self.series.context)
        if self.series.bounds:
            state |= empty(Extremes, lanes, targets)
        if self._has_levels:
            state |= empty(Levels, lanes, len(self.lane_encoding.known))
        return state

    def remembered(self, steps: Steps) -> ModelState:
        """The state after these steps, from an empty one."""
        return self._remember(steps.inputs, steps.valid)

    @cached_property
    def _remember(self) -> Graph:
        def remember(inputs_TBF: Tensor, valid_TB: Tensor) -> ModelState:
            return self._see(inputs_TBF, valid_TB, valid_TB & False, self.initial_state(valid_TB.shape[1]))[-1]

        return Graph(remember)

    def readout(self, head: Head) -> Readout:
        if head.width != head.encoding.outputs and not head.in_units:
            raise UserError(
                f"A forecast that reads its history moves and scales each of the head's outputs as it does the target. "
                f"If that is right for {type(head).__name__}, give it in_units = True. Or use task=next_step."
            )
        if self.series.has_mean and type(head) is Quantiles:
            head = QuantilesAndMean.of(head)
        return SeriesReadout(head, self.series, self.known.width)

    def __call__(self, run: Pass) -> Tensor:
        inputs_TBF, steps, encoding = run.masked(run.steps.inputs), run.steps, self.lane_encoding
        state = {name: part for name, part in run.state.items() if name.startswith(PREFIX)}
        fresh_TB = tf.zeros_like(steps.valid) if isinstance(steps.fresh, tuple) else steps.fresh
        own_TBN, frame, levels, state = self._see(inputs_TBF, steps.valid, fresh_TB, state)
        if encoding.known:
            future_TBLN = tf.where(steps.valid[..., None, None], steps.future, 0.0)
            frame = frame._replace(future=self.known(run, self._against_levels(future_TBLN, levels)[0]))
            if self.series.effects:
                frame = frame._replace(factor=self._factor(frame.target, future_TBLN, levels))
        if self._has_levels:
            present_TBN = self._against_levels(self._known_now(inputs_TBF), levels)[0][:, :, 0]
            places = np.arange(len(encoding.features))
            places[encoding.known_features] = len(places) + np.arange(len(encoding.known))
            inputs_TBF = tf.gather(tf.concat([inputs_TBF, present_TBN], -1), places, axis=-1)
        run.state, run.frame = run.state | state, frame
        return tf.concat([own_TBN, self.columns(run, inputs_TBF)], -1) if self.columns.width else own_TBN

    def _see(
        self, inputs_TBF: Tensor, valid_TB: Tensor, fresh_TB: Tensor, state: ModelState
    ) -> tuple[Tensor, Frame, Any, ModelState]:
        """What the cell reads of the targets, the frame, any `Levels` of the known inputs, and the state after."""
        encoding, series, marks = self.lane_encoding, self.series, (valid_TB, fresh_TB)
        given_TBK = values_TBK = tf.gather(inputs_TBF, encoding.target_features, axis=-1)
        target_TBK = self._target_places(inputs_TBF)
        asinh_scale_TBK = _of_target(series.asinh_scales or series.deviations, target_TBK)
        levels: Any = ()
        after: ModelState = {}
        if self._has_levels:
            known_TBN = self._known_now(inputs_TBF)[:, :, 0]
            levels = levels_of(known_TBN, *marks, state, series.context)
            after |= last_state(levels)
        if series.effects:
            values_TBK /= self._factor(target_TBK, self._known_now(inputs_TBF), levels)[:, :, 0]
        seen_TBK = tf.asinh(values_TBK / asinh_scale_TBK) if series.asinh_scales else values_TBK
        recent, history = look_back(seen_TBK, given_TBK < self._zero, *marks, state)
        signed_TBK = _of_target(series.signed, target_TBK) > 0 if series.signed else False
        lowest_TBK = tf.where(recent.was_negative_TBK | signed_TBK, -OPEN, self._zero)
        highest_TBK = tf.fill(tf.shape(lowest_TBK), OPEN)
        if series.bounds:
            extremes = extremes_of(given_TBK, *marks, state)
            lowest_TBK, highest_TBK = self._bounds(extremes, lowest_TBK, target_TBK)
            after |= last_state(extremes)
        origins = tf.TensorShape(inputs_TBF.shape)[:2].num_elements() or 0  # an export's shape is open
        is_large = origins * len(encoding.targets) * series.context >= _WORTH_COMPILING
        own_TBN, scaling = (self._compiled_scaled if is_large else self._scaled)(recent, target_TBK)
        frame = Frame(
            **scaling,
            asinh_scale=asinh_scale_TBK,
            lowest=lowest_TBK,
            highest=highest_TBK,
            is_empty=tf.math.is_nan(recent.last_TBK),
            target=target_TBK,
        )
        return own_TBN, frame, levels, history | after

    @cached_property
    def _zero(self) -> np.ndarray:
        """[K]: 0 in the data's units."""
        return self.lane_encoding.target_scale.apply(np.zeros(1))

    def _target_places(self, inputs_TBF: Tensor) -> Tensor:
        """[T,B,K]: which of the run's targets each lane holds."""
        places_TB1 = tf.cast(inputs_TBF[..., -1:], tf.int32) - 1
        if COLUMN not in self.lane_encoding.categories:
            return tf.zeros_like(places_TB1) + np.arange(len(self.encoding.targets), dtype=np.int32)
        return tf.maximum(places_TB1, 0)  # padding names no column

    # The scale of the context

    @cached_property
    def _compiled_scaled(self) -> Any:
        """Only this part reads whole contexts. The rest would take XLA seconds for each shape, and run no faster."""
        return tf.function(self._scaled, jit_compile=True, autograph=False)

    def _scaled(self, recent: Recent, target_TBK: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """What the cell reads, and the parts of the frame that rest on the context."""
        series = self.series
        given_TBKC = values_TBKC = recent.contexts(series.context)
        earlier_TBK = tf.where(tf.math.is_nan(recent.last_TBK), _of_target(series.means, target_TBK), recent.last_TBK)
        if series.cumulative:
            values_TBKC -= tf.concat([values_TBKC[..., :1] * np.nan, values_TBKC[..., :-1]], -1)
        missing_TBKC = tf.math.is_nan(values_TBKC)
        count_TBK = series.context - tf.reduce_sum(tf.cast(missing_TBKC, tf.float32), -1)

        def mean(terms_TBKC: Tensor) -> Tensor:
            return tf.reduce_sum(tf.where(missing_TBKC, 0.0, terms_TBKC), -1) / tf.maximum(count_TBK, 1)

        location_TBK, scale_TBK = _of_target(series.means, target_TBK), _of_target(series.deviations, target_TBK)
        if series.rolling:
            location_TBK = tf.where(count_TBK > 0, mean(values_TBKC), 0.0 if series.cumulative else earlier_TBK)
        centred_TBKC = tf.where(missing_TBKC, 0.0, values_TBKC - location_TBK[..., None])
        size_TBK = tf.ones_like(location_TBK) if series.asinh_scales else tf.abs(location_TBK) + 1e-9
        filled_TBK, newness_TBK = count_TBK / series.context, tf.zeros_like(count_TBK)
        if series.rolling:
            scale_TBK = tf.sqrt(mean(tf.square(centred_TBKC))) + _FLOOR * size_TBK
        if series.rolling and series.beginnings:  # one value has no spread, and a few understate theirs
            newness_TBK = self._newness(count_TBK)
            scale_TBK += newness_TBK * self._usual_spread(size_TBK, target_TBK)
            filled_TBK -= 2 * newness_TBK  # or a first day and a first week would look alike to the cell
        context_TBKC = centred_TBKC / scale_TBK[..., None]
        spread_TBK = scale_TBK / (scale_TBK + size_TBK) * float(series.rolling)
        shape = tf.concat([tf.shape(count_TBK)[:2], [len(self.lane_encoding.targets) * series.context]], 0)
        own_TBN = tf.concat([tf.reshape(context_TBKC, shape), filled_TBK, spread_TBK], -1)
        location_TBLK, scale_TBLK = location_TBK[:, :, None], scale_TBK[:, :, None]
        parts = {"context": context_TBKC, "newness": newness_TBK}
        if not series.cumulative:
            zeros_TBK = mean(tf.cast(values_TBKC == 0, tf.float32)) * float(series.rolling)
            return own_TBN, parts | {"location": location_TBLK, "scale": scale_TBLK, "sparseness": zeros_TBK}
        # The frame is of the increments. They add up, as in a random walk, from the latest value on.
        gap_TBKC = tf.math.cumprod(tf.cast(tf.math.is_nan(given_TBKC), tf.float32), -1, reverse=True)
        leads_L1 = np.arange(1, self.encoding.horizon + 1, dtype=np.float32)[:, None]
        steps_TBLK = tf.reduce_sum(gap_TBKC, -1)[:, :, None] + leads_L1
        location_TBLK = earlier_TBK[:, :, None] + steps_TBLK * location_TBLK
        scale_TBLK *= tf.sqrt(steps_TBLK)
        return own_TBN, parts | {"location": location_TBLK, "scale": scale_TBLK, "sparseness": tf.ones_like(count_TBK)}

    def _newness(self, count_TBK: Tensor) -> Tensor:
        """1 for a context of one value. It falls as a standard error does, to 0 for a full one or `FEW_VALUES`."""
        enough = max(min(FEW_VALUES, self.series.context - self.series.cumulative), 2) ** -0.5
        newness_TBK = (tf.math.rsqrt(tf.maximum(count_TBK, 1)) - enough) / (1 - enough)
        return tf.where(newness_TBK > 1e-4, newness_TBK, 0.0)

    def _usual_spread(self, size_TBK: Tensor, target_TBK: Tensor) -> Tensor:
        """How far a new series of this size strays from its first value."""
        relative_TBK = _of_target([own.relative_spread for own in self.series.beginnings], target_TBK)
        least_TBK = _of_target([own.least_spread for own in self.series.beginnings], target_TBK)
        return tf.maximum(relative_TBK * size_TBK, least_TBK)

    # Bounds

    def _bounds(self, extremes: Extremes, floor_TBK: Tensor, target_TBK: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest forecast. `floor` is 0 for a series that stays above it."""
        series = self.series
        lows_TBK, highs_TBK = (_of_target(side, target_TBK) for side in self._stored_bounds)
        if not series.bounds_given:
            lows_TBK = floor_TBK
            highs_TBK = tf.where(extremes.highest > highs_TBK, OPEN, highs_TBK)
            rests_TBK = (extremes.arrivals >= 2) & (extremes.stays > extremes.arrivals)
            ties_below_TBK = extremes.ties - extremes.stays
            rests_TBK &= extremes.rises + extremes.falls >= _LEAST_MOVES + _MOVES_A_TIE * ties_below_TBK
            highs_TBK = tf.where(rests_TBK, extremes.highest, highs_TBK)
        only_rose_TBK = (extremes.falls == 0) & (extremes.begun > 0)
        if not series.cumulative:
            only_rose_TBK &= extremes.rises >= LEAST_RISES
        return tf.where(only_rose_TBK, tf.maximum(lows_TBK, extremes.latest), lows_TBK), highs_TBK

    @cached_property
    def _stored_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each target's lowest and highest, scaled as the targets are."""
        lows, highs = self.encoding.target_scale.apply(np.array(self.series.bounds, float).T)
        return np.nan_to_num(lows, nan=-OPEN), np.nan_to_num(highs, nan=OPEN)

    # Known inputs

    @cached_property
    def _has_levels(self) -> bool:
        return any(read.kind != "plain" for read in self.series.covariates)

    def _known_now(self, inputs_TBF: Tensor) -> Tensor:
        """[T,B,1,N]: the known inputs at each step itself."""
        return tf.gather(inputs_TBF, [self.lane_encoding.known_features], axis=-1)

    def _against_levels(self, known_TBLN: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
        """The known inputs as a network reads them, and as their effects are proportional to.

        Where a logarithm is taken, 0 is a missing value, for which the series' level stands in.
        """
        if not self._has_levels:
            return known_TBLN, known_TBLN
        covariates, shape = self.series.covariates, tf.shape(known_TBLN)
        read = deinterleaved(known_TBLN, len(covariates), shape[:-1])
        acting = list(read)
        for at, covariate in enumerate(covariates):
            if covariate.kind == "plain":
                continue
            count_TB1, first_TB1, level_TB1 = (part[..., at : at + 1] for part in levels)
            given_TBL = read[at] > 0
            logs_TBL = tf.math.log(tf.where(given_TBL, read[at], 1.0))
            change_TBL = tf.where(given_TBL & (count_TB1 > 0), logs_TBL - level_TB1, 0.0)
            if covariate.kind == "log":
                read[at] = change_TBL / covariate.unit
                # The level moves, and the history was divided by the factors of its time. Against the first value,
                # it cancels.
                acting[at] = change_TBL + level_TB1 - first_TB1
            else:
                read[at] = acting[at] = tf.where(given_TBL, tf.exp(tf.minimum(change_TBL, _MOST_CHANGE)), 0.0)
            read[at] = tf.clip_by_value(read[at], -_MOST_CHANGE, _MOST_CHANGE)
        return interleaved(read, shape), interleaved(acting, shape)

    def _factor(self, target_TBK: Tensor, known_TBLN: Tensor, levels: Levels) -> Tensor:
        """[T,B,L,K]: the multiplicative effect of these known inputs."""
        encoding, known_TBLN = self.lane_encoding, self._against_levels(known_TBLN, levels)[1]
        effects_TBKN = _of_target(np.reshape(self.series.effects, (-1, len(encoding.known))), target_TBK)
        if any(worded_N := [name in encoding.categories for name in encoding.known]):
            known_TBLN = tf.where((known_TBLN == 0) & worded_N, _NEITHER_LEVEL, known_TBLN)
        logs_TBLK = tf.matmul(known_TBLN, effects_TBKN, transpose_b=True)
        return tf.exp(tf.clip_by_value(logs_TBLK, -_MOST_EFFECT, _MOST_EFFECT))


def _of_target(numbers: Any, target_TBK: Tensor) -> Tensor:
    """[T,B,K,...]: of `numbers` for every target, those of the K that each lane holds."""
    return tf.gather(np.asarray(numbers, np.float32), target_TBK)
