"""The heads that choose: one of several classes, or yes or no for each of several labels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.bounds import Fraction, NonNegative
from seqexp.base.plain_text import metric_names
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics, Sums
from seqexp.nn.passes import TrainingPass
from seqexp.nn.products import flat

ClassWeights = Literal["auto", "balanced"] | tuple[NonNegative, ...] | None
_RARE = 0.25
"""A class is rare if it has less than this fraction of the commonest one's training targets."""
_FEW_CLASSES = 10
"""Among more, as among the topics of texts, some are always rare. They are weighted only if one has most targets."""


@dataclass(frozen=True, kw_only=True)
class _Choice(Head):
    """The keys that shape training. The reported loss and metrics are without them.

    Args:
        weights: Class weights: `balanced`, null, or a list in sorted class order. For `labels`, the list weights each
            target's positives. `auto` means `balanced` if a class is rare. See docs/models.md#rare-classes.
        smoothing: Label smoothing: the fraction of each target that is spread evenly over all classes.
    """

    weights: ClassWeights = "auto"
    smoothing: Fraction = 0.0

    higher_is_better = ("accuracy", "balanced_accuracy", "macro_f1", "f1", "precision", "recall")

    @property
    def class_weights(self) -> Literal["balanced"] | tuple[float, ...] | None:
        """`weights`, with `auto` decided by the training targets."""
        if self.weights != "auto":
            return self.weights
        return "balanced" if self.encoding.counts and self._has_rare_class() else None

    @property
    def headline(self) -> str:
        """Weights give up accuracy for the rare classes, so accuracy would choose the model that ignores those."""
        return "balanced_accuracy" if self.class_weights else "accuracy"

    def check(self) -> None:
        super().check()
        names = self.encoding.classes or self.encoding.targets
        if isinstance(self.weights, tuple) and (len(self.weights) != len(names) or not any(self.weights)):
            raise UserError(
                f"head.weights needs {len(names)} numbers, not all 0, for: {', '.join(map(str, names[:20]))}."
            )

    def training_loss(
        self, hidden_TBH: Tensor, targets: Tensor, scored_TB: Tensor, weights: Mapping[str, Tensor], run: TrainingPass
    ) -> tuple[Tensor, Sums]:
        outputs_TBK = self.outputs(hidden_TBH, weights)
        sums = self.sums(outputs_TBK, targets, scored_TB)
        if self.class_weights or self.smoothing:
            return self._weighted_loss(outputs_TBK, targets, scored_TB), sums
        return sums["loss"], sums

    def notes(self) -> list[str]:
        if self.weights != "auto" or not self.class_weights:
            return []
        return ["A class is rare in the training data: using head.weights=balanced. head.weights=null turns that off."]

    def shortcomings(self, metrics: Metrics, defeats: list[str]) -> list[str]:
        if not self.class_weights:
            return defeats
        # It gives up accuracy on purpose, so the majority's is no measure.
        balanced = metrics.get("balanced_accuracy", 1.0)
        if balanced > 1 / (len(self.encoding.classes) or 2):
            return []
        return [f"The model does no better than chance: its test balanced_accuracy is {balanced:.4g}."]

    @abstractmethod
    def loss_weights(self) -> np.ndarray:
        """What a target weighs in training: [K] by its class or, of labels, [2,K] for a no and a yes."""

    @abstractmethod
    def _has_rare_class(self) -> bool: ...

    @abstractmethod
    def _weighted_loss(self, logits_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Tensor: ...


class Classes(_Choice):
    """One of several classes. A step's loss is the cross-entropy, in nats.

    Of two classes, the one that is rarer in training (in a tie, the second) also gets its precision and recall.
    """

    predicts = "classes"

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        predicted_TB = tf.argmax(outputs_TBK, -1, tf.int32)
        right_TB = scored_TB & (predicted_TB == targets)

        def tally(classes_TB: Tensor, counted_TB: Tensor) -> Tensor:
            return tf.reduce_sum(tf.one_hot(tf.where(counted_TB, classes_TB, -1), self.width), (0, 1))

        return {
            # A tag that training lacks has the id after the last. It is a mistake, and has no loss.
            "loss": cross_entropy(outputs_TBK, targets, scored_TB & (targets < self.width)),
            "correct": tf.reduce_sum(tf.cast(right_TB, tf.float32)),
            "tallies": tf.stack([tally(targets, right_TB), tally(targets, scored_TB), tally(predicted_TB, scored_TB)]),
        }

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        metrics = {"accuracy": float(sums["correct"]) / count}
        hits, true, predicted = np.asarray(sums["tallies"])
        metrics |= {"balanced_accuracy": _mean(hits, true), "macro_f1": _mean(2 * hits, true + predicted)}
        if self.width == 2:
            first, second = self.encoding.counts or true  # a task need not count its classes
            rare = int(second <= first)
            totals = {"precision": predicted[rare], "recall": true[rare]}
            metrics |= {name: float(hits[rare] / max(total, 1)) for name, total in totals.items()}
        return metrics

    def predict(self, outputs_NK: np.ndarray) -> np.ndarray:
        return softmax(outputs_NK)

    def _has_rare_class(self) -> bool:
        if self.encoding.vocabulary and not self.encoding.last_only:  # weighted tags would make up spans
            return False
        counts = [count for count in self.encoding.counts if count]
        has_a_tail = len(counts) > _FEW_CLASSES or self.encoding.vocabulary
        if not counts or (has_a_tail and max(counts) <= sum(counts) / 2):
            return False
        return min(counts) < _RARE * max(counts)

    def loss_weights(self) -> np.ndarray:
        given = _balanced(np.array(self.encoding.counts)) if self.class_weights == "balanced" else self.class_weights
        return np.ones(self.width, np.float32) if given is None else np.array(given, np.float32)

    def _weighted_loss(self, logits_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Tensor:
        weights_K = self.loss_weights()
        wanted_TBK = tf.one_hot(targets, self.width) * (1 - self.smoothing) + self.smoothing / self.width
        losses_TB = -tf.reduce_sum(wanted_TBK * tf.nn.log_softmax(logits_TBK), -1) * tf.gather(weights_K, targets)
        return tf.reduce_sum(tf.where(scored_TB, losses_TB, 0.0))


class Labels(_Choice):
    """Yes or no for each target. A step's loss is the mean cross-entropy over the targets that it has."""

    predicts = "labels"

    def sums(self, outputs_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Sums:
        present_NK = flat(scored_TB[..., None] & ~tf.math.is_nan(targets))
        true_NK, predicted_NK = flat(targets) > 0.5, flat(outputs_TBK) > 0
        cases = [
            present_NK & (true_NK == true) & (predicted_NK == guess)
            for true in (False, True)
            for guess in (False, True)
        ]
        return {
            "loss": _binary_loss(outputs_TBK, targets, scored_TB, np.ones((2, self.width), np.float32), 0.0),
            "cases": tf.reduce_sum(tf.cast(tf.stack(cases), tf.float32), 1),
        }

    def metrics(self, sums: Mapping[str, np.ndarray], count: int) -> Metrics:
        true_negatives, false_positives, false_negatives, true_positives = cases = np.asarray(sums["cases"])
        right_K2 = np.stack([true_negatives, true_positives], 1)
        true_K2 = np.stack([true_negatives + false_positives, true_positives + false_negatives], 1)
        recalls = [_mean(right, true) for right, true in zip(right_K2, true_K2, strict=True) if true.any()]
        f1 = 2 * true_positives / np.maximum(2 * true_positives + false_positives + false_negatives, 1)
        return {
            "accuracy": float(right_K2.sum() / cases.sum()),
            "balanced_accuracy": float(np.mean(recalls)),
            "macro_f1": float(f1.mean()),
        } | {f"f1/{name}": float(score) for name, score in zip(metric_names(self.encoding.targets), f1, strict=True)}

    def predict(self, outputs_NK: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs_NK))

    def _has_rare_class(self) -> bool:
        fewer_K, more_K = np.sort(np.reshape(self.encoding.counts, (2, -1)), axis=0)
        return bool(np.any((fewer_K > 0) & (fewer_K < _RARE * more_K)))

    def loss_weights(self) -> np.ndarray:
        weights_2K = np.ones((2, self.width), np.float32)
        if self.class_weights == "balanced":
            weights_2K[:] = _balanced(np.reshape(self.encoding.counts, (2, -1)))
        elif self.class_weights:
            weights_2K[1] = self.class_weights
        return weights_2K

    def _weighted_loss(self, logits_TBK: Tensor, targets: Tensor, scored_TB: Tensor) -> Tensor:
        return _binary_loss(logits_TBK, targets, scored_TB, self.loss_weights(), self.smoothing)


def cross_entropy(logits_TBK: Tensor, targets_TB: Tensor, scored_TB: Tensor) -> Tensor:
    """In nats, summed over the scored steps."""
    chosen_TB = tf.gather(tf.nn.log_softmax(logits_TBK), tf.where(scored_TB, targets_TB, 0), batch_dims=2)
    return -tf.reduce_sum(tf.where(scored_TB, chosen_TB, 0.0))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities, along the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def _binary_loss(
    logits_TBK: Tensor, targets: Tensor, scored_TB: Tensor, weights_2K: np.ndarray, smoothing: float
) -> Tensor:
    present_TBK, yes_TBK = scored_TB[..., None] & ~tf.math.is_nan(targets), targets > 0.5
    wanted_TBK = tf.where(yes_TBK, 1 - smoothing / 2, smoothing / 2)
    weights_TBK = tf.where(yes_TBK, weights_2K[1], weights_2K[0])
    losses_TBK = (tf.nn.softplus(logits_TBK) - wanted_TBK * logits_TBK) * weights_TBK
    count_TB = tf.maximum(tf.reduce_sum(tf.cast(present_TBK, tf.float32), -1), 1.0)
    return tf.reduce_sum(tf.reduce_sum(tf.where(present_TBK, losses_TBK, 0.0), -1) / count_TB)


def _balanced(counts: np.ndarray) -> np.ndarray:
    """Along the first axis, weights under which each class that occurs weighs the same, and the mean weight is 1."""
    return counts.sum(0) / np.maximum(np.count_nonzero(counts, 0), 1) / np.maximum(counts, 1)


def _mean(parts: np.ndarray, totals: np.ndarray) -> float:
    """The mean ratio, over the totals that are not empty."""
    return float(np.mean(parts[totals > 0] / totals[totals > 0]))
