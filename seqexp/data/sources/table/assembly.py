"""Put a table's parts together: into a Dataset for training, or into sequences for a trained run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.base.quoting import listing, quoted
from seqexp.data.calendar_inputs import LEVELS, calendar_names, calendar_values
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table import columns
from seqexp.data.sources.table.backtest import cut_in_time, known_ends, with_history
from seqexp.data.sources.table.columns import Levels, named
from seqexp.data.sources.table.cuts import filled_in, outlines
from seqexp.data.sources.table.formats.wide import long_settings
from seqexp.data.sources.table.grouping import Grouping, group
from seqexp.data.sources.table.numbers import Numbers
from seqexp.data.sources.table.reading import read_sheet
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, Sheet
from seqexp.data.splits import Splits, hold_out, missing_shares
from seqexp.errors import UserError


@dataclass(frozen=True)
class _Opened:
    """A table whose rows are grouped, and whose columns can be read step by step."""

    sheet: Sheet
    grouping: Grouping
    numbers: Numbers

    @classmethod
    def at(cls, place: Any, key: str, source: TableSettings, wanted: list[str], findings: Findings) -> _Opened:
        keys = source.listed("id") + source.listed("time")
        sheet = read_sheet(place, key, source, keys + wanted, findings)
        source = long_settings(source, sheet)
        if keys:  # with no id or time to miss, an empty row is a step whose values are missing
            sheet = columns.without_empty_rows(sheet, findings)
        if not len(sheet):
            raise UserError(f"{sheet.name} has no rows of data. Name a table that has some.")
        return cls(sheet, group(sheet, source, findings), Numbers(sheet, source, findings))

    def values(self, names: list[str], levels: Levels) -> np.ndarray:
        values = np.empty((self.grouping.bounds[-1], len(names)), order="F")  # it is filled column by column
        for name, column in zip(names, values.T, strict=True):
            if name in LEVELS and name not in self.sheet.columns:
                column[:] = calendar_values(self.grouping.local, [name])[:, 0]
            elif name in levels:
                column[:] = self.grouping.classes(columns.read_categories(self.numbers, name, levels[name]))
            else:
                self.grouping.gather(self.numbers.collect(name), column)
        return values

    def calendar(self, training: np.ndarray, earlier: Levels) -> Levels:
        """The calendar's features: those of an `earlier` run, or else those that suit the `training` steps."""
        names, clock = [name for name in earlier if name in LEVELS], self.grouping.clock
        if not names and self.grouping.dated and clock and clock.interval:
            names = calendar_names(clock.interval, np.ptp(self.grouping.local[training]).astype(float))
        self.numbers.findings.notes.append(f"Inputs from the calendar: {', '.join(names) or 'none suit the times'}.")
        return {name: LEVELS[name] for name in names}

    def ends(self, targets: list[str], others: list[str]) -> np.ndarray:
        """Each id's steps up to its last target. By default, any column of numbers but `others` is a target."""
        numbers, rows = Numbers(self.sheet, self.numbers.source, Findings()), np.arange(len(self.sheet))
        rest = (name for name in self.sheet.columns if name not in others and numbers.kind(name, rows) == "numbers")
        return known_ends(self.grouping, targets or rest, numbers.collect)

    def labels(self, names: list[str], classes: bool) -> np.ndarray | None:
        if not (names and classes):
            return self.values(names, {}) if names else None
        read = (columns.read_classes(self.sheet, name, self.numbers.source, self.numbers.findings) for name in names)
        return np.stack([self.grouping.classes(column) for column in read], axis=1)


def read_dataset(source: TableSettings, task: str, places: dict[str, Any], earlier: Levels) -> Dataset:
    """`places` holds each split's path, DataFrame or None. `earlier` are the levels of an earlier run."""
    findings = Findings()
    forecast, classes = task not in ("regression", "classification"), task == "classification"
    if not forecast and not source.listed("target"):
        raise UserError(f"task={task} needs a column to predict. Name it with data.target.")
    wanted = source.listed("features") + source.listed("target") + source.listed("categories") + source.listed("known")
    table = _Opened.at(places["train"], "data.train", source, wanted, findings)
    sheet, grouping, own = table.sheet, table.grouping, table.numbers.source
    features, targets, categories = (named(sheet, own, key) for key in ("features", "target", "categories"))
    known, keys = named(sheet, own, "known"), named(sheet, own, "id") + named(sheet, own, "time")
    for key, inputs in (("categories", categories), ("known", known)):
        if both := [name for name in targets if name in inputs]:
            raise UserError(f"{quoted(both[0])} is the data.target, and data.{key} is for inputs. Take it out there.")
    _check_roles(table, features, targets, forecast)
    if forecast and features and (source.history or known or source.calendar):  # the target's past is an input then
        features = list(dict.fromkeys(features + targets))
    labelled = [] if forecast and (not features or set(targets) <= set(features)) else targets

    given = {name: place for name, place in places.items() if name != "train" and place is not None}
    whole = outlines(grouping, table.labels(labelled, classes))
    ends = np.diff(grouping.bounds)
    if forecast and (known or source.calendar or source.history or source.placed("valid") or source.placed("test")):
        ends = table.ends(
            targets or [name for name in features if name not in known + categories], keys + known + categories
        )
    try:
        splits, facts = _divide(source, whole, grouping, ends, list(given), task, findings)
    except UserError as error:  # a warning may hold the true cause, such as the layout
        raise UserError("\n".join([str(error), *findings.warnings])) from None
    training = np.zeros(grouping.bounds[-1], bool)
    for outline in splits["train"]:
        training[outline.values[0] : outline.values[-1] + 1] = True
    if not features:
        features, facts["left_out"] = columns.default_features(
            table.numbers, keys + labelled, grouping.rows(training), targets * forecast + known
        )
    features = list(dict.fromkeys(features + categories + known))
    levels = {
        name: earlier.get(name) or columns.read_levels(table.numbers, name, grouping.rows(training))
        for name in features
        if name in categories
    }
    calendar = table.calendar(training, earlier) if source.calendar else {}
    features, known, levels = [*features, *calendar], [*known, *calendar], levels | calendar
    if (
        forecast
        and (inputs := [*levels, *known])
        and not (targets := targets or [one for one in features if one not in inputs])
    ):
        raise UserError(
            "Categories and known inputs cannot be forecast. Name a data.target, with task=classification for words."
        )
    values = table.values(features, levels)
    table.numbers.report()
    facts |= grouping.facts | _fills(values, grouping, sheet.name, findings)
    splits = {name: filled_in(split, grouping, values) for name, split in splits.items()}
    if not sheet.has_header:
        findings.habits["columns"] = str(len(sheet.columns))
    for name, place in given.items():
        split = _read_like(source, place, f"data.{name}", features, levels, labelled, classes, findings)
        past = [sequence for before in splits.values() for sequence in before]
        splits[name] = with_history(split, past, source, f"data.{name}", findings) if forecast else split
    if not forecast and facts["split"] == "sequence" and all(map(_has_one_label, splits["train"])):
        for sequence in (sequence for split in splits.values() for sequence in split if _has_one_label(sequence)):
            sequence.labels = sequence.labels[:1]  # type: ignore[index]
    return Dataset(
        splits["train"],
        splits.get("valid", []),
        splits.get("test", []),
        features=tuple(features),
        label_names=tuple(labelled),
        forecast=tuple(targets) if forecast else (),
        categories=levels,
        known=tuple(known),
        notes=findings.notes,
        warnings=findings.warnings,
        facts=facts,
        habits=findings.habits,
    )


def read_new(source: TableSettings, place: Any, key: str, encoding: Encoding, needs_labels: bool) -> list[Sequence]:
    """A table for a trained run, as one split."""
    findings = Findings(habits=dict(encoding.habits))
    labelled = list(encoding.targets) if encoding.target_features is None else []
    features, levels, classes = list(encoding.features), encoding.categories, encoding.task == "classification"
    sequences = _read_like(source, place, key, features, levels, labelled, classes, findings, needs_labels)
    if needs_labels and encoding.horizon and source.history:
        sequences = with_history(sequences, _past(source, encoding, findings), source, key, findings)
    for sequence in sequences:
        if encoding.last_only and _has_one_label(sequence):
            sequence.labels = sequence.labels[:1]  # type: ignore[index]
    for note in findings.notes:
        log.info(note)
    for warning in findings.warnings:
        log.warning(warning)
    return sequences


def _past(source: TableSettings, encoding: Encoding, findings: Findings) -> list[Sequence]:
    """The series that a run was trained and validated on, as its files have them."""
    places = {"train": source.train, "valid": source.valid}
    try:
        dataset = read_dataset(replace(source, valid_share=0, test_share=0), "forecast", places, encoding.categories)
        encoding.check_inputs(dataset)
    except UserError as error:
        findings.warnings.append(f"The series are scored without the training data's history: {error}")
        return []
    return dataset.train + dataset.valid


def _read_like(
    source: TableSettings,
    place: Any,
    key: str,
    features: list[str],
    levels: Levels,
    labelled: list[str],
    classes: bool,
    findings: Findings,
    needs_labels: bool = True,
) -> list[Sequence]:
    """A table that has the training data's columns, in any order."""
    read = [name for name in features if name not in LEVELS]
    table = _Opened.at(place, key, source, read + labelled, findings)
    sheet = table.sheet
    if read != features and not table.grouping.dated:
        raise UserError(f"{key}: this run reads the calendar, and {sheet.name} has no dates. Give each row its time.")
    if not needs_labels and not any(map(sheet.lookup, labelled)):
        labelled = []
    if absent := [name for name in read + labelled if not sheet.lookup(name)]:
        raise UserError(
            f"{key}: {sheet.name} lacks {listing(absent)}, which the training data has. "
            f"Its columns are {listing(list(sheet.columns), 30)}. Give it the columns of the training data."
        )
    if not sheet.has_header and len(sheet.columns) > int(findings.habits.get("columns", len(sheet.columns))):
        raise UserError(
            f"{key}: {sheet.name} has {len(sheet.columns)} columns, and the training data has "
            f"{findings.habits['columns']}. With no header they cannot be matched: give it the same columns."
        )
    own = {name: sheet.lookup(name) or name for name in features}
    values = table.values(list(own.values()), {own[name]: levels[name] for name in levels})
    if empty := [name for name, column in zip(features, values.T, strict=True) if np.isnan(column).all()]:
        findings.warnings.append(f"{sheet.name} has no value for {listing(empty)}: the training mean stands in.")
    _fills(values, table.grouping, sheet.name, findings)
    labels = table.labels([sheet.find(name, key) for name in labelled], classes)
    table.numbers.report()
    return filled_in(outlines(table.grouping, labels), table.grouping, values)


def _check_roles(table: _Opened, features: list[str], targets: list[str], forecast: bool) -> None:
    sheet = table.sheet
    if forecast:
        everywhere = np.arange(len(sheet) if targets else 0)
        texts = [name for name in targets if table.numbers.kind(name, everywhere) == "text"]
        if table.numbers.source.layout == "wide" and set(targets) - {"value"}:
            raise UserError("data.target is a label of each series. Use task=classification or task=regression.")
        if texts:
            raise UserError(
                f"data.target: {quoted(texts[0])} holds text, which cannot be forecast. Use task=classification."
            )
    elif both := [name for name in targets if name in features]:
        raise UserError(
            f"{quoted(both[0])} is in data.features and is the data.target, so the model would be shown the answer. "
            "Take it out of data.features, or predict its later values with task=forecast."
        )


def _divide(
    source: TableSettings,
    whole: list[Sequence],
    grouping: Grouping,
    ends: np.ndarray,
    given: list[str],
    task: str,
    findings: Findings,
) -> tuple[Splits, dict[str, Any]]:
    """The outlines of the splits that are not `given`, and the facts of the division."""
    placed = source.placed("valid") or source.placed("test")
    if placed and source.split == "sequence":
        raise UserError("data.split=sequence holds out whole sequences, and not steps. Leave it out, or use shares.")
    dated_forecast = task not in ("regression", "classification") and grouping.times is not None
    way = (
        source.split
        if source.split != "auto"
        else "time"
        if placed or dated_forecast or len(whole) == 1
        else "sequence"
    )
    present = dict.fromkeys(given, whole)
    shares = {
        name: share for name, share in missing_shares(source, present).items() if getattr(source, f"{name}_steps") != 0
    }
    if not shares:
        return {"train": whole}, {"split": way}
    if way == "time":
        splits, facts = cut_in_time(source, whole, grouping, shares, ends, findings)
        return splits, {"split": way} | facts
    if len(whole) == 1:
        raise UserError(
            "data.split=sequence needs several sequences, and there is one. Set data.id, or data.split=time."
        )
    stratify = task == "classification" and all(map(_has_one_label, whole))
    splits = hold_out(source, present | {"train": whole}, stratify)
    return {name: splits[name] for name in ("train", *shares)}, {"split": way}


def _has_one_label(sequence: Sequence) -> bool:
    """Whether every row repeats the same label, which then belongs to the sequence."""
    labels = sequence.labels
    return labels is not None and bool(np.all((labels == labels[0]) | ((labels != labels) & (labels[0] != labels[0]))))


def _fills(values: np.ndarray, grouping: Grouping, name: str, findings: Findings) -> dict[str, int]:
    """Count the missing inputs, which the encoding will fill."""
    missing = np.isnan(values)
    count, longest = int(np.count_nonzero(missing)), 0
    for column in missing.T if count else ():
        if len(steps := np.flatnonzero(column)):
            fresh = (np.diff(steps, prepend=-2) > 1) | np.isin(steps, grouping.breaks)
            longest = max(longest, int(np.diff(np.flatnonzero(fresh), append=len(steps)).max()))
    if count:
        findings.notes.append(
            f"{name}: {count:,} missing values are filled from the step before, at most {longest:,} in a row. "
            "As targets, they are not scored."
        )
    return {"filled_values": count, "longest_filled_run": longest}
