"""Put a table's parts together: into a Dataset for training, or into sequences for a trained run."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from seqexp.base.messages import log
from seqexp.base.plain_text import listing, quoted
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.sources.table.cells.numbers import Numbers
from seqexp.data.sources.table.cells.words import Levels, read_categories, read_classes, read_levels
from seqexp.data.sources.table.history import with_history
from seqexp.data.sources.table.keys.resolving import read_steps
from seqexp.data.sources.table.roles import default_features, fill_marks, find_categories, find_marks
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, naming
from seqexp.data.sources.table.splits import has_one_label, split_steps
from seqexp.data.sources.table.steps.grouping import Grouping
from seqexp.data.time.calendar import LEVELS, calendar_names, calendar_values
from seqexp.errors import UserError


def read_dataset(source: TableSettings, places: dict[str, Any], earlier: Encoding | None) -> Dataset:
    """`places` holds each split's path, DataFrame or None. `earlier` is that of a run that this one goes on from."""
    findings = Findings()
    with findings.refusing_doubts():
        return _read_splits(source, places, earlier, findings)


def _read_splits(
    source: TableSettings, places: dict[str, Any], earlier: Encoding | None, findings: Findings
) -> Dataset:
    roles = ("features", "target", "categories", "known")
    forecast = not source.reads_labels
    earlier_levels = earlier.categories if earlier else {}
    classes = source.target_role == "class"
    if not forecast and not source.listed("target"):
        raise UserError("This task needs a column to predict. Name it with data.target.")
    steps = read_steps(places["train"], "data.train", source, source.listed(*roles), findings)
    sheet = steps.sheet
    numbers = Numbers(sheet)
    keys = sheet.named("id", "time")
    features, targets, categories, known = map(sheet.named, roles)

    def is_text(name: str) -> bool:
        return numbers.kind(name, np.arange(len(sheet))) == "text"

    categories += [name for name in known if name not in targets and is_text(name)]
    for key, names in (("categories", categories), ("known", known)):
        if both := [name for name in targets if name in names]:
            raise UserError(f"{quoted(both[0])} is the data.target, and data.{key} is for inputs. Take it out there.")
    if forecast and sheet.source.layout == "wide" and set(targets) - {"value"}:
        raise UserError("data.target is a label of each series. Use task=classification or task=regression.")
    both = [name for name in targets if name in features]
    if both and not forecast:
        raise UserError(
            f"{quoted(both[0])} is in data.features and is the data.target, so the model would be shown the answer. "
            "Take it out of data.features, or predict its later values with task=forecast."
        )
    if features and source.target_role == "series":
        features = sheet.named("features", "target")
    labelled = [] if forecast and (not features or set(targets) <= set(features)) else targets
    labels = _labels(steps, numbers, labelled, classes) if classes else None
    ends = steps.bounds[1:]
    if forecast and (source.history or known or source.calendar or source.has_cut("valid", "test")):
        inputs = known + categories
        forecast_names = targets or [name for name in features if name not in inputs and not is_text(name)]
        ends = _ends(steps, forecast_names, keys + inputs)

    given = {name: place for name, place in places.items() if name != "train" and place is not None}
    spans, facts = split_steps(steps, ends, labels, list(given))
    training = steps.before(spans["train"][1])
    rows = steps.rows(training)
    numbers.markers.training = rows
    if not classes or steps.joins_rows:
        labels = _labels(steps, numbers, labelled, classes, rows)
    if source.categories == "auto":
        stored = [name for name in _columns(list(earlier_levels)) if name not in known]
        found = stored if earlier else find_categories(numbers, rows)
        findings.decide("categories", naming(found))
        categories = found + categories
    if not features:
        required = (targets if forecast else []) + known + categories
        features, facts["left_out"] = default_features(numbers, keys + labelled, rows, required, earlier)
    features = list(dict.fromkeys(features + categories + known))
    if marks := earlier.dialect.get("marks") if earlier else find_marks(sheet, known + categories, rows):
        findings.dialect["marks"] = marks
    fill_marks(sheet)
    levels = {
        name: earlier_levels.get(name) or read_levels(sheet, name, rows) for name in features if name in categories
    }
    calendar = _calendar(steps, training, earlier_levels) if source.calendar else {}
    features = [*features, *calendar]
    known = [*known, *calendar]
    levels |= calendar
    if forecast and (levels or known) and not targets:
        targets = [name for name in features if name not in [*levels, *known]]
        if not targets:
            cure = "Name a data.target, with task=classification for words."
            raise UserError(f"Categories and known inputs cannot be forecast. {cure}")

    values = _values(steps, numbers, features, levels)
    numbers.report()
    markers = numbers.markers.as_setting()
    if markers and (sheet.source.layout in ("wide", "calendar") or np.isnan(values[ends - 1]).any()):
        # A series that ends in markers ends earlier, and so the splits move.
        dataset = read_dataset(replace(source, missing=markers), places, earlier)
        return replace(dataset, decided=dataset.decided | {"missing": markers})
    facts |= steps.facts | _fills(steps, values, features)
    splits = {name: steps.sequences(values, labels, *span) for name, span in spans.items()}
    if not sheet.has_header:
        findings.dialect["columns"] = str(len(sheet.columns))
    decided = source.decisions(findings.decided)
    resolved = source.resolved(**decided)
    if forecast:
        _add_id_columns([sequence for split in splits.values() for sequence in split], steps, resolved)
    for name, place in given.items():
        key = f"data.{name}"
        past = [sequence for before in splits.values() for sequence in before]
        later = read_steps(place, key, resolved, _columns(features) + labelled, findings)
        split = _read_like(later, key, features, levels, labelled, classes)
        _add_id_columns(split, later, resolved)
        splits[name] = with_history(split, past, resolved, key, findings) if forecast and source.history else split
        if name == "valid" and "test" in splits and any(series.warmup for series in splits[name]):
            return _without_test(source, places, earlier)
    if (
        not forecast
        and facts["split"] == "sequence"
        and all(has_one_label(series.labels) for series in splits["train"])
    ):
        splits = {name: _labelled_once(split) for name, split in splits.items()}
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
        dialect=findings.dialect,
        decided=decided,
    )


def _without_test(source: TableSettings, places: dict[str, Any], earlier: Encoding | None) -> Dataset:
    """Where data.valid continues data.train, a test that was held out of that would be in validation's history."""
    if source.has_cut("test"):
        raise UserError(
            "data.valid continues data.train, from which the test is held out: validation, and a refit, would "
            "see the test steps. Give later steps as data.test, or go without a test: data.test_share=0."
        )
    dataset = read_dataset(replace(source, test_share=0), places, earlier)
    dataset.notes.append("No test is held out, for data.valid continues data.train. Give later steps as data.test.")
    return dataset


def read_new(source: TableSettings, place: Any, key: str, encoding: Encoding, needs_labels: bool) -> list[Sequence]:
    """A table for a trained run, as one split."""
    findings = Findings(dialect=dict(encoding.dialect))
    features = list(encoding.features)
    labelled = list(encoding.targets) if encoding.target_features is None else []
    with findings.refusing_doubts():
        steps = read_steps(place, key, source, _columns(features) + labelled, findings)
        labelled = labelled if needs_labels or any(map(steps.sheet.lookup, labelled)) else []
        sequences = _read_like(steps, key, features, encoding.categories, labelled, encoding.predicts != "numbers")
    _add_id_columns(sequences, steps, source)
    for note in findings.notes:
        log.info(note)
    for warning in findings.warnings:
        log.warning(warning)
    return _labelled_once(sequences) if encoding.last_only else sequences


def _add_id_columns(sequences: list[Sequence], steps: Grouping, source: TableSettings) -> None:
    """Take each id apart again, into the user's own columns. Those of whole numbers stay so."""
    sheet = steps.sheet
    names = source.listed("id") if sheet.source.layout == "wide" else sheet.named("id")
    numbered = [name for name in names if name in sheet.columns and pa.types.is_integer(sheet.columns[name].type)]
    whole = set(steps.ids)
    for sequence in sequences if names else ():
        fused = sequence.id if sequence.id in whole else re.sub(r"#\d+#*$", "", sequence.id)
        parts = re.split(r"(?<!\\)/", fused)
        first = len(parts) - len(names) + 1  # only the later columns have their slashes escaped
        texts = ["/".join(parts[:first]), *(part.replace("\\/", "/") for part in parts[first:])]
        pairs = zip(names, texts, strict=False)
        sequence.id_columns = {name: int(text) if name in numbered else text for name, text in pairs}


def _columns(features: list[str]) -> list[str]:
    """The features that a table must hold: all but the calendar's."""
    return [name for name in features if name not in LEVELS]


def _read_like(
    steps: Grouping, key: str, features: list[str], levels: Levels, labelled: list[str], classes: bool
) -> list[Sequence]:
    """A table that has the training data's columns, in any order."""
    sheet = steps.sheet
    fill_marks(sheet)
    numbers = Numbers(sheet)
    findings = sheet.findings
    if _columns(features) != features and not steps.dated:
        raise UserError(f"{key}: this run reads the calendar, and {sheet.name} has no dates. Give each row its time.")
    if absent := [name for name in _columns(features) + labelled if not sheet.lookup(name)]:
        raise UserError(
            f"{key}: {sheet.name} lacks {listing(absent)}, which the training data has. "
            f"Its columns are {listing(list(sheet.columns), 30)}. Give it the columns of the training data."
        )
    if not sheet.has_header and len(sheet.columns) > int(findings.dialect.get("columns", len(sheet.columns))):
        raise UserError(
            f"{key}: {sheet.name} has {len(sheet.columns)} columns, and the training data has "
            f"{findings.dialect['columns']}. With no header they cannot be matched: give it the same columns."
        )
    values = _values(steps, numbers, features, levels)
    planned = sheet.source.listed("target") if sheet.source.listed("known") else []  # a plan has no targets yet
    empty = [name for name, column in zip(features, values.T, strict=True) if np.isnan(column).all()]
    if empty := [name for name in empty if name not in planned]:
        findings.warnings.append(f"{sheet.name} has no value for {listing(empty)}: every row's is read as missing.")
    _fills(steps, values, features)
    labels = _labels(steps, numbers, [sheet.find(name, key) for name in labelled], classes)
    numbers.report()
    return steps.sequences(values, labels, steps.bounds[:-1], steps.bounds[1:])


def _values(steps: Grouping, numbers: Numbers, names: list[str], levels: Levels) -> np.ndarray:
    values = np.empty((steps.bounds[-1], len(names)), order="F")  # it is filled column by column
    for name, column in zip(names, values.T, strict=True):
        own = steps.sheet.lookup(name)
        if own is None:
            column[:] = calendar_values(steps.local, [name])[:, 0]
        elif name in levels:
            column[:] = steps.last(read_categories(steps.sheet, own, levels[name]))
        else:
            steps.gather(numbers.collect(own), column)
    return values


def _labels(
    steps: Grouping, numbers: Numbers, names: list[str], classes: bool, training: np.ndarray | None = None
) -> np.ndarray | None:
    if names and classes:
        return np.stack([steps.rarest(name, read_classes(steps.sheet, name), training) for name in names], axis=1)
    return _values(steps, numbers, names, {}) if names else None


def _labelled_once(sequences: list[Sequence]) -> list[Sequence]:
    return [
        replace(series, labels=series.labels[:1])
        if series.labels is not None and has_one_label(series.labels)
        else series
        for series in sequences
    ]


def _calendar(steps: Grouping, training: np.ndarray, earlier: Levels) -> Levels:
    """The calendar's features: those of an `earlier` run, or else those that suit the `training` steps."""
    names = [name for name in earlier if name in LEVELS]
    if not names and steps.dated and steps.clock.interval:
        names = calendar_names(steps.clock.interval, np.ptp(steps.local[training]).astype(float))
    steps.sheet.findings.notes.append(f"Inputs from the calendar: {', '.join(names) or 'none suit the times'}.")
    return {name: LEVELS[name] for name in names}


def _ends(steps: Grouping, targets: list[str], others: list[str]) -> np.ndarray:
    """The step after each id's last target. By default, any column of numbers but the `others` is a target."""
    numbers = Numbers(steps.sheet)
    rows = np.arange(len(steps.sheet))
    ends = steps.bounds[:-1]
    rest = (name for name in steps.sheet.columns if name not in others and numbers.kind(name, rows) == "numbers")
    for name in targets or rest:
        present = ~np.isnan(steps.last(numbers.collect(name), np.nan))
        ends = np.maximum(ends, np.maximum.reduceat(np.arange(1, len(present) + 1) * present, steps.bounds[:-1]))
        if np.array_equal(ends, steps.bounds[1:]):
            break
    return ends if any(ends > steps.bounds[:-1]) else steps.bounds[1:]


def _before_a_value(holes: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of the steps `holes`, those that fewer holes follow than their series has steps left."""
    end = ends[np.searchsorted(ends, holes, "right")]
    return holes[np.searchsorted(holes, end) - np.arange(len(holes)) < end - holes]


def _fills(steps: Grouping, values: np.ndarray, features: list[str]) -> dict[str, int]:
    """Count the missing inputs, which the encoding will fill."""
    holes = [np.flatnonzero(np.isnan(column)) for column in values.T]
    if steps.sheet.source.listed("known"):  # an empty end is the future that those are given for
        holes = [_before_a_value(at, steps.bounds[1:]) for at in holes]
    runs = (np.cumsum((np.diff(at, prepend=-2) > 1) | np.isin(at, steps.breaks)) for at in holes if len(at))
    count = sum(map(len, holes))
    longest = max((int(np.bincount(run).max()) for run in runs), default=0)
    if count:
        names = listing([name for name, at in zip(features, holes, strict=True) if len(at)])
        steps.sheet.findings.notes.append(
            f"{steps.sheet.name}: {count:,} missing values in {names} are filled from the step before, "
            f"at most {longest:,} in a row. As targets, they are not scored."
        )
    return {"filled_values": count, "longest_filled_run": longest}
