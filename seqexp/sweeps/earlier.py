"""The runs that a sweep has from earlier commands: which trial each one is, and which settings they hand on.

A run is a trial's if it has the trial's whole config, its code and its data.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from seqexp.config.identity import digest, has_effect
from seqexp.config.run_config import Config
from seqexp.config.settings import bare_key
from seqexp.errors import SourceFailed, UserError
from seqexp.experiment.preparation import first_weights
from seqexp.runs.checksums import Checksums
from seqexp.runs.format import FORMAT
from seqexp.runs.saved import Saved
from seqexp.sweeps.job import silence
from seqexp.sweeps.trial import Trial
from seqexp.sweeps.workers import Workers
from seqexp.tracking.records import TRIAL_TAG, Record, sweep_records
from seqexp.tracking.store import Store


@dataclass
class EarlierRun:
    """A run of the sweep."""

    record: Record
    trust: bool

    @cached_property
    def overrides(self) -> dict[str, str]:
        """Those of its command, by key. They are only ever compared: a tag can be altered."""
        try:
            return by_key(shlex.split(self.record.tags.get("command", "")))
        except ValueError:  # the command was too long for its tag
            return {}

    @cached_property
    def saved(self) -> Saved | None:
        """None if it ended before it had stored its config, or if its files are out of reach."""
        try:
            return Saved.of(self.record.run, self.trust)
        except UserError:
            return None

    @cached_property
    def config(self) -> Config:
        """What it was asked for: its stored config, with the values from before the data resolved any."""
        assert self.saved
        return self.saved.config.changed(self.saved.manifest.unresolved)


class EarlierRuns:
    """The runs that the sweep `name` has, in the store and the experiment of `config`. Looking makes neither."""

    def __init__(self, name: str | None, config: Config) -> None:
        self.runs = [EarlierRun(record, config.keys.trust) for record in _records(name, config)] if name else []
        self._by_tag: dict[str, list[EarlierRun]] = defaultdict(list)
        self._by_settings: dict[str, list[EarlierRun]] = defaultdict(list)
        self._without_files: list[EarlierRun] = []
        self._data: dict[str, Checksums | None] = {}
        for run in self.runs:
            self._by_tag[run.record.tags[TRIAL_TAG]].append(run)
            if not run.saved:
                if run.record.format < FORMAT or run.record.status == "FINISHED":
                    self._without_files.append(run)
            elif run.record.format < FORMAT or not run.saved.manifest.environment:  # only the tag knows their values
                self._by_settings[digest(run.config.values)].append(run)

    def nearest(self, overrides: Sequence[str]) -> EarlierRun | None:
        """The earliest of the runs whose commands are most like these overrides."""
        typed = by_key(overrides)

        def similarity(run: EarlierRun) -> tuple[int, int]:
            return len(run.overrides.items() & typed.items()), -len(run.overrides.keys() - typed.keys())

        return max((run for run in self.runs if run.saved), key=similarity, default=None)

    def of(self, trial: Trial) -> list[Record]:
        """The runs with the trial's config and code, whatever their data.

        A tag digests the config as its release stored it, so a run is also known by its migrated config.
        """
        typed = by_key(trial.overrides)
        runs = self._by_tag[trial.key] + self._by_settings[digest(trial.config.to_store())]
        runs += [run for run in self._without_files if run.overrides == typed]
        records = {run.record.id: run.record for run in runs}
        codes = (None, trial.config.code.digest)
        return [record for record in records.values() if record.parameters.get("code") in codes]

    def on_other_data(self, trials: Iterable[Trial], pool: Workers) -> set[str]:
        """The ids of the runs `of` these trials whose data has since changed.

        A worker reads the data, for the driver may not have the files. It does so only for trials that have run.
        """
        ids = set()
        for trial in trials:
            stored = {record.id: Checksums.of_tags(record.tags) for record in self.of(trial) if record.checksums}
            if not stored:
                continue
            config = trial.config
            horizon = config.values["task"].get("horizon")  # a default test may follow it
            reading = repr([config.values["data"], config.task.name, horizon, config.keys.init_from])
            if reading not in self._data:
                self._data[reading] = pool.submit(_current_checksums, config, list(stored.values())).result()
            if current := self._data[reading]:
                ids |= {run_id for run_id, checksums in stored.items() if checksums.changed_in(current)}
        return ids


def by_key(arguments: Iterable[str]) -> dict[str, str]:
    """The value that these arguments give to each key that bears on what a run learns."""
    pairs = (argument.partition("=") for argument in arguments if not argument.startswith("-"))
    return {bare_key(key): value for key, equals, value in pairs if equals and has_effect(bare_key(key))}


def _records(name: str, config: Config) -> list[Record]:
    try:
        store = Store(config.tracking)
    except UserError:  # there is none yet. Any other fault shows when the sweep starts
        return []
    records = [record for record in sweep_records(store, name) if TRIAL_TAG in record.tags]
    experiment_name = cache(lambda experiment_id: store.client.get_experiment(experiment_id).name)
    return [record for record in records if experiment_name(record.experiment_id) == config.tracking.experiment]


def _current_checksums(config: Config, stored: Sequence[Checksums]) -> Checksums | None:
    """None if they tell nothing: a generator has failed, or gives other data at every call."""
    with suppress(SourceFailed), silence():
        current = _read_checksums(config)
        if any(not checksums.changed_in(current) for checksums in stored) or current == _read_checksums(config):
            return current
    return None


def _read_checksums(config: Config) -> Checksums:
    dataset = config.read(encoding=first_weights(config)[0])
    if dataset.stream:
        dataset.stream.close()
    return Checksums.of(dataset)
