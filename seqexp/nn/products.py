"""Operations on a whole window: its large matrix products, and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from seqexp.backend.runtime import Tensor, tf

Multiply = Callable[[Tensor, Tensor], Tensor]


def flat(tensor: Tensor) -> Tensor:
    """[T,B,N] as [T·B,N]."""
    return tf.reshape(tensor, (-1, tensor.shape[-1]))


def like_window(rows: Tensor, window: Tensor) -> Tensor:
    """[T·B,N] as [T,B,N], with the T and B of `window`."""
    shape = window.shape if window.shape[:2].is_fully_defined() else tf.shape(window)
    return tf.reshape(rows, (shape[0], shape[1], rows.shape[-1]))


def masked_rows(values_TBN: Tensor, valid_TB: Tensor) -> Tensor:
    """[T·B,N], with zeros on padding. `tf.where` would broadcast the mask, which takes several times as long."""
    rows = flat(values_TBN)
    return tf.raw_ops.Select(condition=tf.reshape(valid_TB, (-1,)), x=rows, y=tf.zeros_like(rows))


def deinterleaved(values: Tensor, count: int, shape: Any) -> list[Tensor]:
    """The `count` tensors of this `shape` whose numbers stand in turn along the last axis, as quantiles do.

    Broadcasting, slicing or summing along a last axis of two or three takes many times as long as this transpose.
    """
    rows = tf.transpose(tf.reshape(values, (-1, count)))
    return [tf.reshape(row, shape) for row in tf.unstack(rows, count)]


def interleaved(parts: list[Tensor], shape: Any) -> Tensor:
    """The inverse of `deinterleaved`: one tensor of this `shape`."""
    return tf.reshape(tf.transpose(tf.stack([tf.reshape(part, (-1,)) for part in parts])), shape)


def matmul(left: Tensor, right: Tensor, precision: str = "float32", **transposes: bool) -> Tensor:
    """A float32 product whose factors are rounded to `precision`."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transposes), tf.float32)


def normalised(values: Tensor, epsilon: float = 1e-5) -> Tensor:
    """A layer norm without its gain and shift: along the last axis, a mean of 0 and a standard deviation of 1."""
    return rms_normalised(values - tf.reduce_mean(values, -1, keepdims=True), epsilon)


def rms_normalised(values: Tensor, epsilon: float = 1e-5) -> Tensor:
    """An RMS norm without its gain: along the last axis, a root mean square of 1."""
    return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), -1, keepdims=True) + epsilon)
