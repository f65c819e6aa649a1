"""From a point of a sweep to its trial."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from seqexp.base.passwords import stash_password
from seqexp.base.user_code import Code
from seqexp.config.defaults import flatten
from seqexp.config.overrides import retyped
from seqexp.config.run_config import Config
from seqexp.config.settings import bare_key, format_settings
from seqexp.errors import UserError
from seqexp.experiment.rerun import repeated
from seqexp.sweeps.earlier import EarlierRuns, by_key
from seqexp.sweeps.inheritance import inherited
from seqexp.sweeps.job import blaming
from seqexp.sweeps.multirun import Multirun
from seqexp.sweeps.space import Point
from seqexp.sweeps.trial import Trial
from seqexp.tracking.address import resolve_uri


class Composer:
    """Composes and checks the trials of one command. The config of its `first` point says where the sweep is stored."""

    def __init__(self, multirun: Multirun, first: Point) -> None:
        self.multirun = multirun
        self._compose_latest = lru_cache(1)(multirun.compose)  # the first point is asked for twice
        self._compose = cache(lambda overrides: self._compose_latest(overrides)[0])
        self._codes: dict[tuple[str, ...], Code] = {}
        """The user's modules as they were at the start, which every trial runs whatever is edited meanwhile."""
        with blaming(_name(first)):
            config = self._compose(self._overrides(first))
            _check_named_runs(config)
            config = repeated(config, self._overrides(first))
        self.earlier = EarlierRuns(multirun.name or config.tracking.sweep, config)
        self.kept: dict[str, Any] = {}
        """The settings that come from earlier runs, and would be otherwise in a new sweep."""

    def trial(self, point: Point) -> Trial:
        """Raises a UserError if its config has a mistake."""
        overrides = self._overrides(point)
        arguments = retyped(overrides, self.multirun.code_folders)
        with blaming(_name(point)):
            config, composed = self._compose_latest(overrides)
            _check_named_runs(config)
            config = repeated(config, overrides) if config.keys.rerun else self._inherit(config, overrides, arguments)
            if not config.code.stored:
                config = config.using(self._codes.setdefault(tuple(config.user_modules()), config.code))
            config.check()
        # A worker may have another working folder, and none of our environment.
        config = config.changed({"tracking.uri": stash_password(resolve_uri(config.tracking.uri))})
        return Trial(point, arguments, config, composed)

    def _overrides(self, point: Point) -> tuple[str, ...]:
        return (*self.multirun.space.fixed, *(f"{key}={value}" for key, value in point.items()))

    def _inherit(self, today: Config, overrides: Sequence[str], arguments: Sequence[str]) -> Config:
        """The trial's config, with the settings of the sweep's earlier runs for what its command leaves out."""
        run = self.earlier.nearest(arguments)
        if run is None:
            return today
        same = by_key(arguments).items() & run.overrides.items()
        unchanged = {key for key, value in same if "${" not in value}  # a variable may have another value by now
        config = inherited(today, overrides, run.config, unchanged, self._compose)
        usual = today.choices | flatten(today.values)
        for key, value in (config.choices | flatten(config.values)).items():
            if usual.get(key, value) != value and not key.endswith("_target_"):
                self.kept[key] = value
        return config


def _check_named_runs(config: Config) -> None:
    if config.keys.resume:
        raise UserError("resume= is for one run. A sweep goes on when it is given the same tracking.sweep again.")
    for key in ("rerun", "init_from"):
        if getattr(config.keys, key) == "last":
            raise UserError(f"{key}=last would name another run for each trial. Give the run's id.")


def _name(point: Point) -> str:
    return format_settings({bare_key(key): value for key, value in point.items()})
