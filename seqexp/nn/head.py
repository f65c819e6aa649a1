"""What a head is: the model's last part, which says what its outputs mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.errors import UserError
from seqexp.nn.cell import Weight
from seqexp.nn.passes import TrainingPass
from seqexp.nn.products import flat, like_window
from seqexp.nn.settings import ModelSettings

Sums = dict[str, Tensor]
"""Sums over scored steps, by name. `loss` is always one of them."""
Metrics = dict[str, float]
_TASKS = {"numbers": "regression", "classes": "classification", "labels": "classification", "tokens": "next_token"}


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """Owns the output's width, the loss, the metrics and the predictions. Subclass it, and choose that with `head=`.

    Further dataclass fields become config keys.

    Args:
        inputs: The numbers that the last block gives at each step, H.
        encoding: The task as it was fitted to the data: its `targets`, `classes`, `horizon` and `target_scale`.
        settings: The `model` keys.
    """

    inputs: int
    encoding: Encoding
    settings: ModelSettings

    predicts: ClassVar[TargetKind] = "numbers"
    """The kind of target that it is for."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    """Of all other metrics, lower is better."""
    in_units: ClassVar[bool] = False
    """It gives several outputs for each target in turn, and all are values of that target, as quantiles are."""

    @property
    def headline(self) -> str:
        """The metric that chooses the best weights, unless `trainer.objective` names another."""
        return "loss"

    @property
    def samples_words(self) -> bool:
        """Whether its `training_loss` follows `model.sampled_words`. If not, that key is refused."""
        return False

    def check(self) -> None:
        """Raise a UserError if the head does not suit the task."""
        if self.predicts != self.encoding.predicts:
            raise UserError(
                f"head={type(self).__name__.lower()} predicts {self.predicts}, and this task ({self.encoding.task}) "
                f"has {self.encoding.predicts} for targets. Use head=auto, or task={_TASKS[self.predicts]}."
            )

    @property
    def width(self) -> int:
        """The outputs at each step, K."""
        return self.encoding.outputs

    def layout(self) -> dict[str, Weight]:
        """Declare its weights, by name."""
        return {"weight": Weight((self.width, self.inputs)), "bias": Weight((self.width,))}

    def outputs(self, hidden_TBH: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """Turn the last block's outputs into [T,B,K] logits or standardised numbers, with the weights of `layout`."""
        outputs_NK = tf.matmul(flat(hidden_TBH), weights["weight"], transpose_b=True) + weights["bias"]
        return like_window(outputs_NK, hidden_TBH)

    @abstractmethod
    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        """Sum the `loss`, and whatever else the metrics need, over the scored steps of a window.

        Args:
            outputs_TBK: What `outputs` gave.
            targets: [T,B] class or token ids, or [T,B,targets] standardised numbers or 0 and 1, NaN where missing.
            scored_TB: The steps that count. Select them with `tf.where`: a product with 0 lets NaN through.
        """

    def training_loss(
        self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor, weights: Mapping[str, Tensor], run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        """What training minimises, summed over the scored steps, and the sums that it reports."""
        sums = self.sums(self.outputs(hidden_TBH, weights), targets, scored_TB)
        return sums["loss"], sums

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        """Turn the `sums` of `count` scored steps into its metrics beside the loss."""
        return {}

    def notes(self) -> list[str]:
        """What it decided from the data, to be printed before training."""
        return []

    def shortcomings(self, metrics: Metrics, defeats: list[str]) -> list[str]:
        """What to warn of in these test `metrics`. `defeats` has a sentence for each baseline that was not beaten."""
        return defeats

    def point(self, outputs: np.ndarray) -> np.ndarray:
        """The best guess in [...,K] outputs: a standardised number for each target, or a score for each class."""
        return outputs

    def quantiles_of(self, outputs: np.ndarray) -> dict[float, np.ndarray]:
        """The quantiles of numbers that it gives, by level, each as `point` is. By default that is the median."""
        return {0.5: self.point(outputs)}

    def columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Further columns of a table of predicted numbers, by name. Each is standardised and shaped as `point` is."""
        return {}

    def predict(self, outputs_NK: np.ndarray) -> np.ndarray:
        """Turn outputs into what a user gets: numbers in the data's units, or probabilities."""
        point = self.point(outputs_NK)
        return self.decode(point) if self.predicts == "numbers" else point

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        """Standardised [..., outputs] numbers in the data's units: [..., K], or [..., horizon, K] above 1."""
        encoding = self.encoding
        if encoding.horizon > 1:
            numbers = numbers.reshape(*numbers.shape[:-1], encoding.horizon, len(encoding.targets))
        return encoding.target_scale.undo(numbers)
