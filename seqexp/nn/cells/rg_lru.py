"""The real-gated linear recurrent unit, in Griffin's recurrent block (De et al., 2024)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Whole
from seqexp.nn.cell import Product, State, Step, Weight
from seqexp.nn.cells.multihead import MultiHead

POWER = 8


@dataclass(frozen=True)
class RGLRU(MultiHead):
    """h ← a∘h + √(1 − a²)∘i∘x, where a = σ(Λ)^(8r). The gates i and r read x, each head its own part of it.

    Blocks of `weight_input`: x and the output's gate. Of `weight_gates`, whose rows are each head's in turn: i and r.
    """

    convolution: Whole = field(default=4, kw_only=True)

    gate_names = ("keep",)
    keep_gate = "keep"

    def weights(self, inputs: int) -> dict[str, Weight]:
        def logit(_: np.ndarray) -> np.ndarray:
            base = np.random.uniform(0.9, 0.999, self.size) ** (1 / POWER)
            return np.log(base / (1 - base))

        return {
            **self.input_weights(inputs, self.size, self.size),
            "bias_input": Weight((2 * self.size,), np.zeros_like),
            "weight_gates": Weight.normal((self.size, 2 * self.head_size), lambda normal: normal / self.head_size**0.5),
            "bias_gates": Weight((2 * self.size,), np.zeros_like),
            "logit_keep": Weight((self.size,), logit),
        }

    def project(self, inputs_NF: Tensor, product: Product) -> Tensor:
        x, gate = tf.split(inputs_NF + product.weight("bias_input"), 2, axis=-1)
        blocks = tf.reshape(product.weight("weight_gates"), (self.heads, self.head_size, -1))
        gates = tf.einsum("rnk,nkv->rnv", self.by_head(x), blocks) + self.by_head(product.weight("bias_gates"))
        write, recur = map(self.joined, tf.split(tf.sigmoid(gates), 2, axis=-1))
        log_keep = -POWER * recur * tf.nn.softplus(-product.weight("logit_keep"))
        scale = tf.sqrt(tf.maximum(-tf.math.expm1(2 * log_keep), 1e-12))  # at 0 the root's gradient is infinite
        return tf.concat([tf.exp(log_keep), scale * write * x, tf.nn.gelu(gate, approximate=True)], -1)

    def step(self, projected_BG: Tensor, state: State, product: Product) -> Step:
        keep, written, gate = tf.split(projected_BG, 3, axis=-1)
        hidden_BH = keep * state[0] + written
        return Step(hidden_BH * gate, (hidden_BH,), {"keep": keep})

    def window(
        self, projected_TBG: Tensor, state: State, valid_TB: Tensor, resets_TB: Tensor, product: Product
    ) -> tuple[Tensor, State]:
        keep, written, gate = tf.split(projected_TBG, 3, axis=-1)
        keep = tf.where(resets_TB[..., None], 0.0, tf.where(valid_TB[..., None], keep, 1.0))
        first_BH = tf.where(resets_TB[0][:, None], 0.0, state[0])
        hidden_TBH = _accumulate(keep, tf.where(valid_TB[..., None], written, 0.0), first_BH)
        return hidden_TBH * gate, (hidden_TBH[-1],)


def _accumulate(keep_TBH: Tensor, written_TBH: Tensor, first_BH: Tensor) -> Tensor:
    """Each step's h = keep * h + written. Its gradient is the same loop, backwards."""

    def loop(keep: Tensor, written: Tensor, first: Tensor, reverse: bool = False) -> Tensor:
        terms, first = tf.nest.map_structure(tf.stop_gradient, ((keep, written), first))
        return tf.scan(lambda hidden, term: term[0] * hidden + term[1], terms, first, reverse=reverse)

    @tf.custom_gradient
    def run(keep: Tensor, written: Tensor, first: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]:
        hidden = loop(keep, written, first)

        def gradient(d_hidden: Tensor) -> tuple[Tensor, ...]:
            d_written = loop(tf.concat([keep[1:], keep[:1]], 0), d_hidden, tf.zeros_like(first), reverse=True)
            return d_written * tf.concat([first[None], hidden[:-1]], 0), d_written, d_written[0] * keep[0]

        return hidden, gradient

    return run(keep_TBH, written_TBH, first_BH)
