"""A sweep's charts in MLflow's UI."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence

from seqexp.runs import migrate
from seqexp.tracking.charts import charts_link
from seqexp.tracking.records import DIRECTIONS_TAG, Record, sweep_condition
from seqexp.tracking.run import metric_key
from seqexp.tracking.server import running_ui
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


def sweep_link(store: Store, server: str, records: Sequence[Record]) -> str:
    """The link to the charts of a sweep's runs. The best come first, for the UI loads 100 runs at a time."""
    record = next((record for record in records if record.objective), records[0])
    objective = record.objective.removeprefix("valid/")
    higher_is_better = json.loads(migrate.tags(record.tags, record.format).get(DIRECTIONS_TAG, "[]"))
    order = (metric_key(f"best/{objective}"), objective.partition("/")[0] not in higher_is_better)
    return charts_link(store.client, server, record.experiment_id, sweep_condition(record.tags["sweep"]), order)


def how_to_see(store: Store, records: Sequence[Record]) -> str:
    """The link to a sweep's charts if a UI serves the store, or else the command that starts one and prints it."""
    server = store.uri if store.is_server else running_ui(store)
    if server:
        return sweep_link(store, server, records)
    overrides = [f"tracking.sweep={records[0].tags['sweep']}"]
    if store.settings.experiment != TrackingSettings.experiment:  # another experiment may have a sweep of that name
        overrides.append(f"tracking.experiment={store.settings.experiment}")
    return f"python -m seqexp.ui {shlex.join(overrides)}{store.override}"
