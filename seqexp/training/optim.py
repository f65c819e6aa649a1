"""Options of the `optim` group. An optimizer is its equations: `updates.py` applies them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Count, Fraction, NonNegative, Positive, Probability, Whole
from seqexp.errors import UserError

Shape = tuple[int, ...]


class Rule(NamedTuple):
    """How one weight is trained."""

    optim: Optim
    lr_factor: float
    """On the schedule's learning rate."""
    weight_decay: float


@dataclass(frozen=True, kw_only=True)
class Optim(ABC):
    """How gradients change the weights: an optimizer with its schedule.

    Subclass it for one of your own, and choose that with `optim=`. Further dataclass fields become config keys.

    Args:
        lr: The peak learning rate.
        clip: Maximum global gradient norm. null disables clipping.
        weight_decay: Decoupled weight decay, applied to matrices only.
        schedule: The learning rate schedule. `linear` and `cosine` decay to 0.
        total_steps: The schedule's length. null follows `trainer.max_targets` or `trainer.epochs`. A generator needs
            this key or `trainer.max_targets` for warm-up and for linear or cosine decay.
        warmup: Fraction of the steps used for warm-up.
        cooldown: For `linear`, the final fraction of the steps over which the learning rate falls to 0.
        decay: For `exponential` and `plateau`, the learning rate's decay factor.
        flat_epochs: For `exponential`, the epochs before decay starts.
        patience: For `plateau`, the validations without improvement allowed before decay.
        average: Evaluate and save an exponential moving average of the weights, with this decay, such as 0.999.
        normalize: Divide the summed loss by the number of `lanes` (targets weigh equally) or `targets` (updates weigh
            equally).
        groups: Multipliers for `lr` and `weight_decay`, by weight name prefix. See
            docs/models.md#groups-and-frozen-weights.
        frozen: Name prefixes of weights to freeze, as in `[embedding,layer0]`.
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
    groups: dict[str, dict[Literal["lr", "weight_decay"], NonNegative]] | None = None
    frozen: list[str] | str | None = None

    slots: ClassVar[tuple[str, ...]] = ()
    """The arrays that it keeps for each weight. They have the weight's shape, and start at zero."""

    @abstractmethod
    def direction(self, gradient: Tensor, slots: list[Tensor], updates: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Compute one weight's update. The schedule, clipping and weight decay are done for it.

        Args:
            gradient: The weight's gradient, after clipping.
            slots: A value for each of `slots`.
            updates: The count of updates, this one included, as a float.

        Returns:
            What to take off the weight at a learning rate of 1, and the slots' new values.
        """

    def for_weight(self, name: str, shape: Shape) -> Optim:
        """Choose the optimizer of one weight, such as `layer0/weight_input`. By default it is this one.

        Of another, its `slots`, `direction`, `lr` and `weight_decay` count. The schedule and clipping stay this one's.
        """
        return self

    def rules(self, weights: Mapping[str, Any]) -> dict[str, Rule]:
        """The rule for each of the model's `weights` that is not frozen. Of a weight, only its `shape` is read."""
        frozen = [self.frozen] if isinstance(self.frozen, str) else self.frozen or []
        groups = self.groups or {}
        for key, starts in {"optim.frozen": frozen, "optim.groups": groups}.items():
            for start in starts:
                if not any(_starts_with(name, start) for name in weights):
                    raise UserError(f'{key}: no weight\'s name starts with "{start}". They are {", ".join(weights)}.')
        rules = {}
        for name, weight in weights.items():
            if any(_starts_with(name, start) for start in frozen):
                continue
            factors = {"lr": 1.0, "weight_decay": 1.0}
            for start in sorted(groups, key=len):  # so that the longest has the last word
                if _starts_with(name, start):
                    factors.update(groups[start].items())
            optim = self.for_weight(name, tuple(weight.shape))
            weight_decay = optim.weight_decay * factors["weight_decay"] if len(weight.shape) > 1 else 0.0
            rules[name] = Rule(optim, optim.lr / self.lr * factors["lr"], weight_decay)
        if not rules:
            raise UserError("optim.frozen names every weight, so nothing would train. Leave some out, such as head.")
        return rules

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

    def direction(self, gradient: Tensor, slots: list[Tensor], updates: Tensor) -> tuple[Tensor, list[Tensor]]:
        return gradient, slots


@dataclass(frozen=True, kw_only=True)
class AdamW(Optim):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        beta1: Adam's first-moment decay.
        beta2: Adam's second-moment decay.
        epsilon: Added to Adam's denominator.
    """

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-8

    slots: ClassVar[tuple[str, ...]] = ("mean", "square")

    def direction(self, gradient: Tensor, slots: list[Tensor], updates: Tensor) -> tuple[Tensor, list[Tensor]]:
        mean = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        square = self.beta2 * slots[1] + (1 - self.beta2) * gradient * gradient
        unbias_mean, unbias_square = 1 / (1 - self.beta1**updates), 1 / (1 - self.beta2**updates)
        return mean * unbias_mean / ((square * unbias_square) ** 0.5 + self.epsilon), [mean, square]


@dataclass(frozen=True, kw_only=True)
class Muon(AdamW):
    """Orthogonalised momentum for the layers' matrices (Jordan et al., 2024), and AdamW for all other weights.

    An update is scaled to the size that AdamW's has, so one learning rate serves both (Liu et al., 2025).

    Args:
        momentum: Nesterov momentum.
        iterations: Number of Newton-Schulz iterations.
    """

    momentum: Fraction = 0.95
    iterations: Count = 5

    slots = ("momentum",)

    def for_weight(self, name: str, shape: Shape) -> Optim:
        layer, _, own = name.partition("/")
        is_linear_map = len(shape) == 2 and "convolution" not in own
        if layer.startswith("layer") and is_linear_map:
            return self
        return AdamW(**{key.name: getattr(self, key.name) for key in fields(AdamW)})

    def direction(self, gradient: Tensor, slots: list[Tensor], updates: Tensor) -> tuple[Tensor, list[Tensor]]:
        momentum = self.momentum * slots[0] + gradient
        update = _orthogonalised(gradient + self.momentum * momentum, self.iterations)
        return 0.2 * max(gradient.shape) ** 0.5 * update, [momentum]


def _orthogonalised(matrix: Tensor, iterations: int) -> Tensor:
    """The matrix with its singular vectors kept. The coefficients raise small singular values as fast as they can."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the shorter side is the cheaper one
        return tf.transpose(_orthogonalised(tf.transpose(matrix), iterations))
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(iterations):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * (gram @ gram)) @ matrix
    return matrix


def _starts_with(name: str, start: str) -> bool:
    """A number counts whole, so that `layer1` does not name `layer10`."""
    splits_number = start[-1:].isdigit() and name[len(start) : len(start) + 1].isdigit()
    return name.startswith(start) and not splits_number
