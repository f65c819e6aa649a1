"""The ways to change weights in place: by TensorFlow's own kernels, or by an optimizer's equations under XLA.

On a CPU both are as quick, but XLA takes about a tenth of a second a weight to compile. They round differently.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.nn.cell import shared
from seqexp.training.optim import SGD, AdamW, Optim

_LEAST_NORMAL = 2.0**-126
"""A smaller float32 is taken for 0."""


class Part(NamedTuple):
    """A weight's variable, those of the optimizer's slots for it, and its gradient before clipping."""

    weight: Any
    slots: list[Any]
    gradient: Tensor


def by_descent(optim: Optim, parts: list[Part], scale: Tensor, rate: Tensor, updates: Tensor) -> None:
    """Plain SGD. A gradient may hold only some rows."""
    rate *= scale
    for weight, _, gradient in parts:
        _descend(weight, gradient, rate)


def by_adams_kernel(optim: Optim, parts: list[Part], scale: Tensor, rate: Tensor, updates: Tensor) -> None:
    """AdamW. The kernel adds its epsilon before it unbiases the square, so it is given a smaller one."""
    assert isinstance(optim, AdamW)
    beta1, beta2, kept = (
        tf.constant(optim.beta1, tf.float32),
        tf.constant(optim.beta2, tf.float32),
        1 - rate * optim.weight_decay,
    )
    keys = {"lr": rate, "beta1": beta1, "beta2": beta2, "beta1_power": beta1**updates, "beta2_power": beta2**updates}
    keys["epsilon"] = tf.maximum(optim.epsilon * tf.sqrt(1 - keys["beta2_power"]), _LEAST_NORMAL)
    for weight, (mean, square), gradient in parts:
        if optim.weight_decay and _decays(weight):
            weight.assign(weight * kept, read_value=False)
        tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=mean.handle, v=square.handle, grad=gradient * scale, **keys)


def by_equations(optim: Optim, parts: list[Part], scale: Tensor, rate: Tensor, updates: Tensor) -> None:
    """Any optimizer."""
    shared(_compiled_update, _bare(optim))(parts, scale, rate, tf.constant(optim.weight_decay, tf.float32), updates)


def follow(pairs: list[tuple[Any, Any]], share: Tensor, compiled: bool) -> None:
    """Move the second variable of each pair by this `share` of the way to the first."""
    if compiled:
        _compiled_average()(pairs, share)
        return
    for weight, average in pairs:
        _descend(average, average - weight, share)


def _decays(weight: Any) -> bool:
    """Biases and gains are left alone."""
    return bool(weight.shape.rank > 1)


def _descend(weight: Any, gradient: Tensor, rate: Tensor) -> None:
    if isinstance(gradient, tf.IndexedSlices):
        weight.scatter_sub(tf.IndexedSlices(gradient.values * rate, gradient.indices))
    else:
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=rate, delta=gradient)


def _bare(optim: Optim) -> Optim:
    """Without the keys that `direction` does not read, where we know which those are."""
    if type(optim) is AdamW:
        return AdamW(lr=1, beta1=optim.beta1, beta2=optim.beta2, epsilon=optim.epsilon)
    return SGD(lr=1) if type(optim) is SGD else optim


def _compiled_update(optim: Optim) -> Any:
    """It takes the variables as arguments, so that the runs of a sweep share its code, which XLA never frees."""

    def update(parts: list[Part], scale: Tensor, rate: Tensor, decay: Tensor, updates: Tensor) -> None:
        for weight, slots, gradient in parts:
            direction, values = optim.direction(gradient * scale, slots, updates)
            kept = 1 - rate * decay if _decays(weight) else 1.0
            weight.assign(weight * kept - rate * direction)
            for slot, value in zip(slots, values, strict=True):
                slot.assign(value)

    return tf.function(update, jit_compile=True, autograph=False)


@cache
def _compiled_average() -> Any:
    def move(pairs: list[tuple[Any, Any]], share: Tensor) -> None:
        for weight, average in pairs:
            average.assign(average + share * (weight - average))

    return tf.function(move, jit_compile=True, autograph=False)
