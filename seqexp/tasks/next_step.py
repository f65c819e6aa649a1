"""`task=next_step`: the plain model of a series, for studying cells, carry policies and gates."""

from __future__ import annotations

from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.tasks.forecast.horizon import HorizonTask
from seqexp.tasks.forecast.naive import naive_rmse
from seqexp.tasks.forecast.ridge import ridge_rmse
from seqexp.tasks.forecast.seasonality import calendar_seasons
from seqexp.tasks.task import Baseline


class NextStep(HorizonTask):
    """Predict the next `horizon` steps of some columns. The cell's state is the model's only memory."""

    name = "next_step"
    target_role = "future"
    advice = "One scale for all steps fails on a trend, and on series of unlike sizes. Try task=forecast."

    def fit(self, dataset: Dataset) -> Encoding:
        if dataset.known:
            raise UserError(
                "task=next_step reads no future values, so data.known and data.calendar have no effect on it. "
                "Use task=forecast, or leave them out."
            )
        return super().fit(dataset)

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        horizon = self.encoding.horizon
        for name, split in (("valid", dataset.valid), ("test", dataset.test)):
            leads = (self.last_known_step(sequence) + 1 - max(sequence.warmup, 1) for sequence in split)
            farthest = max(leads, default=0)
            if 0 < farthest < horizon:
                dataset.warnings.append(
                    f"The {name} split has at most {farthest} steps of a series, so leads beyond that are not scored. "
                    f"To score all, hold out more: for files, with data.{name}_steps={horizon}."
                )

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        scores = {"last_value": naive_rmse(self, test, 1), "ridge": ridge_rmse(self, train, test)}
        seasons = calendar_seasons(train) if self.season == "auto" else [self.season]
        if seasons:
            scores["seasonal_naive"] = naive_rmse(self, test, seasons[0])
        return [Baseline(name, "rmse", score) for name, score in scores.items() if score is not None]
