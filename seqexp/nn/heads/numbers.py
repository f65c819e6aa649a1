"""The heads for numbers: a point, or quantiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Gt, Lt, MinLen

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.plain_text import metric_names
from seqexp.nn.head import Head, Metrics, Sums
from seqexp.nn.products import deinterleaved, flat, interleaved

_TOO_NARROW = 0.1
"""An interval that holds this much less than it should is warned of."""
_EXACT = 0.01
"""In standard deviations. `scaled_rmse` counts no smaller error, or a constant target alone would decide it."""

Levels = Annotated[tuple[Annotated[float, Gt(0), Lt(1)], ...], MinLen(1)]


class _Numbers(Head):
    """Reports the errors of its best guess in the data's units: overall, by column, and by lead.

    Of several targets, `scaled_rmse` is the geometric mean of each one's RMSE in its own standard deviations. Halving
    any target's error lowers it alike, whatever the target's unit and however much of it is noise.
    """

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        encoding = self.encoding
        columns = len(encoding.targets)
        squared, absolute, present = (np.reshape(sums[n], (-1, columns)) for n in ("squared", "absolute", "present"))
        parts: dict[str, Any] = {"": np.s_[:]}
        if columns > 1:
            parts |= {f"/{name}": np.s_[:, index] for index, name in enumerate(metric_names(encoding.targets))}
        if encoding.horizon > 1:
            parts |= {f"_lead/{lead + 1}": lead for lead in range(encoding.horizon)}
        errors = {}
        for suffix, part in parts.items():
            if count := present[part].sum():
                errors[f"rmse{suffix}"] = math.sqrt((squared * self._std**2)[part].sum() / count)
                errors[f"mae{suffix}"] = float((absolute * self._std)[part].sum() / count)
        if columns > 1 and present.any():
            counts_K = present.sum(axis=0)
            scaled_K = np.sqrt(squared.sum(axis=0)[counts_K > 0] / counts_K[counts_K > 0])
            errors["scaled_rmse"] = float(np.exp(np.log(np.maximum(scaled_K, _EXACT)).mean()))
        return errors

    @property
    def _std(self) -> np.ndarray:
        return self.encoding.target_scale.deviation


@dataclass(frozen=True, kw_only=True)
class Point(_Numbers):
    """One number for each target. A step's loss is the mean over the targets that it has.

    Args:
        loss: The loss on standardised targets. `huber` has a threshold of 1.
    """

    loss: Literal["mse", "mae", "huber"] = "mse"

    headline = "rmse"

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        present_TBK = scored_TB[..., None] & ~tf.math.is_nan(targets)
        errors_NK = flat(_errors(outputs_TBK, targets, present_TBK))
        losses_NK = {"mse": tf.square, "mae": tf.abs, "huber": _huber}[self.loss](errors_NK)
        return _sums(losses_NK, errors_NK, present_TBK)


@dataclass(frozen=True, kw_only=True)
class Quantiles(_Numbers):
    """Quantiles of each target, under the pinball loss. Each lies a positive gap beyond the last, so none cross.

    Args:
        quantiles: Quantile levels. The median is always included.
    """

    quantiles: Levels = (0.1, 0.5, 0.9)

    headline = "pinball"
    higher_is_better = ("coverage",)
    in_units = True

    @cached_property
    def levels(self) -> list[float]:
        """In rising order, which is that of each target's outputs."""
        return sorted({*self.quantiles, 0.5})

    @property
    def width(self) -> int:
        return self.encoding.outputs * len(self.levels)

    def outputs(self, hidden_TBH: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return self.ordered(super().outputs(hidden_TBH, weights))

    def ordered(self, raw_TBK: Tensor) -> Tensor:
        """Read each target's numbers as its median and the gaps outward from that, and give the quantiles."""
        parts = self._by_level(raw_TBK)
        middle = self.levels.index(0.5)
        for at in range(middle + 1, len(parts)):
            parts[at] = parts[at - 1] + tf.nn.softplus(parts[at])
        for at in reversed(range(middle)):
            parts[at] = parts[at + 1] - tf.nn.softplus(parts[at])
        return interleaved(parts, tf.shape(raw_TBK))

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        present_TBK = scored_TB[..., None] & ~tf.math.is_nan(targets)
        targets_NK, present_NK = flat(targets), flat(present_TBK)
        errors = [_errors(quantile_NK, targets_NK, present_NK) for quantile_NK in self._by_level(outputs_TBK)]
        losses = [tf.nn.relu(error) - level * error for level, error in zip(self.levels, errors, strict=True)]
        pinball_NK = tf.add_n(losses) / len(losses)
        inside_NK = present_NK & (errors[0] <= 0) & (errors[-1] >= 0)
        return _sums(pinball_NK, errors[self.levels.index(0.5)], present_TBK) | {
            "pinball": tf.reduce_sum(pinball_NK, 0),
            "covered": tf.reduce_sum(tf.cast(inside_NK, tf.float32)),
        }

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        pinball = np.reshape(sums["pinball"], (-1, len(self._std))) * self._std
        present = float(np.sum(sums["present"]))
        own = {"pinball": float(pinball.sum()) / present, "coverage": float(sums["covered"]) / present}
        return own | super().metrics(sums, count)

    def shortcomings(self, metrics: Metrics, defeats: list[str]) -> list[str]:
        nominal = self.levels[-1] - self.levels[0]
        coverage = metrics.get("coverage", 1.0)
        if coverage >= nominal - _TOO_NARROW:
            return defeats
        narrow = f"The {nominal:.0%} interval is too narrow: it held {coverage:.0%} of the test values."
        return [*defeats, f"{narrow} Read it so, or widen head.quantiles."]

    def point(self, outputs: np.ndarray) -> np.ndarray:
        return self.quantiles_of(outputs)[0.5]

    def quantiles_of(self, outputs: np.ndarray) -> dict[float, np.ndarray]:
        return {level: outputs[..., at :: len(self.levels)] for at, level in enumerate(self.levels)}

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {f"q{level}": values for level, values in self.quantiles_of(outputs).items()}

    def _by_level(self, outputs_TBK: Tensor) -> list[Tensor]:
        """[N,K] for each level."""
        return deinterleaved(outputs_TBK, len(self.levels), (-1, self.encoding.outputs))


def _errors(outputs: Tensor, targets: Tensor, present: Tensor) -> Tensor:
    return tf.where(present, outputs - tf.where(present, targets, 0.0), 0.0)


def _huber(errors: Tensor) -> Tensor:
    within = tf.minimum(tf.abs(errors), 1.0)
    return within * (tf.abs(errors) - within / 2)


def _sums(losses_NK: Tensor, errors_NK: Tensor, present_TBK: Tensor) -> Sums:
    present_NK = flat(tf.cast(present_TBK, tf.float32))
    return {
        "loss": tf.reduce_sum(tf.reduce_sum(losses_NK, 1) / tf.maximum(tf.reduce_sum(present_NK, 1), 1.0)),
        "squared": tf.reduce_sum(tf.square(errors_NK), 0),
        "absolute": tf.reduce_sum(tf.abs(errors_NK), 0),
        "present": tf.reduce_sum(present_NK, 0),
    }
