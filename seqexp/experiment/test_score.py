"""A run's test score, beside its baselines'."""

from __future__ import annotations

import json
from dataclasses import replace

from seqexp.base.messages import log
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset
from seqexp.inference.spreadsheet import csv_bytes
from seqexp.tasks.task import Baseline, Columns
from seqexp.tracking.records import BASELINES_TAG
from seqexp.tracking.run import Run
from seqexp.training.metrics import Metrics, higher_is_better, prefixed
from seqexp.training.progress import Progress
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings


def limit_reached(limits: TrainerSettings, at: Progress) -> str:
    """The key that ended a run's training."""
    if limits.max_steps and at.step >= limits.max_steps:
        return "trainer.max_steps"
    return "trainer.max_targets" if limits.max_targets and at.targets >= limits.max_targets else "trainer.epochs"


def score_test(run: Run, scorer: Scorer, dataset: Dataset, cut_short: str | None) -> tuple[Metrics, list[str]]:
    """The `test/*` metrics with the baselines', and the warnings for a model that loses.

    The task's tables are stored. `cut_short` is the key that ended training while the model still improved.
    """
    scorer = replace(scorer, purpose="testing")
    head, task = scorer.model.head, scorer.task
    evaluator = task.evaluator(head, dataset.test)
    metrics = scorer.score(dataset.test, evaluator)
    if "perplexity" in metrics and type(scorer.carry) is not Stateful:
        stateful = replace(scorer, carry=Stateful(), purpose="testing with the state carried")
        metrics["perplexity_stateful"] = stateful.score(dataset.test)["perplexity"]
    if evaluator:
        _store(run, evaluator.tables())
    baselines = task.baselines(dataset.train, dataset.test)
    warnings = head.shortcomings(metrics, defeats(metrics, baselines, higher_is_better(task, head)))
    # A head disregards a baseline that is no measure of it, such as the majority's accuracy under class weights.
    judged = " ".join(head.shortcomings(metrics, [baseline.name for baseline in baselines]))
    run.set_tag(BASELINES_TAG, json.dumps({name: metric for name, metric, _ in baselines if name in judged}))
    if warnings and cut_short:
        smaller = ", or a smaller batching.size" if cut_short == "trainer.epochs" else ""
        more = f"Train again with more {cut_short}{smaller}."
        warnings.append(f"Its last validation was its best, so it may need more updates. {more}")
    if warnings and task.advice:
        warnings.append(task.advice)
    metrics |= {f"baseline/{baseline.name}": baseline.score for baseline in baselines}
    return prefixed("test", metrics), warnings


def defeats(metrics: Metrics, baselines: list[Baseline], higher_is_better: tuple[str, ...]) -> list[str]:
    """A plain sentence for each baseline that a model with these test `metrics` does not beat."""
    sentences = []
    for name, metric, score in baselines:
        own = metrics.get(metric)
        sign = -1 if metric in higher_is_better else 1
        if own is None or sign * own < sign * score or (sign < 0 and own == score == 1):  # no accuracy beats 1
            continue
        verdict = "does no better than" if own == score else "loses to"
        sentence = (
            f"The model {verdict} the {name.removesuffix(f'_{metric}')} baseline: "
            f"its test {metric} is {own:.4g}, and the baseline's is {score:.4g}."
        )
        if metric == "smape":
            sentence += " smape counts any miss of a 0 as 200, so judge data with zeros by mase."
        sentences.append(sentence)
    return sentences


def _store(run: Run, tables: dict[str, Columns]) -> None:
    import pandas as pd

    for name, columns in tables.items():
        with run.writing(name) as file:
            file.write(csv_bytes(pd.DataFrame(columns)))
    if tables:
        log.info(f"The test's tables are in {run.folder}: {', '.join(tables)}.")
