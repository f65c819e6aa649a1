"""A run that must stay as it is goes on in a new run, which names it in the tag `resumed_from`."""

from __future__ import annotations

from dataclasses import replace

from seqexp.config.run_config import Config
from seqexp.experiment.lifecycle import Launch
from seqexp.experiment.origin import command_of
from seqexp.experiment.rerun import typed_keys
from seqexp.runs import migrate
from seqexp.runs.format import FORMAT
from seqexp.tracking.provenance import provenance
from seqexp.tracking.records import DIRECTIONS_TAG, Record
from seqexp.tracking.registry import versions_of
from seqexp.tracking.run import Run
from seqexp.tracking.store import TRAINING_TAG, Store

_INHERITED_TAGS = ("task", "objective", "data.checksum.", "data.index_checksum.", "exact", "extended", DIRECTIONS_TAG)
_CURVES = ("train/", "valid/", "gates/", "speed/")
"""The other metrics are scores of the origin's own weights."""


def reason_to_fork(store: Store, run: Run) -> str | None:
    """Why `resume` may not change this run, if it may not."""
    if owner := store.other_owner(run.tags):
        return f"belongs to {owner}"
    if versions := versions_of(run):
        return f"is registered as {versions[0]}"
    return None


def fork(origin: Run, step: int, config: Config, typed: Config, launch: Launch) -> tuple[Run, Config]:
    """A new run with the origin's curves up to `step`, and its config. `typed` is that of the command."""
    keys = typed_keys(launch.overrides)
    named = {name: getattr(typed.tracking, name) for name in ("experiment", "name") if f"tracking.{name}" in keys}
    tracking = replace(config.tracking, **named, sweep=typed.tracking.sweep)  # in the origin's it would count twice
    config = config.changed({"tracking": vars(tracking).copy()})
    tags = {
        key: value
        for key, value in migrate.tags(origin.tags, Record(origin).format).items()
        if key.startswith(_INHERITED_TAGS)
    }
    tags |= {TRAINING_TAG: str(FORMAT), "resumed_from": origin.id, **launch.tags}
    tags |= provenance(command_of(config, launch.overrides))
    if tracking.sweep:
        tags["sweep"] = tracking.sweep
    curves = [key for key in origin.record.data.metrics if key.startswith(_CURVES)]
    points = [point for key in curves for point in origin.client.get_metric_history(origin.id, key)]
    run = Store(tracking).start(config.run_name, tags)
    run.outbox.points += [
        (point.key, point.value, point.timestamp, point.step) for point in points if point.step <= step
    ]
    return run, config
