"""Group the runs that differ only by seed, and find the settings that tell the groups apart."""

from __future__ import annotations

import ast
import hashlib
import shlex
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from seqexp.comparison.directions import direction
from seqexp.comparison.intervals import Difference
from seqexp.config.defaults import flatten
from seqexp.config.identity import RESUMABLE, comparable
from seqexp.config.run_config import GROUPS
from seqexp.config.settings import bare_key
from seqexp.data.dataset import SPLITS
from seqexp.runs import migrate
from seqexp.runs.checksums import Checksums
from seqexp.runs.format import CONFIG
from seqexp.tracking.records import Record

Parameters = dict[str, str]

DIGEST_KEYS = ("code", "data.checksum")
"""The settings that tell apart the runs before and after an edit."""
_SPELLINGS = {"data.time_format", "data.decimal", "data.thousands"}
"""How a file spells its values is no setting, unless it was typed. The checksums tell whether the values differ."""


@dataclass(eq=False)
class Group:
    """The runs that differ only by seed."""

    settings: dict[str, Any]
    """Those in which it differs from other groups."""
    parameters: Parameters
    records: list[Record]
    scored: list[Record]
    """The complete runs that have the metric, the best first."""
    metric: str
    lead: Difference | None = None
    """Over the next group. Positive is better, whatever the metric's direction."""
    against_baseline: Difference | None = None
    """Its mean less the baseline's."""
    tried: list[Group] = field(default_factory=list)
    """Where keys were tuned: the groups among which it is the best, itself included."""

    def values(self, metric: str | None = None) -> list[float]:
        """Each scored run's value of `metric`, by default the one that ranks."""
        scores = (record.score(metric or self.metric) for record in self.scored)
        return [score for score in scores if score is not None]

    def mean(self, metric: str | None = None) -> float | None:
        """The mean of `values`, if there are any."""
        values = self.values(metric)
        return statistics.mean(values) if values else None

    def std(self, metric: str | None = None) -> float | None:
        """The standard deviation of `values`, if there are two or more."""
        values = self.values(metric)
        return statistics.stdev(values) if len(values) > 1 else None

    def value(self, key: str) -> Any:
        """The value of a config key in its runs, whether it varies or not. None if they lack the key."""
        text = self.parameters.get(key, self.records[0].parameters.get(key))
        return None if text is None else _value(key, text)

    def by_seed(self) -> list[float]:
        """One value for each seed. A run is a function of its seed, so the same seed twice is no more evidence."""
        seeds = [record.parameters.get("seed") for record in self.scored]
        return list(dict(zip(seeds, self.values(), strict=True)).values())

    def ids(self, *statuses: str) -> list[str]:
        """The ids of the runs with one of these statuses, or PRUNED."""
        return [record.id for record in self.records if ("PRUNED" if record.pruned else record.status) in statuses]

    @property
    def width(self) -> int | None:
        """The width that `model.parameters` chose, if it was set."""
        widths = (record.parameters.get("model.hidden", "") for record in self.scored if _has_parameter_budget(record))
        return next((int(width) for width in widths if width.isdecimal()), None)


def cost(runs: Sequence[Record], metric: str) -> tuple[float, ...]:
    """What to sort by, for the best to come first: the runs' mean of `metric`, and on a tie of the validation loss."""
    return tuple(
        sign * statistics.mean(run.score(name) or 0.0 for run in runs)
        for sign, name in ((direction(metric, runs), metric), (1, "valid/loss"))
    )


def group_runs(records: Sequence[Record], metric: str) -> list[Group]:
    """The groups, in the order of their first runs."""
    parameters = [_parameters(record) for record in records]
    first_paths: dict[tuple[Any, ...], Parameters] = {}
    for record, params in zip(records, parameters, strict=True):  # the same data is one setting, wherever it lay
        checksums = [record.checksums.get(split) for split in SPLITS]
        if any(checksums):
            paths = {f"data.{split}": params[f"data.{split}"] for split in SPLITS if f"data.{split}" in params}
            params |= first_paths.setdefault((*checksums, *paths), paths)
    versions = _data_digests(records)
    if _data_was_edited(records, parameters, versions):
        for record, params in zip(records, parameters, strict=True):
            if record.checksums:
                params["data.checksum"] = versions[record.id]
    shown = _varying(parameters, _typed_keys(records))
    groups: dict[frozenset[tuple[str, str]], Group] = {}
    for record, params in zip(records, parameters, strict=True):
        settings = {key: _value(key, params[key]) for key in shown if key in params}
        groups.setdefault(frozenset(params.items()), Group(settings, params, [], [], metric)).records.append(record)
    for group in groups.values():
        scored = (record for record in group.records if record.complete and record.score(metric) is not None)
        group.scored = sorted(scored, key=lambda run: cost([run], metric))
    return list(groups.values())


def _data_was_edited(records: Sequence[Record], parameters: Sequence[Parameters], versions: dict[str, str]) -> bool:
    """Whether two runs read their data in the same way, and got other values."""
    digests: dict[frozenset[tuple[str, Any]], str] = {}
    for record, params in zip(records, parameters, strict=True):
        if not record.checksums:
            continue
        if any(key.startswith("data.args") for key in params):
            # A generator may give each seed's run other data. A sweep repeats a whole trial only after an edit.
            reading = params | {"seed": record.parameters.get("seed", "")}
        else:
            relevant = ("data", "task", "head", "init_from", "code")
            reading = {key: value for key, value in params.items() if key.startswith("data.") or key in relevant}
        if digests.setdefault(frozenset(reading.items()), versions[record.id]) != versions[record.id]:
            return True
    return False


def _data_digests(records: Sequence[Record]) -> dict[str, str]:
    """By the id of each run that read its data. Times and ids count if all of these runs have their checksums."""
    checksums = {record.id: Checksums.of_tags(record.tags) for record in records if record.checksums}
    with_index = all(own.index for own in checksums.values())
    texts = {run_id: repr(own if with_index else own.values) for run_id, own in checksums.items()}
    return {run_id: hashlib.sha256(text.encode()).hexdigest()[:12] for run_id, text in texts.items()}


def _parameters(record: Record) -> Parameters:
    """Those that make a group. MLflow cannot change one, so the limits of an extended run are in its config alone."""
    parameters = migrate.parameters(record.parameters, record.tags, record.format)
    if record.tags.get("extended"):
        parameters |= {key: value for key, value in stored_values(record).items() if key in RESUMABLE}
    parameters |= dict.fromkeys((_SPELLINGS & parameters.keys()) - set(_typed_keys([record])), "None")
    ignored = ("seed", "model.hidden") if _has_parameter_budget(record) else ("seed",)
    return {key: value for key, value in comparable(parameters).items() if key not in ignored}


def stored_values(record: Record) -> dict[str, Any]:
    """The run's stored config, flat. Empty if the file is out of reach or damaged."""
    with suppress(Exception):
        if path := record.run.fetch(CONFIG):
            return flatten(yaml.safe_load(path.read_text("utf-8")))
    return {}


def _has_parameter_budget(record: Record) -> bool:
    """Then its width is no setting: it follows from `model.parameters`."""
    return record.parameters.get("model.parameters", "None") != "None"


def _typed_keys(records: Sequence[Record]) -> list[str]:
    keys = []
    for record in records:
        with suppress(ValueError):  # a command that was too long for its tag
            words = shlex.split(record.tags.get("command", ""))
            keys += [bare_key(word.partition("=")[0]) for word in words if "=" in word]
    return list(dict.fromkeys(keys))


def _varying(runs: Sequence[Parameters], typed: Sequence[str]) -> list[str]:
    """The keys that differ, less those that only follow from another: the LSTM's forget_bias from cell=lstm."""

    def column(key: str) -> list[str | None]:
        return [run.get(key) for run in runs]

    def follows(key: str, cause: str) -> bool:
        named = cause in ("exp", key.split(".")[0]) or (cause == "data" and key.split(".")[0] in GROUPS)
        named |= key == "code" and cause in (*GROUPS, "model.cells")
        named |= cause == "model.cells" and key.split(".")[0] in ("cell", "cells")
        decided = len(set(zip(column(cause), column(key), strict=True))) == len(set(column(cause)))
        return (named and decided) or (key, cause) == ("data.fit_lanes", "batching.size")

    keys = dict.fromkeys([*typed, "exp", *GROUPS, *sorted({key for run in runs for key in run})])
    shown: list[str] = []
    for key in keys:
        if len(set(column(key))) > 1:
            asked = key in typed and len(set(column(key)) - {None}) > 1
            if asked or not any(follows(key, cause) for cause in shown):
                shown.append(key)
    return shown


def _value(key: str, text: str) -> Any:
    """A parameter is the `str` of its value."""
    if key not in (*GROUPS, "exp", "init_from", *DIGEST_KEYS):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(text)
            if str(value) == text and isinstance(value, int | float | list | None):
                return value
    return text
