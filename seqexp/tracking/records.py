"""What the store knows of many runs. It is all that a sweep's driver and workers share, and all that outlives them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from seqexp.tracking.charts import charts_link
from seqexp.tracking.run import Run, metric_key
from seqexp.tracking.server import HOST, USUAL_PORT
from seqexp.tracking.store import TRAINING_TAG, Store

TRIAL_TAG = "seqexp.trial"
"""A digest of the trial's config."""
DIRECTIONS_TAG = "seqexp.higher_is_better"
"""Those metrics of the run's head, as JSON. Reading them needs none of the user's code."""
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
    condition = _named(sweep) + (f" and tags.`{TRIAL_TAG}` = '{trial}'" if trial else "")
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


def how_to_see(store: Store, sweep: str, experiment_id: str) -> str:
    """Tell the user how to reach this sweep's charts in MLflow."""
    server = store.uri if store.is_server else f"http://{HOST}:{USUAL_PORT}"
    link = charts_link(store.client, server, experiment_id, _named(sweep))
    return link if store.is_server else f"start {store.how_to_see(experiment_id)} and open\n  {link}"


def _record(store: Store, found: Any) -> Record:
    return Record(Run(store.client, found))


def _named(sweep: str) -> str:
    """MLflow's filters cannot escape a quote, so a wildcard stands for whatever is not plain."""
    pattern = re.sub(r"[^A-Za-z0-9_.-]+", "%", sweep)
    return f"tags.sweep {'=' if pattern == sweep and '%' not in sweep else 'LIKE'} '{pattern}'"
