"""`model.pooling`: the running mean or maximum of the last block's outputs, which the head then reads."""

from __future__ import annotations

from dataclasses import dataclass

from seqexp.backend.runtime import Tensor, tf
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.passes import ModelState, Pass
from seqexp.nn.settings import ModelSettings

_VALUE, _COUNT = "pooling/value", "pooling/count"


@dataclass(frozen=True)
class Pooling:
    """Pools `width` numbers over the steps since the last reset. What it has so far is a part of the model's state."""

    kind: str
    width: int

    def initial_state(self, lanes: int) -> ModelState:
        """Its state at a sequence's start."""
        return {_VALUE: tf.zeros((lanes, self.width)), _COUNT: tf.zeros((lanes, 1))}

    def __call__(self, hidden_TBH: Tensor, run: Pass) -> Tensor:
        """[T,B,H]: at each step, the mean or the maximum up to there."""
        steps = hidden_TBH, run.steps.valid[..., None], run.steps.resets[..., None]
        values_TBH, counts_TB1 = tf.scan(self._step, steps, (run.state[_VALUE], run.state[_COUNT]))
        run.state = run.state | {_VALUE: values_TBH[-1], _COUNT: counts_TB1[-1]}
        return values_TBH

    def _step(self, state: tuple[Tensor, Tensor], step: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (value_BH, count_B1), (hidden_BH, valid_B1, reset_B1) = state, step
        count_B1 = tf.where(reset_B1, 0.0, tf.maximum(count_B1, 0.0))
        if self.kind == "max":
            pooled_BH = tf.maximum(value_BH, hidden_BH)
        else:
            pooled_BH = value_BH + (hidden_BH - value_BH) / (count_B1 + 1)
        pooled_BH = tf.where(count_B1 > 0, pooled_BH, hidden_BH)
        return tf.where(valid_B1, pooled_BH, value_BH), tf.where(valid_B1, count_B1 + 1, count_B1)


def pooling_kind(settings: ModelSettings, encoding: Encoding) -> str:
    """What `model.pooling` is for this task: `last`, `mean` or `max`."""
    if settings.pooling == "auto":
        return "max" if encoding.vocabulary and encoding.last_only else "last"
    if settings.pooling != "last" and not encoding.last_only:
        raise UserError(
            f"model.pooling={settings.pooling} is for one target of a whole sequence, and this task ({encoding.task}) "
            "has one at each step. Leave it out."
        )
    return settings.pooling
