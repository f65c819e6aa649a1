"""Read tables of forecasts: those of `predict`, and statsforecast's, which has a column for each model."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from seqexp.backtest.cutoffs import Panel
from seqexp.base.messages import log
from seqexp.base.plain_text import listing, quoted
from seqexp.data.sources.table import Table
from seqexp.data.sources.table.cells.numbers import Numbers
from seqexp.data.sources.table.cells.times import read_times
from seqexp.data.sources.table.cells.words import loose, read_ids
from seqexp.data.sources.table.reading import read_sheet
from seqexp.data.sources.table.sheet import Findings, Sheet, distinct, tidy
from seqexp.data.time.clock import in_utc
from seqexp.data.time.intervals import ticks
from seqexp.errors import UserError
from seqexp.inference.own_series import same_series
from seqexp.inference.spreadsheet import as_text

POINT = ["series", "origin", "lead", "target"]
"""What is forecast: places in a `Panel`, steps, and places among the targets. Beside them, a model's table has
`prediction`, and maybe `mean` and quantiles such as `q0.1`."""
QUANTILE = re.compile(r"q0\.\d+")
_BOUND = re.compile(r"(?P<model>.+)[-_ ](?P<side>lo|hi)[-_ ](?P<percent>\d\d?(\.\d+)?)", re.IGNORECASE)
_HEADER = ["unique_id", "ds", "id", "prediction"]


def read_forecasts(paths: list[str], panel: Panel, table: Table, taken: list[str]) -> dict[str, pd.DataFrame]:
    """Each model's forecasts of the steps that `panel` has, under a name that is not `taken`.

    `table` says how the run reads its own data.
    """
    models: dict[str, pd.DataFrame] = {}
    for path in paths:
        stem = Path(path.removesuffix(".gz")).stem
        for name, forecasts in _read_file(path, panel, table).items():
            name = f"{stem}.{name}" if name in (*models, *taken) and name else name or stem
            while name in (*models, *taken):
                name += "_"
            models[name] = forecasts
    return models


def _read_file(path: str, panel: Panel, table: Table) -> dict[str, pd.DataFrame]:
    """The one model of a table of `predict` has no name."""
    dialect = {key: value for key, value in panel.task.encoding.dialect.items() if key != "columns"}
    findings = Findings(dialect=dialect)
    source = Table(interval=table.interval, spelling=table.spelling).resolved()
    with findings.refusing_doubts():
        sheet = read_sheet(
            path, "forecasts", source, _HEADER + table.listed("id", "time"), findings
        ).without_empty_rows()
        points, keys = _points(sheet, panel, table)
        numbers = Numbers(sheet, has_keys=False)
        models = {
            model: points.assign(**{own: numbers.read(name) for own, name in columns.items()})
            for model, columns in _model_columns(sheet, numbers, [*keys, *panel.task.encoding.features]).items()
        }
    for note in findings.notes + findings.warnings:
        log.info(note)
    for name, forecasts in models.items():
        if empty := forecasts["prediction"].isna().sum():
            log.info(f"{sheet.name}: {name or 'prediction'} is empty in {empty:,} rows. No model is scored on those.")
    return {name: forecasts[forecasts["lead"] > 0].dropna(subset="prediction") for name, forecasts in models.items()}


def _model_columns(sheet: Sheet, numbers: Numbers, others: list[str]) -> dict[str, dict[str, str]]:
    """For each model: the sheet's column for its `prediction`, and for any `mean` and quantiles."""
    if prediction := sheet.lookup("prediction"):
        own = {
            name.lower(): name for name in sheet.columns if QUANTILE.fullmatch(name.lower()) or name.lower() == "mean"
        }
        return {"": {"prediction": prediction} | own}
    no_models = {*sheet.unnamed, *map(sheet.lookup, [*others, "y", "actual", "index", "level_0"])}
    names = [name for name in sheet.columns if name not in no_models]
    bounds = [bound for bound in map(_BOUND.fullmatch, names) if bound]
    plain = [
        name for name in names if not _BOUND.fullmatch(name) and numbers.kind(name, np.arange(len(sheet))) != "text"
    ]
    if not plain:
        raise UserError(
            f"forecasts: {sheet.name} has no column of forecasts among {listing(list(sheet.columns))}. "
            'Give it one called "prediction", or one for each model.'
        )
    models = {name.removesuffix("-median"): {"prediction": name} for name in plain}
    for bound in bounds:
        level = 0.5 + float(bound["percent"]) / (200 if bound["side"].lower() == "hi" else -200)
        if bound["model"] in models:
            models[bound["model"]][f"q{level:.6g}"] = bound.string
    return models


def _points(sheet: Sheet, panel: Panel, table: Table) -> tuple[pd.DataFrame, list[str]]:
    """Each row's `POINT`, with a lead of 0 where the panel lacks that step; and the columns that told."""
    is_timed = panel.series[0].times is not None
    id_names = _first_present(sheet, ["id"], ["unique_id"], table.listed("id"))
    time_names = _first_present(sheet, ["target_time"], ["ds"], table.listed("time")) if is_timed else []
    lead_names, cutoff_names = _first_present(sheet, ["lead"]), _first_present(sheet, ["cutoff"])
    if not (time_names or (lead_names and sheet.lookup("position"))):
        needed = '"target_time" or "ds"' if is_timed else '"position" and "lead", for the run\'s data has no times'
        raise UserError(f"forecasts: {sheet.name} does not say which steps it is for. Give it {needed}.")

    numbers = Numbers(sheet, has_keys=False)
    points = pd.DataFrame({"series": _series(sheet, id_names, panel, table), "target": _targets(sheet, panel)})
    leads = numbers.read(lead_names[0]) if lead_names else None
    due = _moments(sheet, time_names, panel, table) if time_names else numbers.read(sheet.find("position", "")) + leads
    cutoffs = _moments(sheet, cutoff_names, panel, table) if cutoff_names and leads is None else None
    steps, origins = np.full((2, len(sheet)), -1)
    for number, rows in points.groupby("series").indices.items():
        if number < 0:
            continue
        own = panel.moments[number]
        places = np.searchsorted(own, due[rows]).clip(max=len(own) - 1)
        steps[rows] = np.where(own[places] == due[rows], places, -1)
        if leads is not None:
            origins[rows] = places - np.nan_to_num(leads[rows])
            continue
        if cutoffs is None:
            origins[rows] = np.searchsorted(own, due[rows].min()) - 1
        else:
            origins[rows] = np.searchsorted(own, cutoffs[rows], "right") - 1
        # Of a cutoff before the series' first row, only the count of the forecast's own rows tells the lead.
        ranks = pd.Series(due[rows]).groupby(np.zeros(len(rows)) if cutoffs is None else cutoffs[rows]).rank("dense")
        origins[rows] = np.where(origins[rows] < 0, places - ranks, origins[rows])
    points = points.assign(origin=origins, lead=np.where(steps < 0, 0, steps - origins))
    _check(points, sheet, panel, id_names + time_names)
    return points, [*id_names, *table.listed("id"), *time_names, "cutoff", "lead", "position", "target"]


def _check(points: pd.DataFrame, sheet: Sheet, panel: Panel, names: list[str]) -> None:
    matched = points[points["lead"] > 0]
    if matched.empty:
        like = panel.series[0]
        last = panel.shown(pd.Series(panel.moments[0][[panel.ends[0]]]))[0]
        raise UserError(
            f"forecasts: no row of {sheet.name} is for a step that has happened. Its first is for "
            f"{listing([sheet.text(name)[0].as_py() for name in names])}, and the series {quoted(like.id)} ends at "
            f"{last}. Give what happened as data.test, with the same ids and times."
        )
    if (twice := matched.duplicated(POINT)).any():
        raise UserError(
            f"forecasts: {sheet.place(int(twice.idxmax()))} repeats an earlier row's series and time. "
            'Remove one, or tell them apart by a column "cutoff".'
        )


def _first_present(sheet: Sheet, *choices: list[str]) -> list[str]:
    """The first of these lists of columns that the sheet has."""
    for names in choices:
        if names and all(map(sheet.lookup, names)):
            return [sheet.find(name, "forecasts") for name in names]
    return []


def _series(sheet: Sheet, names: list[str], panel: Panel, table: Table) -> np.ndarray:
    """Each row's place in the panel, or -1."""
    own = [sequence.id for sequence in panel.series]
    if not names and len(own) > 1:
        raise UserError(
            f'forecasts: {sheet.name} does not say which series each row is for. Give it "id" or "unique_id".'
        )
    ids, codes = read_ids(sheet, names)
    guarded = {as_text(name): name for name in own}  # as our own CSV files spell an id that looks like a formula
    places = same_series([guarded.get(name, name) for name in ids], own, table)
    if unknown := [name for name, place in zip(ids, places, strict=True) if place is None]:
        log.info(f"{sheet.name}: the data lacks {len(unknown):,} of its {len(ids):,} series: {listing(unknown, 3)}.")
    return np.array([-1 if place is None else place for place in places])[codes]


def _targets(sheet: Sheet, panel: Panel) -> np.ndarray:
    """Each row's place among the run's targets."""
    targets, name = panel.task.encoding.targets, sheet.lookup("target")
    if len(targets) == 1 and name in (None, targets[0]):
        return np.zeros(len(sheet), int)
    if not name:
        raise UserError(f'forecasts: {sheet.name} needs a column "target" that names one of {listing(list(targets))}.')
    places = {loose(spelling): at for at, target in enumerate(targets) for spelling in (target, as_text(target))}
    texts, codes = distinct(sheet.text(name))
    found = np.array([places.get(loose(tidy(text)), -1) for text in texts.to_pylist()])[codes]
    if found.min() < 0:
        problem = f"the run forecasts only {listing(list(targets))}. Correct it, or remove the row."
        raise sheet.fault(int(found.argmin()), name, problem)
    return found


def _moments(sheet: Sheet, names: list[str], panel: Panel, table: Table) -> np.ndarray:
    """Each row's time, as the panel counts it. One without an offset is a local time."""
    if names == [sheet.lookup(name) for name in table.listed("time")]:
        sheet = replace(sheet, source=replace(sheet.source, time_format=table.time_format))
    times, offsets, _ = read_times(sheet, names)
    like = panel.series[0]
    if (times.dtype.kind in "mM") != (like.times is not None and like.times.dtype.kind in "mM"):
        raise sheet.fault(0, names[0], "of this table and the data, only one has dates. Give both the same times.")
    zone = like.clock.zone if like.clock else None
    if zone and offsets is None:
        times = in_utc(times, zone)
    elif offsets is not None and not zone:
        times = times + offsets
    return ticks(times)
