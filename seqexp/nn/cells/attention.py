"""Causal softmax attention with rotary positions (Su et al., 2021), whose state is its keys and values.

Shapes: N heads, K numbers in a head, and L keys: those of the state, the oldest first, and then the new ones.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, MultipleOf

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import Product, Shape, State, Step, Weight
from seqexp.nn.cells.multihead import MultiHead
from seqexp.nn.compiled import saved

ROTARY_BASE = 10_000
_UNSEEN = -1e30


@dataclass(frozen=True)
class Attention(MultiHead):
    """Blocks: query, key and value. Keys are kept unrotated, so no position grows with a sequence's length.

    Args:
        span: The steps that a step attends to, itself included. They may lie in earlier windows.
        key_size: The width of one head's queries and keys, an even number. null is the head's own width.
        project_values: With false, the values are the last `model.hidden` of the cell's inputs, unchanged. Under
            block=skip those are the embeddings, so a language model can repeat a recent word.
        recency: Each head learns a power of the distance that scales its attention weights, starting at -1/2.
    """

    span: Annotated[int, Ge(2)] = 128
    key_size: Annotated[int, Ge(2), MultipleOf(2)] | None = None
    project_values: bool = True
    recency: bool = False

    gate_names = ("focus", "distance")

    @property
    def size_multiple(self) -> int:
        return self.heads if self.key_size else 2 * self.heads

    @property
    def state_shapes(self) -> dict[str, Shape]:
        cache = self.heads, self.span - 1
        return {"keys": (*cache, self.key_width), "values": (*cache, self.head_size), "filled": (1,)}

    @property
    def key_width(self) -> int:
        """The numbers in one head's query and key."""
        return self.key_size or self.head_size

    def weights(self, inputs: int) -> dict[str, Weight]:
        values = self.size if self.project_values else 0
        weights = self.input_weights(inputs, 2 * self.heads * self.key_width + values, 0)
        if self.recency:
            weights["recency"] = Weight((self.heads,), lambda drawn: np.full_like(drawn, -0.5))
        return weights

    def expand(self, inputs_NF: Tensor, product: Product) -> Tensor:
        projected = product("weight_input", inputs_NF)
        if self.project_values:
            return projected
        missing = max(self.size - inputs_NF.shape[1], 0)
        return tf.concat([projected, tf.pad(inputs_NF[:, -self.size :], [(0, 0), (missing, 0)])], 1)

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        query_BN1K, key, value = (self.by_head(part)[:, :, None] for part in self._parts(projected_BG))
        keys_BNLK, values_BNLK = tf.concat([state[0], key], 2), tf.concat([state[1], value], 2)
        age_L = np.arange(self.span, dtype=np.float32)[::-1]
        cosines, sines = self._rotations(-age_L)
        scores_BNL = tf.reduce_sum(query_BN1K * _rotated(keys_BNLK, cosines, sines), -1) * self.key_width**-0.5
        if self.recency:
            scores_BNL += product.weight("recency")[:, None] * np.log1p(age_L)
        filled_B1 = self._slots(state[2])
        weights_BNL = tf.nn.softmax(tf.where(filled_B1[:, None] >= age_L, scores_BNL, _UNSEEN))
        output_BH = self.joined(tf.reduce_sum(weights_BNL[..., None] * values_BNLK, 2))
        gates = {"focus": tf.reduce_max(weights_BNL, -1), "distance": tf.reduce_sum(weights_BNL * age_L, -1) / age_L[0]}
        return Step(output_BH, (keys_BNLK[:, :, 1:], values_BNLK[:, :, 1:], self._fraction(filled_B1 + 1)), gates)

    def window(
        self, projected_TBG: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor, product: Product
    ) -> tuple[Tensor, State]:
        (steps, lanes), past = valid_TB.shape, self.span - 1
        query_BNTK, key, value = (
            tf.transpose(tf.reshape(part, (steps, lanes, self.heads, -1)), (1, 2, 0, 3))
            for part in self._parts(projected_TBG)
        )
        keys_BNLK, values_BNLK = tf.concat([state[0], key], 2), tf.concat([state[1], value], 2)

        # Positions count real steps alone, and sequences count resets.
        filled_B1 = self._slots(state[2])
        real_BL = tf.concat([filled_B1 >= np.arange(past, 0, -1, dtype=np.float32), tf.transpose(valid_TB)], 1)
        position_BL = tf.cumsum(
            tf.cast(tf.pad(tf.transpose(valid_TB), [(0, 0), (past, 0)], constant_values=True), tf.int32), 1
        )
        sequence_BL = tf.cumsum(tf.pad(tf.cast(tf.transpose(resets_TB), tf.int32), [(0, 0), (past, 0)]), 1)
        age_BTL = position_BL[:, past:, None] - position_BL[:, None]
        same_BTL = sequence_BL[:, past:, None] == sequence_BL[:, None]
        seen_BTL = real_BL[:, None] & same_BTL & (age_BTL >= 0) & (age_BTL <= past)

        cosines, sines = (
            tf.gather(table, position_BL)[:, None] for table in self._rotations(np.arange(past + steps + 1))
        )
        query_BNTK = _rotated(query_BNTK, cosines[:, :, past:], sines[:, :, past:]) * self.key_width**-0.5
        scores_BNTL = tf.matmul(query_BNTK, _rotated(keys_BNLK, cosines, sines), transpose_b=True)
        if self.recency:
            log_age_B1TL = tf.math.log(tf.cast(tf.maximum(age_BTL, 0) + 1, tf.float32))[:, None]
            scores_BNTL += product.weight("recency")[:, None, None] * log_age_B1TL
        weights_BNTL = saved(tf.nn.softmax(scores_BNTL + tf.where(seen_BTL, 0.0, _UNSEEN)[:, None]))
        outputs_BNTK = weights_BNTL[..., :past] @ state[1] + weights_BNTL[..., past:] @ value

        latest_BP = tf.searchsorted(position_BL, position_BL[:, -1:] + tf.range(1 - past, 1))
        current_BP = tf.gather(real_BL & same_BTL[:, -1], latest_BP, batch_dims=1)
        caches = (
            tf.where(current_BP[:, None, :, None], tf.gather(part, latest_BP, axis=2, batch_dims=1), 0.0)
            for part in (keys_BNLK, values_BNLK)
        )
        filled_B1 = tf.reduce_sum(tf.cast(current_BP, tf.float32), 1, keepdims=True)
        outputs_TBH = tf.reshape(tf.transpose(outputs_BNTK, (2, 0, 1, 3)), (steps, lanes, self.size))
        return outputs_TBH, (*caches, self._fraction(filled_B1))

    def _parts(self, projected: Tensor) -> list[Tensor]:
        """The queries, keys and values, with the heads side by side."""
        keys = self.heads * self.key_width
        return tf.split(projected, [keys, keys, self.size], axis=-1)

    def _slots(self, fraction_B1: Tensor) -> Tensor:
        """How many of the state's keys are real ones. The state `filled` has their fraction."""
        return tf.maximum(tf.round(tf.stop_gradient(fraction_B1) * (self.span - 1)), 0.0)

    def _fraction(self, slots_B1: Tensor) -> Tensor:
        return tf.minimum(slots_B1 / (self.span - 1), 1.0)

    def _rotations(self, positions_L: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [L,K/2] cosines and sines of each position's angles."""
        angles = np.outer(positions_L, ROTARY_BASE ** -np.linspace(0, 1, self.key_width // 2, endpoint=False))
        return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def _rotated(values: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Turn each channel of the first half with its partner in the second."""
    first, second = tf.split(values, 2, axis=-1)
    return tf.concat([first * cosines - second * sines, first * sines + second * cosines], -1)
