"""What a sweep varies, read from overrides in Hydra's grammar."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from seqexp.base.bounds import Count, Positive, Probability, Whole
from seqexp.config.overrides import for_hydra
from seqexp.config.settings import bare_key, key_list
from seqexp.config.text_keys import TextKeys
from seqexp.errors import UserError

MAX_TRIALS = 10_000
USUAL_TRIALS = 20

Point = dict[str, str]
"""A value for each key that varies, both as they are written in an override."""


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """What `train -m` searches, and for how long.

    Args:
        trials: Maximum number of trials, including pruned and failed ones. With neither limit set, it is 20.
        minutes: Start no new trials after this many minutes, counted across restarts.
        sampler: The Optuna sampler.
        seed: The sampler's random seed.
        startup: Random trials before TPE takes over.
        prune: Stop unpromising trials early.
        prune_after: The first validation at which a trial can be pruned.
        keep: Keep a trial while it ranks within this top fraction of completed trials.
        space: In a search file, the fixed and swept overrides. The command line takes precedence.
        tune: In a grid, keys to tune on the first seed. Only the best values get more seeds. See
            docs/sweeps.md#tuning-each-setting.
    """

    trials: Count | None = None
    minutes: Positive | None = None
    sampler: Literal["tpe", "random"] = "tpe"
    seed: Whole = 0
    startup: Count = 5
    prune: bool = True
    prune_after: Count = 2
    keep: Probability = 0.25
    space: dict[str, Any] | None = None
    tune: list[str] | str | None = None

    @property
    def tuned(self) -> tuple[str, ...]:
        """The keys that `tune` names."""
        return key_list(self.tune)


@dataclass(frozen=True)
class Choices:
    """An axis with a list of values."""

    values: tuple[str, ...]
    ordered: bool = False
    """They came from `range`, so adjacent values are alike."""

    def samples(self) -> Sequence[str]:
        """The values to check before the sweep starts."""
        return (self.values[0], self.values[-1]) if self.ordered else self.values


@dataclass(frozen=True)
class Interval:
    """A continuous axis, or one of integers if both its ends are integers."""

    low: float
    high: float
    log: bool

    def samples(self) -> Sequence[str]:
        """The values to check before the sweep starts: both ends."""
        return str(self.low), str(self.high)


@dataclass(frozen=True)
class Space:
    """The keys that a sweep varies, and those that it fixes."""

    fixed: tuple[str, ...]
    """The overrides that every trial gets."""
    axes: dict[str, Choices | Interval]

    @classmethod
    def read(cls, overrides: Sequence[str], from_file: Mapping[str, Any], loader: Any, keys: TextKeys) -> Space:
        """A key on the command line replaces the same key `from_file`, which is flat."""
        from hydra.core.override_parser.overrides_parser import OverridesParser

        lines = for_hydra([f"{key}={_override_value(value)}" for key, value in from_file.items()], keys, sweeping=True)
        parsed = OverridesParser.create(config_loader=loader).parse_overrides([*lines, *overrides])
        fixed = []
        axes = {}
        for name, override in {bare_key(override.get_key_element()): override for override in parsed}.items():
            if override.is_sweep_override():
                if name.split(".")[0] in ("search", "tracking", "resume", "trust", "hydra"):
                    raise UserError(f"{override.input_line}: a sweep has one {name}. Quote a value that has a comma.")
                axes[override.get_key_element()] = _axis(override)
            elif name.split(".")[0] != "search" and name != "tracking.sweep":
                fixed.append(override.input_line or "")
        return cls(tuple(fixed), axes)

    @property
    def has_interval(self) -> bool:
        """Whether an axis is continuous, which makes the sweep a search."""
        return any(isinstance(axis, Interval) for axis in self.axes.values())

    def admits(self, key: str, value: str) -> bool:
        """Whether a value from the store may be used. A tag can be altered, and an override can name code."""
        axis = self.axes[key]
        return value in axis.values if isinstance(axis, Choices) else bool(re.fullmatch(r"[-+.e\d]+", value))

    def grid(self) -> Iterator[Point]:
        """Every combination of the axes' values."""
        columns = [axis.values for axis in self.axes.values() if isinstance(axis, Choices)]
        size = math.prod(map(len, columns))
        if size > MAX_TRIALS:
            raise UserError(
                f"The grid has {size:,} trials, and the limit is {MAX_TRIALS:,}. Search it with search.trials=100."
            )
        return (dict(zip(self.axes, values, strict=True)) for values in itertools.product(*columns))

    def samples(self) -> Iterator[Point]:
        """Points that between them hold every choice, and both ends of every range."""
        first = {key: axis.samples()[0] for key, axis in self.axes.items()}
        yield first
        yield from (first | {key: value} for key, axis in self.axes.items() for value in axis.samples()[1:])


def _override_value(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(
            f"[{_override_value(item)}]" if isinstance(item, list) else _override_value(item) for item in value
        )
    return "null" if value is None else str(value)


def _axis(override: Any) -> Choices | Interval:
    if override.is_interval_sweep():
        sweep = override.value()
        if unknown := sweep.tags - {"log"}:
            raise UserError(f"{override.input_line}: there is no tag {min(unknown)}. The only one is log.")
        if not -math.inf < sweep.start < sweep.end < math.inf:
            raise UserError(f"{override.input_line}: give two finite ends, the lower first.")
        if sweep.tags and sweep.start <= 0:
            raise UserError(f"{override.input_line}: a log scale must start above 0.")
        return Interval(sweep.start, sweep.end, bool(sweep.tags))
    values = tuple(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    if not 0 < len(values) <= MAX_TRIALS:
        raise UserError(f"{override.input_line}: give from 1 to {MAX_TRIALS:,} values, or an interval(LOW, HIGH).")
    return Choices(tuple(dict.fromkeys(values)), override.is_range_sweep())
