"""What the store knows of many runs. It is all that a sweep's driver and workers share, and all that outlives them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from seqexp.base.messages import log
from seqexp.errors import UserError
from seqexp.tracking.run import Run, metric_key
from seqexp.tracking.store import TRAINING_TAG, Store

TRIAL_TAG = "seqexp.trial"
"""A digest of the trial's config."""
DIRECTIONS_TAG = "seqexp.higher_is_better"
"""Those metrics of the run's head, as JSON. Reading them needs none of the user's code."""
BASELINES_TAG = "seqexp.baselines"
"""By the name of each baseline that the run is judged against, the metric that it is scored in, as JSON."""
DRAWN_TAG = "seqexp.drawn"
"""What a search drew for the trial, as JSON."""
TUNED_TAG = "seqexp.tuned"
"""The keys of its sweep's `search.tune`, as JSON."""
ELAPSED_TAG = "seqexp.elapsed"
"""The seconds that its search had used when the trial ended."""
_CHECKSUM = "data.checksum."


@dataclass(frozen=True)
class Record:
    """A run, as it was when it was looked up."""

    run: Run

    @property
    def id(self) -> str:
        """The run's id."""
        return self.run.id

    @property
    def status(self) -> str:
        """RUNNING, FINISHED, FAILED or KILLED."""
        return self.run.record.info.status

    @property
    def experiment_id(self) -> str:
        """The id of its MLflow experiment."""
        return self.run.record.info.experiment_id

    @property
    def tags(self) -> dict[str, str]:
        """The run's tags."""
        return self.run.tags

    @property
    def format(self) -> int:
        """The format in which it began, and so that of its parameters and tags."""
        return int(self.tags[TRAINING_TAG])

    @property
    def parameters(self) -> dict[str, str]:
        """The run's parameters, as text."""
        return self.run.record.data.params

    @property
    def checksums(self) -> dict[str, str]:
        """Of each split of its data. Empty if the run failed before it had read any."""
        return {key.removeprefix(_CHECKSUM): value for key, value in self.tags.items() if key.startswith(_CHECKSUM)}

    @property
    def pruned(self) -> bool:
        """Whether a search stopped it early."""
        return self.tags.get("pruned") == "true"

    @property
    def complete(self) -> bool:
        """Whether it finished without being pruned."""
        return self.status == "FINISHED" and not self.pruned

    @property
    def objective(self) -> str:
        """The metric that chose its best weights, as in valid/perplexity."""
        return self.tags.get("objective", "")

    def score(self, metric: str) -> float | None:
        """The metric's last value, but for `valid/*` its value at the run's best point."""
        metrics, metric = self.run.record.data.metrics, metric_key(metric)
        value = metrics.get(re.sub("^valid/", "best/", metric), metrics.get(metric))
        return value if value is not None and math.isfinite(value) else None

    def curve(self, metric: str) -> dict[int, float]:
        """By step, in order."""
        history = self.run.client.get_metric_history(self.id, metric_key(metric))
        return dict(sorted((point.step, point.value) for point in history))

    def discard_if_empty(self) -> bool:
        """Set aside a run that ended before its first step. Returns whether it was one."""
        return self.run.discard_if_empty()

    def forget_error(self) -> None:
        """Remove the tag that an earlier, failed attempt left."""
        if "error" in self.run.client.get_run(self.id).data.tags:
            self.run.client.delete_tag(self.id, "error")


def sweep_records(store: Store, sweep: str, trial: str | None = None, experiment_id: str | None = None) -> list[Record]:
    """The sweep's runs, the earliest first. `trial` is a value of TRIAL_TAG."""
    condition = sweep_condition(sweep) + (f" and tags.`{TRIAL_TAG}` = '{trial}'" if trial else "")
    records = [_record(store, found) for found in store.search(condition)]
    return [
        record
        for record in reversed(records)
        if record.tags["sweep"] == sweep and experiment_id in (None, record.experiment_id)
    ]


def latest_sweeps(store: Store) -> list[str]:
    """Their names: the caller's own first, and the latest first."""
    runs = [found.data.tags for found in store.search("tags.sweep LIKE '%'", limit=200)]
    runs.sort(key=lambda tags: store.other_owner(tags) is not None)
    return list(dict.fromkeys(tags["sweep"] for tags in runs))


def find_sweep(store: Store, name: str, key: str = "sweep") -> list[Record]:
    """The runs of the sweep that the user named in `key`, by its name or as `last`. They are of one experiment."""
    latest = next(iter(latest_sweeps(store)), name) if name == "last" else name
    records = sweep_records(store, latest)
    if not records:
        known = latest_sweeps(store)[:8]
        cure = f"The latest are {', '.join(known)}." if known else "Run one with train -m, or check tracking.uri."
        raise UserError(f"{key}={name}: there is no such sweep in {store.uri}. {cure}")
    if len({record.experiment_id for record in records}) == 1:
        return records
    experiment = store.client.get_experiment_by_name(store.settings.experiment) if name != "last" else None
    chosen = [record for record in records if experiment and record.experiment_id == experiment.experiment_id]
    which = f"that of tracking.experiment={store.settings.experiment}" if chosen else "the latest"
    log.warning(f"Several experiments have a sweep {latest}. This is {which}.")
    return chosen or [record for record in records if record.experiment_id == records[-1].experiment_id]


def sweep_condition(sweep: str) -> str:
    """MLflow's filter for a sweep's runs. It cannot escape a quote, so a wildcard stands for whatever is not plain."""
    pattern = re.sub(r"[^A-Za-z0-9_.-]+", "%", sweep)
    return f"tags.sweep {'=' if pattern == sweep and '%' not in sweep else 'LIKE'} '{pattern}'"


def _record(store: Store, found: Any) -> Record:
    return Record(Run(store.client, found))
