"""What the cells with several heads share.

Shapes: R rows (lanes, or all steps of all lanes), N heads, K numbers in a key, and V in a value.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Count
from seqexp.nn.cell import Cell, Product, State, Step, Weight
from seqexp.nn.chunked import linear_recurrence
from seqexp.nn.products import flat, like_window


@dataclass(frozen=True)
class MultiHead(Cell):
    """A cell whose heads share its width, and whose convolution follows the product with `weight_input`.

    Args:
        heads: Number of heads.
    """

    heads: Count = 4

    recurrent_matrices = ()

    @property
    def size_multiple(self) -> int:
        return self.heads

    @property
    def head_size(self) -> int:
        """The units of one head."""
        return self.size // self.heads

    def input_weights(self, inputs: int, convolved: int, others: int) -> dict[str, Weight]:
        """Declare `weight_input`, with so many columns that go through the convolution, and then the others."""
        weights = {"weight_input": Weight((inputs, convolved + others))}
        if self.convolution:
            weights["convolution"] = Weight((self.convolution, convolved), scale=self.convolution**-0.5)
        return weights

    def expand(self, inputs_NF: Tensor, product: Product) -> Tensor:
        return product("weight_input", inputs_NF)

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        return inputs_NF

    def by_head(self, values: Tensor) -> Tensor:
        """[R,N·K] as [R,N,K]."""
        return tf.reshape(values, (-1, self.heads, values.shape[-1] // self.heads))

    def joined(self, values_RNV: Tensor) -> Tensor:
        """The heads side by side, as [R,H]. Join last: XLA does not vectorise a loop that mixes both shapes."""
        return tf.reshape(values_RNV, (-1, self.size))


class Terms(NamedTuple):
    """The arguments of `linear_recurrence` for R rows, and the [R,H] gate of the output before its activation."""

    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    gate: Tensor
    write: Tensor = None
    """[R,N]: how much of the value is written. By default, all."""


class LinearAttention(MultiHead):
    """A cell with a [K,V] matrix for each head. A subclass gives the terms of the recurrence, and reads its result."""

    gate_names: ClassVar[tuple[str, ...]] = ("keep", "write")
    keep_gate = "keep"
    delta_rule = False
    """Write what the memory does not yet give for the key, and not the whole value."""

    @abstractmethod
    def terms(self, projected_RG: Tensor, product: Product) -> Terms:
        """What each row brings to the recurrence."""

    @abstractmethod
    def output(self, read_RNV: Tensor, terms: Terms, product: Product) -> Tensor:
        """The [R,H] output, from what each head's query read."""

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        terms = self.terms(projected_BG, product)
        query_BNK1, key_BNK1, value_BNV = terms.query[..., None], terms.key[..., None], terms.value
        keep = tf.exp(terms.log_decay)
        keep_BNK = keep if keep.shape.rank == 3 else keep[..., None]
        memory_BNKV = keep_BNK[..., None] * state[0]
        gates = {"keep": tf.reshape(keep_BNK, (-1, self.heads * keep_BNK.shape[-1]))}
        if self.delta_rule:
            value_BNV -= tf.reduce_sum(key_BNK1 * memory_BNKV, 2)
        if terms.write is not None:
            value_BNV *= terms.write[..., None]
            gates["write"] = terms.write
        memory_BNKV += key_BNK1 * value_BNV[:, :, None]
        return Step(self.output(tf.reduce_sum(query_BNK1 * memory_BNKV, 2), terms, product), (memory_BNKV,), gates)

    def window(
        self, projected_TBG: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor, product: Product
    ) -> tuple[Tensor, State]:
        def by_step(rows: Tensor) -> Tensor:
            return tf.reshape(rows, (*valid_TB.shape, *rows.shape[1:]))

        terms = self.terms(flat(projected_TBG), product)
        value, rate = terms.value, None
        if self.delta_rule:
            rate = by_step(terms.write)
        elif terms.write is not None:
            value *= terms.write[..., None]
        query, key, value, log_decay = map(by_step, (terms.query, terms.key, value, terms.log_decay))
        read_TBNV, memory_BNKV = linear_recurrence(
            query, key, value, log_decay, state[0], valid_TB, resets_TB, rate=rate
        )
        outputs_RH = self.output(tf.reshape(read_TBNV, terms.value.shape), terms, product)
        return like_window(outputs_RH, projected_TBG), (memory_BNKV,)


def time_step_weights(heads: int, least_rate: float) -> dict[str, Weight]:
    """Mamba-2's decay exp(-A Δ): A starts uniform up to 16, and Δ = softplus(bias) log-uniform from 0.001 to 0.1."""

    def log_rate(_: np.ndarray) -> np.ndarray:
        return np.log(np.random.uniform(least_rate, 16, heads))

    def bias(_: np.ndarray) -> np.ndarray:
        return np.log(np.expm1(10 ** np.random.uniform(-3, -1, heads)))

    return {"log_rate": Weight((heads,), log_rate), "bias_time_step": Weight((heads,), bias)}


def silu(values: Tensor) -> Tensor:
    """x σ(x). `tf.nn.silu` would compute the sigmoid once more for its gradient."""
    return values * tf.sigmoid(values)
