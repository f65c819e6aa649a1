"""Find the earlier runs of a sweep whose data has since changed.

A run is a trial's if it has the trial's config, code and data. Each run holds the checksums of its data, so those are
compared with the data as it is now. That is read only for trials that have run before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from seqexp.config.run_config import Config
from seqexp.data.dataset import checksum
from seqexp.errors import SourceFailed
from seqexp.experiment.preparation import first_weights
from seqexp.sweeps.job import silence
from seqexp.sweeps.trial import FORMAT_1_TAG_LENGTH, Trial
from seqexp.sweeps.workers import Workers
from seqexp.tracking.records import TRIAL_TAG, Record

Checksums = dict[str, str]
"""By split."""


class DataVersions:
    """Holds the `earlier` runs against the data. A worker of `pool` reads it, for the driver may not have the files."""

    def __init__(self, earlier: Iterable[Record], pool: Workers) -> None:
        self.pool = pool
        self.by_tag: dict[str, list[Record]] = defaultdict(list)
        self.of_format_1: list[Record] = []
        for record in earlier:
            if record.checksums and (tag := record.tags.get(TRIAL_TAG)):
                (self.of_format_1 if len(tag) == FORMAT_1_TAG_LENGTH else self.by_tag[tag]).append(record)
        self.current: dict[str, Checksums | None] = {}

    def outdated(self, trials: Iterable[Trial]) -> set[str]:
        """The ids of the runs that have the config and code of one of these trials, and other data."""
        ids = set()
        for trial in trials:
            runs = [*self.by_tag[trial.key], *filter(trial.ran_as, self.of_format_1)]
            if runs and (current := self._read(trial, runs)):
                ids |= {run.id for run in runs if run.checksums != current}
        return ids

    def _read(self, trial: Trial, runs: Sequence[Record]) -> Checksums | None:
        config = trial.config
        reading = repr([config.values["data"], config.task.name, config.keys.init_from])
        if reading not in self.current:
            stored = [run.checksums for run in runs]
            self.current[reading] = self.pool.submit(_current_checksums, config, stored).result()
        return self.current[reading]


def _current_checksums(config: Config, stored: Sequence[Checksums]) -> Checksums | None:
    """None if they tell nothing: a generator has failed, or gives other data at every call."""
    with suppress(SourceFailed), silence():
        current = _checksums(config)
        if current in stored or current == _checksums(config):
            return current
    return None


def _checksums(config: Config) -> Checksums:
    dataset = config.read(encoding=first_weights(config)[0])
    if dataset.stream:
        dataset.stream.close()
    return {name: checksum(split) for name, split in dataset.splits.items()}
