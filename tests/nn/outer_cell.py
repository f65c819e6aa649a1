"""A user's cell with a matrix state and a window form."""

from dataclasses import dataclass

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.nn import Cell, Step, Weight


@dataclass(frozen=True)
class Outer(Cell):
    """Linear attention with two heads: S ← S + key ⊗ value."""

    gate_names = ("write",)
    size_multiple = 2

    @property
    def state_shapes(self):
        return {"memory": (2, self.size // 2, self.size // 2)}

    def weights(self, inputs):
        return {"weight_input": Weight((inputs, 3 * self.size)), "bias_input": Weight((3 * self.size,))}

    def parts(self, projected):
        split = tf.split(tf.tanh(projected), 3, -1)
        return [tf.reshape(part, tf.concat([tf.shape(part)[:-1], [2, self.size // 2]], 0)) for part in split]

    def step(self, projected, state, product):
        query, key, value = self.parts(projected)
        memory = state[0] + tf.einsum("bhk,bhv->bhkv", key, value)
        output = tf.reshape(tf.einsum("bhk,bhkv->bhv", query, memory), (-1, self.size))
        return Step(output, (memory,), {"write": tf.sigmoid(key[..., 0])})

    def window(self, projected, state, valid, resets, product):
        query, key, value = self.parts(projected)
        key = tf.where(valid[..., None, None], key, 0.0)
        sequence = tf.cumsum(tf.cast(resets, tf.int32))
        sees = tf.cast((sequence[:, None] == sequence) & np.tri(valid.shape[0], dtype=bool)[..., None], tf.float32)
        memory = tf.einsum("tsb,sbhk,sbhv->tbhkv", sees, key, value)
        memory += tf.where((sequence == 0)[..., None, None, None], state[0], 0.0)
        return tf.reshape(tf.einsum("tbhk,tbhkv->tbhv", query, memory), (*valid.shape, self.size)), (memory[-1],)
