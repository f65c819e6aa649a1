"""Is the window long enough? The curves of `gradient_reach.py` as metrics and one sentence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from seqexp.analysis.gradient_reach import Curves, measure
from seqexp.data.carry import Stateless
from seqexp.data.dataset import Sequence
from seqexp.errors import UserError
from seqexp.inference.trained import TrainedModel
from seqexp.training.metrics import Metrics, Objective

USED_FRACTION = 0.95
"""The fraction of the loss's fall, from one step of context to all, that counts as the whole of it."""
MIN_GAIN = 0.02
"""A model whose loss falls by less than this fraction makes little or no use of its state."""
_MIN_LAGS, _WINDOWS = 128, 4


@dataclass(frozen=True)
class Truncation:
    """What a run's `window` costs. `objective` names the metric that is shown."""

    curves: Curves
    window: int
    objective: str
    stateless: bool
    history: int = 0
    """The past values that a forecaster reads at each step, whatever its state."""

    @property
    def longest(self) -> int:
        """The most context that a target has."""
        return max(self.curves.scores)

    @property
    def used(self) -> int:
        """The least context from which on the loss is as good as with all. It is steadier than an accuracy."""
        losses = {size: scores["loss"] for size, scores in self.curves.scores.items()}
        fall = losses[1] - losses[self.longest]
        if not fall > MIN_GAIN * abs(losses[1]):
            return 1
        lacking = max(size for size, loss in losses.items() if not losses[1] - loss >= USED_FRACTION * fall)
        return min(size for size in losses if size > lacking)

    @property
    def metrics(self) -> Metrics:
        return {"reach/beyond_window": self.curves.beyond(self.window), "context/used": self.used}

    @property
    def reach_columns(self) -> dict[str, Any]:
        """The columns of reach.csv."""
        return {"lag": range(1, len(self.curves.sums) + 1), "gradient": self.curves.gradients}

    @property
    def context_columns(self) -> dict[str, Any]:
        """The columns of context.csv."""
        scores = self.curves.scores
        return {"context": list(scores), self.objective: [metrics[self.objective] for metrics in scores.values()]}

    def verdict(self) -> str:
        """The answer, in one sentence."""
        aside = f" (apart from its state, each step reads task.context={self.history} past values)"
        return f"{self._verdict().removesuffix('.')}{aside}." if self.history else self._verdict()

    def _verdict(self) -> str:
        window = f"The window of {self.window:,}"
        used = self.used
        scores = self.curves.scores
        measured = max(size for size in scores if size < used) if used > 1 else 0
        steps = f"more than {measured:,}" if used > 2 * measured > 0 else f"about {used:,}"
        if self.stateless and self.longest == self.window:
            return (
                f"{window} cannot be judged, because carry=stateless forgets all before it: train with carry=stateful."
            )
        if self.longest <= self.window:
            return f"{window} is long enough: no target here has more than {self.longest:,} steps since a reset."
        alone, whole = (scores[size][self.objective] for size in (1, self.longest))
        if used == 1:
            longer = min(_WINDOWS * self.window, self.longest)
            return (
                f"{window} taught the model little or no use of its state, which lowers the loss by under "
                f"{MIN_GAIN:.0%} ({self.objective} {alone:.4g} with 1 step of context, and {whole:.4g} with all): "
                f"train longer or, if the task needs memory, try batching.window={longer}."
            )
        beyond = f"{self.curves.beyond(self.window):.0%} of the gradient lies beyond the window"
        if used <= self.window:
            return (
                f"{window} covers what this model has learned: it uses {steps} steps of context, so keep it unless "
                f"you expect a longer dependence ({beyond}, which shows only what the state could carry)."
            )
        cut = scores[self.window][self.objective]
        return (
            f"{window} may be too short: the model uses {steps} steps of context ({self.objective} {cut:.4g} with "
            f"{self.window:,}, and {whole:.4g} with all) and {beyond}; try batching.window={min(used, 2 * measured)}."
        )


def measure_truncation(
    model: TrainedModel, sequences: list[Sequence], lags: int | None, seed: int
) -> tuple[Truncation | None, str]:
    """Measure a run on `sequences`. Returns the verdict too, or only the reason why there is none."""
    scorer = model.scorer
    none = "There is no reach or context"
    if not scorer.model.architecture.causal:
        block = model.saved.config.values["block"]["_target_"].rpartition(".")[2].lower()
        return None, f"{none}: block={block} reads whole sequences, and no window cuts them."
    try:
        curves = measure(scorer, sequences, lags or max(_WINDOWS * scorer.window, _MIN_LAGS), seed)
    except UserError as error:  # new data may hold a class that the model lacks, and still has gates
        return None, f"{none}. {error}"
    if curves is None:
        return None, f"{none}: they are measured at targets, and this data has none."
    objective = Objective.of(scorer.task, scorer.model.head, model.saved.config.trainer.objective).name
    found = Truncation(curves, scorer.window, objective, isinstance(scorer.carry, Stateless), model.task.context_steps)
    return found, found.verdict()
