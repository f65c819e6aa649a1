"""`task=regression`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import Scale
from seqexp.errors import UserError
from seqexp.tasks.columns import ScoredSteps, fit_scale
from seqexp.tasks.numbers import NumberTask, rmse
from seqexp.tasks.task import Baseline


@dataclass(frozen=True, kw_only=True)
class Regression(ScoredSteps, NumberTask):
    """Predict numbers: one set a sequence, or one a step."""

    name = "regression"
    target_role = "number"

    def fit(self, dataset: Dataset) -> Encoding:
        inputs = self.fit_inputs(dataset, "numbers")
        labels, names = self.training_labels(dataset), dataset.label_names
        try:
            scale = fit_scale(dataset, labels, len(names))
        except ValueError:
            raise UserError(f"task={self.name} needs labels that are numbers. Use task=classification.") from None
        return replace(inputs, targets=names, target_scale=scale, last_only=self.last_only(dataset, labels))

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        mean_K = Scale.fit(self.scored_truth(train), len(self.encoding.targets)).mean
        score = rmse(block - mean_K for block in self.scored_truth(test))
        return [] if score is None else [Baseline("mean", "rmse", score)]
