"""A run's test score, beside its baselines'."""

from __future__ import annotations

from dataclasses import replace

from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset
from seqexp.data.encoding import Encoding
from seqexp.inference.spreadsheet import csv_bytes
from seqexp.tasks.forecast.backtest import Backtest, backtest_of
from seqexp.tasks.forecast.naive import naive_backtest
from seqexp.tasks.forecast.ridge import score_baselines
from seqexp.tracking.run import Run
from seqexp.training.metrics import Metrics, prefixed
from seqexp.training.progress import Progress
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings


def limit_reached(limits: TrainerSettings, at: Progress) -> str:
    """The key that ended a run's training."""
    if limits.max_steps and at.step >= limits.max_steps:
        return "trainer.max_steps"
    return "trainer.max_targets" if limits.max_targets and at.targets >= limits.max_targets else "trainer.epochs"


def score_test(run: Run, scorer: Scorer, dataset: Dataset, cut_short: str | None) -> tuple[Metrics, list[str]]:
    """The `test/*` metrics with the baselines', and the warnings for a model that loses. A backtest is stored.

    `cut_short` is the key that ended training while the model still improved.
    """
    scorer = replace(scorer, purpose="testing")
    head, encoding = scorer.model.head, scorer.model.encoding
    backtest = backtest_of(encoding, dataset.test)
    metrics = scorer.score(dataset.test, backtest)
    if "perplexity" in metrics and type(scorer.carry) is not Stateful:
        stateful = replace(scorer, carry=Stateful(), purpose="testing with the state carried")
        metrics["perplexity_stateful"] = stateful.score(dataset.test)["perplexity"]
    if backtest:
        _store(run, backtest)
    baselines = score_baselines(dataset.train, dataset.test, encoding)
    lost = head.defeats(metrics, baselines)
    return prefixed("test", metrics | prefixed("baseline", baselines)), lost and lost + _cures(encoding, cut_short)


def _cures(encoding: Encoding, cut_short: str | None) -> list[str]:
    cures = []
    if cut_short:
        smaller = ", or a smaller batching.size" * (cut_short == "trainer.epochs")
        more = f"Train again with more {cut_short}{smaller}."
        cures.append(f"Its last validation was its best, so it may need more updates. {more}")
    if encoding.horizon and not encoding.looks_back:
        cures.append("One scale for all steps fails on a trend, and on series of unlike sizes. Try +exp=forecast.")
    return cures


def _store(run: Run, backtest: Backtest) -> None:
    import pandas as pd

    naive = naive_backtest(backtest.sequences, backtest.encoding, backtest.encoding.season)
    for name, table in {"series": Backtest.by_series, "leads": Backtest.by_lead}.items():
        own, others = table(backtest), table(naive)
        beside = {f"seasonal_naive_{metric}": others[metric] for metric in ("rmse", "mae", "smape", "mase")}
        with run.writing(f"backtest/{name}.csv") as file:
            file.write(csv_bytes(pd.DataFrame(own | beside)))
