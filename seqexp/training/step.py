"""One step of truncated BPTT: a window in, the weights updated, the state out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.feed import Batch
from seqexp.nn.cell import shared
from seqexp.nn.fast_scan import FastScan
from seqexp.nn.model import Model, ModelState
from seqexp.nn.products import flat
from seqexp.nn.runtime import Tensor, be_deterministic, forgetting_gradients, keep_freed_memory, tf
from seqexp.training.optim import SGD, AdamW, Optim


class Stepped(NamedTuple):
    state: ModelState
    sums: dict[str, np.ndarray]
    gradient_norm: float


class TrainStep:
    """Owns what the optimizer keeps. It is traced once, for every window of a run has one shape."""

    def __init__(self, model: Model, optim: Optim, seed: int = 0, precision: str = "float32") -> None:
        be_deterministic()
        keep_freed_memory()
        self.model, self.optim, self.seed = model, optim, seed
        self.fast_scan = shared(FastScan, model.cell, model.learned_initial, tf.as_dtype(precision))
        self.updates = tf.Variable(0, dtype=tf.int64)
        self.slots = {
            f"{slot}/{name}": tf.Variable(tf.zeros_like(weight))
            for slot in (*optim.slots, *(["average"] if optim.average else []))
            for name, weight in model.weights.items()
        }
        # Plain SGD leaves the unused rows of an embedding as they are, so it need not touch them.
        self.plain_sgd = type(optim) is SGD and not optim.weight_decay
        self.learn = tf.function(self._learn, autograph=False)
        self.advance = tf.function(self._advance, autograph=False)
        self.update = shared(_compiled_update, _bare(optim))
        self.compiled_now = False
        """The latest call was the first of its kind, so its time says nothing of the speed."""
        self._kinds: set[bool] = set()
        self._traced: Any = None

    def __call__(self, batch: Batch, state: ModelState, step: int, rate: float) -> Stepped:
        window = batch.window
        given = (window.inputs, window.valid, batch.resets, state, np.array([self.seed, step], np.int64))
        learns = bool(window.scored.any())
        self.compiled_now = learns not in self._kinds
        self._kinds.add(learns)
        if not learns:
            return Stepped(self.advance(*given), {}, 0.0)
        arguments = tf.nest.map_structure(
            tf.convert_to_tensor, (*given, window.targets, window.scored, np.float32(rate))
        )
        if self._traced is None:  # calling the trace itself saves matching a signature at each step
            self._traced = self.learn.get_concrete_function(*arguments)
        state, sums, norm = self._traced(*arguments)
        return Stepped(state, {name: value.numpy() for name, value in sums.items()}, float(norm))

    def weights_to_score(self) -> dict[str, np.ndarray]:
        """The model's weights or, with `optim.average`, their moving average."""
        if not self.optim.average or not int(self.updates):
            return self.model.get_weights()
        return {name: self.slots[f"average/{name}"].numpy() for name in self.model.weights}

    def get_slots(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(slot.numpy()) for name, slot in {**self.slots, "updates": self.updates}.items()}

    def set_slots(self, values: Mapping[str, np.ndarray]) -> None:
        for name, slot in {**self.slots, "updates": self.updates}.items():
            slot.assign(values[name])

    @forgetting_gradients()
    def _advance(self, inputs: Tensor, valid: Tensor, resets: Tensor, state: ModelState, seed: Tensor) -> ModelState:
        embedded = self.model.embed(inputs, valid)
        return self.model.unroll_for_training(self.fast_scan, embedded, inputs, valid, resets, state, seed)[1]

    @forgetting_gradients()
    def _learn(
        self,
        inputs: Tensor,
        valid: Tensor,
        resets: Tensor,
        state: ModelState,
        seed: Tensor,
        targets: Tensor,
        scored: Tensor,
        rate: Tensor,
    ) -> tuple[ModelState, dict[str, Tensor], Tensor]:
        model = self.model
        embedded = model.embed(inputs, valid)
        sources = model.weights | ({"rows": embedded} if "embedding" in model.weights else {})
        with tf.GradientTape() as tape:
            tape.watch(sources)
            hidden, state, penalty = model.unroll_for_training(
                self.fast_scan, embedded, inputs, valid, resets, state, seed
            )
            sums = model.training_sums(hidden, targets, scored, seed, self.fast_scan.precision)
            objective = (sums["loss"] + penalty) / valid.shape[1]
        gradients = {name: d for name, d in tape.gradient(objective, sources).items() if d is not None}
        # A sampled softmax gives the head's gradients by rows, which may repeat. The norm needs their sums.
        gradients |= {name: tf.convert_to_tensor(d) for name, d in gradients.items() if name.startswith("head/")}
        if "rows" in gradients:
            ids = tf.reshape(tf.where(valid, inputs, 0), (-1,))
            gradients["embedding"] = self._embedding_gradient(gradients.get("embedding"), ids, gradients.pop("rows"))
        norm = tf.linalg.global_norm(list(gradients.values()))
        scale = self.optim.clip / tf.maximum(norm, self.optim.clip) if self.optim.clip else tf.constant(1.0)
        # Each update waits for the norm, and so for every read of the weights: it can then happen in place.
        with tf.control_dependencies([norm]):
            self._apply(gradients, scale, rate)
        return state, sums, norm

    def _embedding_gradient(self, of_head: Tensor | None, ids_N: Tensor, d_rows_TBH: Tensor) -> Tensor:
        d_rows_NH = flat(d_rows_TBH)
        if isinstance(of_head, tf.IndexedSlices):
            ids_N, d_rows_NH = tf.concat([of_head.indices, ids_N], 0), tf.concat([of_head.values, d_rows_NH], 0)
        elif of_head is not None:
            return tf.tensor_scatter_nd_add(of_head, ids_N[:, None], d_rows_NH)
        if not self.plain_sgd:
            return tf.scatter_nd(ids_N[:, None], d_rows_NH, self.model.weights["embedding"].shape)
        used, places = tf.unique(ids_N)
        return tf.IndexedSlices(tf.math.unsorted_segment_sum(d_rows_NH, places, tf.size(used)), used)

    def _apply(self, gradients: dict[str, Tensor], scale: Tensor, rate: Tensor) -> None:
        updates = tf.cast(self.updates.assign_add(1), tf.float32)
        if not self.plain_sgd:
            parts = [
                (self.model.weights[name], [self.slots[f"{slot}/{name}"] for slot in self.optim.slots], gradient)
                for name, gradient in gradients.items()
            ]
            self.update(parts, scale, rate, tf.constant(self.optim.weight_decay, tf.float32), updates)
        for name, gradient in gradients.items() if self.plain_sgd else ():
            weight = self.model.weights[name]
            if isinstance(gradient, tf.IndexedSlices):
                weight.scatter_sub(tf.IndexedSlices(gradient.values * (rate * scale), gradient.indices))
            else:
                tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=rate * scale, delta=gradient)
        if self.optim.average:  # an exponential moving average that owes nothing to the zeros it starts from
            pairs = [(weight, self.slots[f"average/{name}"]) for name, weight in self.model.weights.items()]
            _follow(pairs, (1 - self.optim.average) / (1 - self.optim.average**updates))


def _bare(optim: Optim) -> Optim:
    """Without the keys that `direction` does not read, where we know which those are."""
    if type(optim) is AdamW:
        return AdamW(lr=1, beta1=optim.beta1, beta2=optim.beta2, epsilon=optim.epsilon)
    return SGD(lr=1) if type(optim) is SGD else optim


def _compiled_update(optim: Optim) -> Any:
    """It takes the variables as arguments, so that the runs of a sweep share its code, which XLA never frees."""

    def update(parts: list[tuple[Any, ...]], scale: Tensor, rate: Tensor, decay: Tensor, updates: Tensor) -> None:
        for weight, slots, gradient in parts:
            direction, values = optim.direction(gradient * scale, slots, updates)
            kept = 1 - rate * decay if weight.shape.rank > 1 else 1.0  # biases and gains are left alone
            weight.assign(weight * kept - rate * direction)
            for slot, value in zip(slots, values, strict=True):
                slot.assign(value)

    return tf.function(update, jit_compile=True, autograph=False)


@tf.function(jit_compile=True, autograph=False)
def _follow(pairs: list[tuple[Any, Any]], share: Tensor) -> None:
    for weight, average in pairs:
        average.assign(average + share * (weight - average))
