"""Draw trials and prune them, with Optuna. Each study is built afresh from the store, so there is no other database."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.trial import TrialState, create_trial

from seqexp.comparison.directions import direction
from seqexp.sweeps.space import Choices, Interval, Point, SearchSettings, Space
from seqexp.tracking.claim import SILENT_SECONDS
from seqexp.tracking.records import DRAWN_TAG, Record, sweep_records
from seqexp.tracking.store import Store
from seqexp.training.settings import TrainerSettings

_DRAWS, _MODELLED_DRAWS = 200, 10
_FEWEST_COMPLETE = 3
_REFRESH_SECONDS = 2

optuna.logging.set_verbosity(optuna.logging.ERROR)


def proposals(
    space: Space, settings: SearchSettings, history: Sequence[tuple[Point, Record | None]]
) -> Iterator[Point]:
    """Points for the next trial, of which the caller takes the first that is new. A running trial has no record.

    They depend on the seed and the history alone, so a resumed search goes on as an undisturbed one would.
    """
    seed = int(np.random.SeedSequence([settings.seed, len(history)]).generate_state(1)[0])
    distributions = {key: _distribution(axis) for key, axis in space.axes.items()}
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):  # as older Optunas call the liar
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.startup, constant_liar=True)
    study = optuna.create_study(sampler=sampler)
    for point, record in history:
        with suppress(ValueError):  # it lies outside a space that was narrowed since
            values = {key: _to_optuna(space.axes[key], point[key]) for key in point.keys() & space.axes.keys()}
            known = {key: distributions[key] for key in values}
            study.add_trial(create_trial(params=values, distributions=known, **_outcome(record)))
    for draw in range(_DRAWS):
        if draw == (_MODELLED_DRAWS if settings.sampler == "tpe" else 0):
            study.sampler = optuna.samplers.RandomSampler(seed)
        drawn = study.ask(distributions).params
        yield {key: _from_optuna(axis, drawn[key]) for key, axis in space.axes.items()}


@dataclass
class Pruner:
    """Stops a trial whose best validation so far is not among the best `search.keep` of the complete trials there.

    Validations are matched by their number and not by their step, for a search may vary the batch or the window.
    """

    store: Store
    sweep: str
    key: str
    settings: SearchSettings
    trainer: TrainerSettings
    codes: frozenset[str | None] = frozenset({None})
    """The digests of the code that the search runs. A trial of any other is no rival."""
    outdated: frozenset[str] = frozenset()
    """The ids of the runs whose data has since changed, which are no rivals either."""

    def __post_init__(self) -> None:
        self.experiment_id = self.store.experiment_id()
        self.others: dict[str, list[float]] = {}
        self.own: dict[int, float] = {}
        self.sign = 0
        self.refreshed = -math.inf

    def __call__(self, step: int, value: float) -> bool:
        if time.monotonic() - self.refreshed > _REFRESH_SECONDS:
            try:
                with self.store.client.retry_for(0):
                    self._refresh()
            except Exception:  # an outage is for the run to notice, and should not hold it up at each validation
                self.refreshed = time.monotonic() + SILENT_SECONDS
        self.own[step] = value
        curve = [self.sign * self.own[at] for at in sorted(self.own) if at <= step]
        if not self.sign or self._is_last(step, len(curve)):
            return False
        rule = optuna.pruners.PercentilePruner(
            100 * self.settings.keep, _FEWEST_COMPLETE, self.settings.prune_after - 1
        )
        study = optuna.create_study(pruner=rule)
        for other in self.others.values():
            study.add_trial(create_trial(value=min(other), intermediate_values=dict(enumerate(other))))
        trial = study.ask()
        for number, cost in enumerate(curve):
            trial.report(cost, number)
        return trial.should_prune()

    def _is_last(self, step: int, validations: int) -> bool:
        """Then pruning would save nothing."""
        limits = self.trainer
        by_epoch = not (limits.validate_steps or limits.validations or limits.epochs == "auto")
        expected = limits.epochs if by_epoch else max(map(len, self.others.values()), default=0)
        return validations >= expected or step >= (limits.max_steps or math.inf)

    def _refresh(self) -> None:
        if not self.sign:  # a resumed trial has a curve already
            own = self._records(self.key)[-1]
            self.own = own.curve(own.objective) | self.own
            self.sign = direction(own.objective, [own])
        for record in self._records():
            new = record.complete and DRAWN_TAG in record.tags and record.id not in self.others
            if not new or record.parameters.get("code") not in self.codes:
                continue
            if curve := record.curve(record.objective):
                self.others[record.id] = [self.sign * value for value in curve.values()]
        self.refreshed = time.monotonic()

    def _records(self, key: str | None = None) -> list[Record]:
        records = sweep_records(self.store, self.sweep, key, self.experiment_id)
        return [record for record in records if record.id not in self.outdated]


def _outcome(record: Record | None) -> dict[str, Any]:
    if record is None:
        return {"state": TrialState.RUNNING}
    score = record.score(record.objective) if record.status == "FINISHED" else None
    if score is None:  # told of a failure, TPE would learn nothing, and draw there again
        return {"state": TrialState.PRUNED}
    cost = direction(record.objective, [record]) * score
    return {"state": TrialState.PRUNED, "intermediate_values": {0: cost}} if record.pruned else {"value": cost}


def _distribution(axis: Choices | Interval) -> Any:
    if isinstance(axis, Choices):
        return IntDistribution(0, len(axis.values) - 1) if axis.ordered else CategoricalDistribution(axis.values)
    return (IntDistribution if isinstance(axis.low, int) else FloatDistribution)(axis.low, axis.high, log=axis.log)


def _to_optuna(axis: Choices | Interval, text: str) -> Any:
    if isinstance(axis, Choices):
        return axis.values.index(text) if axis.ordered else text
    return type(axis.low)(text)


def _from_optuna(axis: Choices | Interval, value: Any) -> str:
    if isinstance(axis, Choices):
        return axis.values[value] if axis.ordered else value
    # Runs are named after their values, so keep only the digits that resolve a thousandth or so of the interval.
    scale = min(value, axis.high - axis.low) if axis.log else axis.high - axis.low
    return str(min(max(round(value, 2 - math.floor(math.log10(scale))), axis.low), axis.high))
