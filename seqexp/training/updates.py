"""Change weights in place.

The built-in optimizers use TensorFlow's kernels. A user's is compiled from its equations by XLA: as quick on a CPU, but
it takes about a tenth of a second a weight to compile.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import Tensor, tf
from seqexp.training.optim import SGD, AdamW, Optim

_SMALLEST_NORMAL = 2.0**-126
"""A smaller float32 is taken for 0."""


class Parameter(NamedTuple):
    """A weight's variable, those of the optimizer's slots for it, and its gradient before clipping."""

    weight: Any
    slots: list[Any]
    gradient: Tensor


def apply_gradients(optim: Optim, parameters: list[Parameter], scale: Tensor, lr: Tensor, updates: Tensor) -> None:
    """Make one update, with the gradients times `scale`. `updates` counts this one."""
    if type(optim) is SGD:
        for weight, _, gradient in parameters:
            _decay(weight, optim, lr)
            _descend(weight, gradient, lr * scale)
    elif type(optim) is AdamW:
        _apply_adamw(optim, parameters, scale, lr, updates)
    else:
        cached(_compiled_update, optim)(parameters, scale, lr, updates)


def update_average(average: Any, weight: Any, fraction: Tensor) -> None:
    """Move the variable `average` by this `fraction` of the way to `weight`."""
    _descend(average, average - weight, fraction)


def _decay(weight: Any, optim: Optim, lr: Tensor) -> None:
    """Biases and gains are left alone."""
    if optim.weight_decay and weight.shape.rank > 1:
        weight.assign(weight * (1 - lr * optim.weight_decay), read_value=False)


def _descend(weight: Any, gradient: Tensor, lr: Tensor) -> None:
    if isinstance(gradient, tf.IndexedSlices):
        weight.scatter_sub(tf.IndexedSlices(gradient.values * lr, gradient.indices))
    else:
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=lr, delta=gradient)


def _apply_adamw(optim: AdamW, parameters: list[Parameter], scale: Tensor, lr: Tensor, updates: Tensor) -> None:
    """The kernel adds its epsilon before it unbiases the square, so it is given a smaller one."""
    beta1, beta2 = tf.constant(optim.beta1, tf.float32), tf.constant(optim.beta2, tf.float32)
    keys = {"lr": lr, "beta1": beta1, "beta2": beta2, "beta1_power": beta1**updates, "beta2_power": beta2**updates}
    keys["epsilon"] = tf.maximum(optim.epsilon * tf.sqrt(1 - keys["beta2_power"]), _SMALLEST_NORMAL)
    for weight, (mean, square), gradient in parameters:
        _decay(weight, optim, lr)
        tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=mean.handle, v=square.handle, grad=gradient * scale, **keys)


def _compiled_update(optim: Optim) -> Any:
    """It takes the variables as arguments, so that the runs of a sweep share its code, which XLA never frees."""

    def update(parameters: list[Parameter], scale: Tensor, lr: Tensor, updates: Tensor) -> None:
        for weight, slots, gradient in parameters:
            direction, values = optim.direction(gradient * scale, slots, updates)
            _decay(weight, optim, lr)
            weight.assign_sub(lr * direction)
            for slot, value in zip(slots, values, strict=True):
                slot.assign(value)

    return tf.function(update, jit_compile=True, autograph=False)
