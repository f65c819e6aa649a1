"""The model: an embedding or float features, layers of one cell, and a head. Its state belongs to the caller."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.cell import Cell, Multiply, State, Weight, shared
from seqexp.nn.fast_scan import FastScan
from seqexp.nn.heads import Classes, Head, Numbers, Sums, Tokens
from seqexp.nn.products import flat, like_window
from seqexp.nn.runtime import Tensor, start_quietly, tf
from seqexp.nn.sampled_softmax import draw_words, sampled_loss
from seqexp.nn.scan import compiled_scan, scan
from seqexp.nn.settings import ModelSettings

DRAWS = 1 << 16

ModelState = dict[str, Tensor]
"""[B,H] for each layer and each part of its state, as in `layer0/hidden`."""


class Unrolled(NamedTuple):
    hidden: Tensor
    """[T,B,H]: the last layer's outputs, for the head."""
    state: ModelState
    gates: dict[str, Tensor]
    """[T,B,H] for each layer's gates and state, as in `layer0/update`."""


def layout(settings: ModelSettings, cell: Cell, encoding: Encoding, learned_initial: bool) -> dict[str, Weight]:
    """Every weight of a model, by name, before any is allocated."""
    hidden = settings.hidden
    weights = {"embedding": Weight((len(encoding.vocabulary), hidden))} if encoding.vocabulary else {}
    for layer in range(settings.layers):
        own = cell.weights(hidden if layer or encoding.vocabulary else len(encoding.features))
        if not own.keys() >= {"weight_input", "bias_input"}:
            raise UserError(f"{type(cell).__name__}.weights must declare weight_input and bias_input.")
        if learned_initial:
            own |= {f"initial_{name}": Weight((hidden,), np.zeros_like) for name in cell.state_names}
        weights |= {f"layer{layer}/{name}": weight for name, weight in own.items()}
    if not (settings.tied and encoding.vocabulary):
        weights["head/weight"] = Weight((encoding.outputs, hidden))
    zipf = settings.init_bias == "zipf" or (settings.init_bias == "auto" and settings.sampled_words)
    return weights | {"head/bias": Weight((encoding.outputs,), _zipf if zipf and encoding.vocabulary else None)}


def _zipf(drawn: np.ndarray) -> np.ndarray:
    """Logits under which a token's chance falls with its rank. The commonest tokens come first in a vocabulary."""
    logits = -np.log1p(np.arange(len(drawn)))
    return logits - logits.mean()


class Model:
    def __init__(
        self, settings: ModelSettings, cell: Cell, encoding: Encoding, learned_initial: bool = False, seed: int = 0
    ) -> None:
        start_quietly()
        self.settings, self.cell, self.encoding, self.learned_initial = settings, cell, encoding, learned_initial
        rng, scale = np.random.default_rng(seed), settings.init_scale or settings.hidden**-0.5
        self.weights: dict[str, tf.Variable] = {
            name: tf.Variable(weight.draw(rng, scale), name=name)
            for name, weight in layout(settings, cell, encoding, learned_initial).items()
        }
        kind = Tokens if encoding.vocabulary else Classes if encoding.classes else Numbers
        output_weight = self.weights["head/weight" if "head/weight" in self.weights else "embedding"]
        self.head: Head = kind(output_weight, self.weights["head/bias"])
        self.layers = [f"layer{layer}" for layer in range(settings.layers)]

    @property
    def parameters(self) -> int:
        return sum(int(np.prod(weight.shape)) for weight in self.weights.values())

    def get_weights(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.weights.items()}

    def set_weights(self, values: Mapping[str, np.ndarray]) -> None:
        for name, weight in self.weights.items():
            weight.assign(values[name])

    def initial_state(self, lanes: int) -> ModelState:
        """What a reset gives, in each lane."""
        return {
            f"{layer}/{name}": tf.tile(part[None], (lanes, 1))
            for layer in self.layers
            for name, part in zip(self.cell.state_names, self._initial(layer), strict=True)
        }

    def as_state(self, arrays: Mapping[str, np.ndarray]) -> ModelState:
        return {name: tf.constant(arrays[name], tf.float32) for name in self.initial_state(1)}

    def embed(self, inputs: Tensor, valid_TB: Tensor) -> Tensor:
        """The first layer's [T,B,F] inputs. Whatever stood on padding is gone."""
        if "embedding" in self.weights:
            return tf.gather(self.weights["embedding"], tf.where(valid_TB, inputs, 0))
        return tf.where(valid_TB[..., None], inputs, 0.0)

    def unroll(
        self,
        inputs: Tensor,
        valid_TB: Tensor,
        resets_TB: Tensor,
        state: ModelState,
        multiply: Multiply = tf.matmul,
        compiled: bool = False,
    ) -> Unrolled:
        """The model as it is after training. `multiply` makes the layers' matrix products.

        Unless `compiled`, T and B may be unknown, as an exported graph needs.
        """
        run = shared(compiled_scan, self.cell, multiply) if compiled else partial(scan, self.cell, multiply=multiply)
        hidden = self.embed(inputs, valid_TB)
        after: ModelState = {}
        gates: dict[str, Tensor] = {}
        for layer in self.layers:
            weights = self.layer_weights(layer)
            projected = like_window(multiply(flat(hidden), weights["weight_input"]) + weights["bias_input"], hidden)
            own = (self._part(state, layer), self._initial(layer))
            hidden, last, captured = run(weights, projected, *own, valid_TB, resets_TB)
            after |= self._named(last, layer)
            gates |= {f"{layer}/{name}": gate for name, gate in captured.items()}
        return Unrolled(hidden, after, gates)

    def unroll_for_training(
        self,
        fast_scan: FastScan,
        embedded: Tensor,
        inputs: Tensor,
        valid_TB: Tensor,
        resets_TB: Tensor,
        state: ModelState,
        seed: Tensor,
    ) -> tuple[Tensor, ModelState, Tensor]:
        """With dropout, which the pair `seed` decides. Returns the head's input, the state and the penalties' sum.

        It starts from `embed`'s result, so that the caller can take the gradient of the rows that were used alone.
        """
        settings, draws = self.settings, count()

        def mask(shape: Any, rate: float) -> Tensor:
            draw = tf.random.stateless_uniform(shape, _draw(seed, next(draws)))
            return tf.cast(draw >= rate, tf.float32) / (1 - rate)

        def drop(tensor: Tensor) -> Tensor:
            shape = tensor.shape if settings.dropout_mask == "step" else tensor.shape[1:]
            return tensor * mask(shape, settings.dropout) if settings.dropout else tensor

        hidden = embedded
        after: ModelState = {}
        if vocabulary := self.encoding.vocabulary:
            if settings.embedding_dropout:
                rows = mask((len(vocabulary), 1), settings.embedding_dropout)
                hidden *= tf.gather(rows, tf.where(valid_TB, inputs, 0))
            hidden = drop(hidden)
        for layer in self.layers:
            weights = self.layer_weights(layer)
            for name in fast_scan.matrices if settings.recurrent_dropout else ():
                weights[name] = weights[name] * mask(weights[name].shape, settings.recurrent_dropout)
            own = (self._part(state, layer), self._initial(layer))
            outputs, last = fast_scan(weights, hidden, *own, valid_TB, resets_TB)
            after |= self._named(last, layer)
            hidden = drop(outputs)
        penalty = tf.constant(0.0)
        if settings.activation_penalty:
            penalty += settings.activation_penalty * _squares(hidden, valid_TB)
        if settings.slowness_penalty:
            going_on_TB = valid_TB[1:] & valid_TB[:-1] & ~resets_TB[1:]
            penalty += settings.slowness_penalty * _squares(outputs[1:] - outputs[:-1], going_on_TB)
        return hidden, after, penalty

    def training_sums(self, hidden: Tensor, targets: Tensor, scored_TB: Tensor, seed: Tensor, precision: Any) -> Sums:
        words = self.settings.sampled_words
        if words and words < len(self.encoding.vocabulary or ()):
            sample = draw_words(self.head, hidden, words, _draw(seed, DRAWS - 1))
            return {"loss": sampled_loss(self.head, sample, hidden, targets, scored_TB, precision)}
        return self.head.training_sums(hidden, targets, scored_TB, precision)

    def layer_weights(self, layer: str) -> dict[str, Tensor]:
        """One layer's weights, under the names that its cell gave them."""
        return {name: tf.convert_to_tensor(self.weights[f"{layer}/{name}"]) for name in self.cell.weights(1)}

    def _initial(self, layer: str) -> State:
        if self.learned_initial:
            return tuple(
                tf.convert_to_tensor(self.weights[f"{layer}/initial_{name}"]) for name in self.cell.state_names
            )
        return (tf.zeros(self.cell.size),) * len(self.cell.state_names)

    def _part(self, state: ModelState, layer: str) -> State:
        return tuple(tf.convert_to_tensor(state[f"{layer}/{name}"]) for name in self.cell.state_names)

    def _named(self, state: State, layer: str) -> ModelState:
        return {f"{layer}/{name}": part for name, part in zip(self.cell.state_names, state, strict=True)}


def _draw(seed: Tensor, number: int) -> Tensor:
    """The seed of one of a step's random draws."""
    return seed * [1, DRAWS] + [0, number]


def _squares(values_TBH: Tensor, counted_TB: Tensor) -> Tensor:
    """The mean square over the units, summed over the counted steps, as the loss is."""
    return tf.reduce_sum(tf.where(counted_TB, tf.reduce_mean(tf.square(values_TBH), -1), 0.0))
