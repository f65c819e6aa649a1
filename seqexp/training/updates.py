"""Change weights in place.

SGD and AdamW use TensorFlow's kernels, and Muon its matrix products. A user's optimizer is compiled from its equations
by XLA: as quick on a CPU, but it takes about a tenth of a second to compile for each shape of weight.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import Tensor, tf
from seqexp.training.optim import SGD, AdamW, Muon, Optim, Rule

_SMALLEST_NORMAL = 2.0**-126
"""A smaller float32 is taken for 0."""


def apply_gradient(
    rule: Rule, weight: Any, slots: list[Any], gradient: Tensor, scale: Tensor, lr: Tensor, updates: Tensor
) -> None:
    """Update the variables of a weight and of its slots, with its gradient times `scale`. `updates` counts this one."""
    optim = rule.optim
    lr = lr * rule.lr_factor
    if rule.weight_decay:
        weight.assign(weight * (1 - lr * rule.weight_decay), read_value=False)
    if type(optim) is SGD:
        _descend(weight, gradient, lr * scale)
    elif type(optim) is AdamW:
        _apply_adamw(optim, weight, slots, gradient * scale, lr, updates)
    elif type(optim) is Muon:
        _apply_direction(optim, weight, slots, gradient * scale, lr, updates)
    else:
        cached(_compiled, optim)(weight, slots, gradient * scale, lr, updates)


def update_average(average: Any, weight: Any, fraction: Tensor) -> None:
    """Move the variable `average` by this `fraction` of the way to `weight`."""
    _descend(average, average - weight, fraction)


def _descend(weight: Any, gradient: Tensor, lr: Tensor) -> None:
    if isinstance(gradient, tf.IndexedSlices):
        weight.scatter_sub(tf.IndexedSlices(gradient.values * lr, gradient.indices))
    else:
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=lr, delta=gradient)


def _apply_adamw(optim: AdamW, weight: Any, slots: list[Any], gradient: Tensor, lr: Tensor, updates: Tensor) -> None:
    """The kernel adds its epsilon before it unbiases the square, so it is given a smaller one."""
    mean, square = slots
    beta1, beta2 = tf.constant(optim.beta1, tf.float32), tf.constant(optim.beta2, tf.float32)
    keys = {"lr": lr, "beta1": beta1, "beta2": beta2, "beta1_power": beta1**updates, "beta2_power": beta2**updates}
    keys["epsilon"] = tf.maximum(optim.epsilon * tf.sqrt(1 - keys["beta2_power"]), _SMALLEST_NORMAL)
    tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=mean.handle, v=square.handle, grad=gradient, **keys)


def _apply_direction(
    optim: Optim, weight: Any, slots: list[Any], gradient: Tensor, lr: Tensor, updates: Tensor
) -> None:
    direction, values = optim.direction(gradient, [slot.read_value() for slot in slots], updates)
    weight.assign_sub(lr * direction)
    for slot, value in zip(slots, values, strict=True):
        slot.assign(value)


def _compiled(optim: Optim) -> Any:
    """It takes the variables as arguments, so that the runs of a sweep share its code, which XLA never frees."""
    return tf.function(partial(_apply_direction, optim), jit_compile=True, autograph=False)
