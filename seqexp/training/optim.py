"""Options of the `optim` group. An optimizer is its equations, for NumPy arrays and tensors alike."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from seqexp.base.bounds import Count, Fraction, NonNegative, Positive, Probability, Whole


@dataclass(frozen=True, kw_only=True)
class Optim(ABC):
    """How gradients change the weights: an optimizer with its schedule.

    Args:
        lr: The learning rate at its highest.
        clip: The gradient's largest global norm. null does not clip.
        weight_decay: Each step shrinks the matrices by this times the learning rate.
        schedule: How the learning rate falls. Under `cosine` it goes from the warm-up's end to 0 along half a wave.
        total_steps: The schedule's length. null is `trainer.max_targets` or else that of `trainer.epochs`, at the first
            start. A generator without either has no warm-up, and no linear or cosine decay.
        warmup: The fraction of the steps over which the learning rate rises from 0, under any schedule.
        cooldown: Under `linear`: the fraction of the steps, at the end, over which the learning rate falls to 0.
        decay: Under `exponential` and `plateau`: the factor by which the learning rate falls.
        flat_epochs: Under `exponential`: the learning rate falls in each epoch after this many.
        patience: Under `plateau`: the validations with no new best that pass before the learning rate falls.
        average: Score and keep a moving average of the weights, with this decay a step, such as 0.999.
        normalize: What the summed loss is divided by: the `lanes`, so that every target weighs the same, or the scored
            `targets`, so that every update does.
    """

    lr: Positive
    clip: Positive | None = 5.0
    weight_decay: NonNegative = 0.0
    schedule: Literal["constant", "linear", "cosine", "exponential", "plateau"] = "linear"
    total_steps: Count | None = None
    warmup: Fraction = 0.0
    cooldown: Probability = 0.7
    decay: Positive = 0.5
    flat_epochs: Whole = 4
    patience: Whole = 0
    average: Fraction = 0.0
    normalize: Literal["lanes", "targets"] = "lanes"

    slots: ClassVar[tuple[str, ...]] = ()
    """The arrays that it keeps for each weight."""

    @abstractmethod
    def direction(self, gradient: Any, slots: list[Any], updates: Any) -> tuple[Any, list[Any]]:
        """What to take off a weight at a learning rate of 1, and the new slots. `updates` counts this one."""

    def rate(self, step: float, epoch: int, plateaus: int, total_steps: float | None) -> float:
        """The learning rate of a step. Steps and epochs count from 0; `plateaus` is how often validation stalled."""
        lr = self.lr
        if total_steps and self.warmup:
            lr *= min((step + 1) / max(self.warmup * total_steps, 1), 1)
        if self.schedule == "linear" and total_steps:
            # The last step's rate is small but not 0, and it stays so if the run goes on.
            lr *= min(max(total_steps - step, 1) / max(self.cooldown * total_steps, 1), 1)
        elif self.schedule == "cosine" and total_steps:
            warm = self.warmup * total_steps
            lr *= (1 + math.cos(math.pi * max(min(step, total_steps - 1) - warm, 0) / (total_steps - warm))) / 2
        elif self.schedule == "exponential":
            lr *= self.decay ** max(epoch + 1 - self.flat_epochs, 0)
        elif self.schedule == "plateau":
            lr *= self.decay**plateaus
        return lr


class SGD(Optim):
    """Plain gradient descent."""

    def direction(self, gradient: Any, slots: list[Any], updates: Any) -> tuple[Any, list[Any]]:
        return gradient, slots


@dataclass(frozen=True, kw_only=True)
class AdamW(Optim):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        beta1: The decay a step of the gradient's running mean.
        beta2: The decay a step of its running square.
        epsilon: Added to that square's root, by which the mean is divided.
    """

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-8

    slots = ("mean", "square")

    def direction(self, gradient: Any, slots: list[Any], updates: Any) -> tuple[Any, list[Any]]:
        mean = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        square = self.beta2 * slots[1] + (1 - self.beta2) * gradient * gradient
        unbias_mean, unbias_square = 1 / (1 - self.beta1**updates), 1 / (1 - self.beta2**updates)
        return mean * unbias_mean / ((square * unbias_square) ** 0.5 + self.epsilon), [mean, square]
