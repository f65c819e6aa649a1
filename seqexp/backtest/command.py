"""`evaluate` with `cutoffs`, `forecasts` or `by`: gather every model's forecasts, score them, and keep the results."""

from __future__ import annotations

import hashlib
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from seqexp.backtest.cutoffs import Panel
from seqexp.backtest.forecast_files import POINT, QUANTILE, read_forecasts
from seqexp.backtest.groups import read_column
from seqexp.backtest.refit import trained_anew
from seqexp.backtest.report import Report, scored_points
from seqexp.base.messages import log
from seqexp.base.plain_text import aligned, metric_names, number
from seqexp.data.dataset import Sequence
from seqexp.data.sources.table import Table
from seqexp.data.time.timeline import is_dated
from seqexp.errors import UserError
from seqexp.inference.evaluation import DataKeys, Evaluation, data_keys, new_test, sequences_to_score
from seqexp.inference.inputs import table_settings
from seqexp.inference.own_series import extents_of, same_series, stored_extents, whole_series
from seqexp.inference.predictions import ModelPredictor
from seqexp.inference.spreadsheet import csv_bytes, write_csv
from seqexp.runs.saved import Saved
from seqexp.tasks.forecast.horizon import HorizonTask
from seqexp.tasks.forecast.naive import naive_at
from seqexp.tasks.task import Wanted
from seqexp.training.metrics import Metrics, prefixed
from seqexp.training.scoring import Scorer

OURS, NAIVE = "seqexp", "seasonal_naive"
_SHOWN = ["model", "forecasts", "mase", "wape", "bias", "mean_bias", "rmse", "scaled_pinball", "interval", "coverage"]


class Findings(NamedTuple):
    """What a backtest found."""

    tables: dict[str, pd.DataFrame]
    """By the name of their CSV file."""
    name: str
    """The same for backtests that compare, whichever run they are of."""


def run_backtest(saved: Saved, request: Evaluation, folder: Path) -> dict[str, object]:
    """Write the tables into `folder`, and log the scores. Returns what result.json is to hold."""
    data = _checked(saved, request)
    tables, name = _backtest(saved, request, data)
    for file, table in tables.items():
        write_csv(folder / file, [table])
    overall = tables["models.csv"]
    log.info(f"\n{_listing(overall)}\n\nThe tables are in {folder}: {', '.join(tables)}.")

    metrics, run = _metrics(overall), saved.run
    logged = prefixed(name, metrics)
    with run.adding("The backtest", name):
        earlier = run.record.data.metrics
        run.log_metrics({key: value for key, value in logged.items() if earlier.get(key) != value}, saved.last_step())
        for file in _shareable(saved, request, data):
            with run.writing(f"{name}/{file}") as stored:
                stored.write(csv_bytes(tables[file]))
    return {"run_id": run.id, "metrics": metrics, "tables": [str(folder / file) for file in tables]}


def _shareable(saved: Saved, request: Evaluation, data: DataKeys) -> list[str]:
    """The tables for the store, which may be shared.

    It gets no row of the user's, no value of a column that the run does not read, and of other data not even an id.
    """
    if data.test:
        return []
    ids = (table_settings(saved.config) or Table().resolved()).listed("id")
    read = {*ids, *saved.encoding.categories, *saved.encoding.known}
    groups = [file for file, name in zip(_group_tables(request), request.listed("by"), strict=True) if name in read]
    return [f"{file}.csv" for file in ("models", "series", "leads", "cutoffs", *groups)]


def _checked(saved: Saved, request: Evaluation) -> DataKeys:
    if not isinstance(saved.task, HorizonTask):
        raise UserError(
            f"cutoffs=, forecasts= and by= are for forecasts, and this run's task is {saved.encoding.task}. "
            "Leave them out."
        )
    data = data_keys(saved, request)
    others = {"carry": request.carry, "adapt": request.adapt, "arithmetic": request.arithmetic != "float32"}
    others |= {"split": request.split != "test"} | {f"data.{key}": True for key in data.lengths}
    others |= {f"batching.{key}": value for key, value in request.batching.items()}
    if given := [key for key, value in others.items() if value]:
        raise UserError(f"A backtest scores the run as it is. Leave {given[0]} out, or else cutoffs, forecasts and by.")
    if request.refit is True and request.cutoffs is None and not request.forecasts:
        raise UserError("refit=true trains anew before each cutoff, and there is none. Give some, as in cutoffs=4.")
    return data


def _backtest(saved: Saved, request: Evaluation, data: DataKeys) -> Findings:
    task = saved.task
    assert isinstance(task, HorizonTask)
    is_of_split = request.cutoffs is None and not request.forecasts
    if is_of_split:
        series = sequences_to_score(saved, data, "test", request.history)
    else:
        series = new_test(saved, data, request.history) if data.test else whole_series(saved, saved.splits())
    panel = Panel(task, list(map(task.completed, series)))
    groups = {name: read_column(name, panel, saved, data.test) for name in request.listed("by")}
    table = table_settings(saved.config) or Table().resolved()
    theirs = read_forecasts(request.listed("forecasts"), panel, table, [OURS, NAIVE])
    season, mase_season = task.naive_seasons(panel.series)
    points = scored_points(_points(panel, request, theirs), panel, mase_season)
    if points.empty:
        raise UserError(
            "No forecast can be scored: none is for a step that has a value, from an origin that all models share. "
            "Check data.test and cutoffs. Forecasts of several origins by one model are one table: name them by a glob."
        )
    models, levels = theirs, []
    if (points["origin"] >= 0).any():
        points = points[points["origin"] >= 0].reset_index(drop=True)
        points = points if "cutoff" in points else panel.with_cutoffs(points)
        origins = points[["series", "origin", "cutoff"]].drop_duplicates()
        ours = (
            _forecasts(saved.scorer(), panel.series, origins) if is_of_split else _ours(saved, request, panel, origins)
        )
        levels = sorted(float(column[1:]) for column in ours if QUANTILE.fullmatch(column))
        models = {OURS: ours, **theirs, NAIVE: _naive(panel, origins, season)}
        points = points.assign(cutoff=panel.shown(points["cutoff"]))
    else:
        log.info("The data has no row before these forecasts, so the run makes none beside them. history= gives some.")
        points = points.assign(cutoff=None)
    for name, forecasts in theirs.items():
        if len(forecasts) > len(points):
            log.info(f"Of {name}'s {len(forecasts):,} forecasts, the {len(points):,} that all models share are scored.")

    report = Report(panel, points, models, levels)
    tables = {
        "models.csv": report.models(),
        "series.csv": report.by(report.series_columns().assign(scale=points["scale"])),
        "leads.csv": report.by(points[["lead"]]).sort_values("lead", kind="stable"),
        "cutoffs.csv": report.by(points[["cutoff"]]).sort_values("cutoff", kind="stable"),
    }
    for file, (name, column) in zip(_group_tables(request), groups.items(), strict=True):
        tables[f"{file}.csv"] = report.by(pd.DataFrame({name: column[points["step"]]}))
    return Findings(tables | {"forecasts.csv": report.every_forecast()}, _name(request, points))


def _points(panel: Panel, request: Evaluation, theirs: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """What the run can forecast from the cutoffs, and every other model has forecast."""
    encoding, tables = panel.task.encoding, [forecasts[POINT] for forecasts in theirs.values()]
    if request.cutoffs is not None or not theirs:
        if request.cutoffs is None:
            origins = panel.at_every_step()
        elif str(request.cutoffs).isdecimal():
            origins = panel.latest(int(str(request.cutoffs)))
        else:
            origins = panel.at_times(request.listed("cutoffs"))
        ahead = pd.MultiIndex.from_product([range(1, encoding.horizon + 1), range(len(encoding.targets))])
        tables.append(origins.merge(ahead.to_frame(index=False, name=["lead", "target"]), "cross"))
    points = reduce(lambda some, others: some.merge(others, on=POINT), tables)
    return points[points["lead"] <= encoding.horizon]


def _ours(saved: Saved, request: Evaluation, panel: Panel, origins: pd.DataFrame) -> pd.DataFrame:
    """The forecasts of the run's own weights or, where those will not do, of models that are trained anew."""
    if request.refit is not True:
        table = table_settings(saved.config)
        extents = stored_extents(saved) or extents_of(saved.task, saved.splits("train"), table)
        places = same_series([one.id for one in panel.series], [extent.id for extent in extents], table)
        if not panel.was_seen(origins, extents, places):
            return _forecasts(saved.scorer(), panel.series, origins)
        seen = f"{saved.name} was fitted on steps after the first cutoff, {panel.named(origins['cutoff'].min())}"
        if request.refit is False:
            raise UserError(f"{seen}, so its score would be too good. Give later cutoffs, or refit=true.")
        log.info(f"{seen}, so one model is trained anew for all cutoffs. refit=true trains one for each.")
    if saved.config.keys.init_from:
        raise UserError(
            f"{saved.name} began with the weights of init_from, which may have seen what follows the cutoffs. "
            "Give cutoffs after its training data, with refit=false."
        )
    # What the run made of an `auto` may rest on later steps. Only its reading of the file is kept.
    asked = {key: value for key, value in saved.manifest.unresolved.items() if not key.startswith("data.")}
    config = saved.config.changed(asked)
    if request.data.get("test") and request.history == "auto":
        panel = _with_other_series(saved, panel)
    parts = []
    for _, own in origins.groupby("cutoff") if request.refit is True else [(None, origins)]:
        cutoff = panel.named(own["cutoff"].min())
        log.info(f"Training on the steps up to {cutoff}.")
        try:
            scorer, series = trained_anew(config, panel, panel.steps_before(own))
        except UserError as error:
            reason = str(error).partition(". ")[0].removesuffix(".")
            raise UserError(
                f"No model can be trained on the steps up to {cutoff}. {reason}. Give later cutoffs=."
            ) from None
        parts.append(_forecasts(scorer, series, own))
    return pd.concat(parts)


def _with_other_series(saved: Saved, panel: Panel) -> Panel:
    """Behind the panel's series, the run's others: a new model learns from them too. Only dates say how far."""
    try:
        own = whole_series(saved, saved.splits())
    except UserError:  # reading `data.test` has said that it stands alone
        return panel
    places = same_series([one.id for one in own], [one.id for one in panel.series], table_settings(saved.config))
    series = panel.series + [one for one, place in zip(own, places, strict=True) if place is None]
    return Panel(panel.task, series) if all(map(is_dated, series)) else panel


def _forecasts(scorer: Scorer, series: list[Sequence], origins: pd.DataFrame) -> pd.DataFrame:
    steps = _steps_by_series(origins)
    wanted = [Wanted(series[number], own.tolist()) for number, own in steps.items()]
    task, head = scorer.task, scorer.model.head
    names = [name for name in task.column_types(head).predicted if name not in POINT]
    parts = []
    for one, outputs in zip(wanted, ModelPredictor(scorer).outputs_at(wanted), strict=True):
        parts.append(task.rows(head, one.sequence, np.array(one.steps), outputs, actual=False))
    return _all_points(steps, task.encoding.horizon, len(task.encoding.targets)).assign(
        **{name: np.concatenate([rows[name] for rows in parts]) for name in names}
    )


def _naive(panel: Panel, origins: pd.DataFrame, season: int) -> pd.DataFrame:
    steps, task = _steps_by_series(origins), panel.task
    forecasts = [naive_at(task, panel.series[number], own, season).ravel() for number, own in steps.items()]
    points = _all_points(steps, task.encoding.horizon, len(task.encoding.targets))
    return points.assign(prediction=np.concatenate(forecasts))


def _steps_by_series(origins: pd.DataFrame) -> dict[int, np.ndarray]:
    steps = origins["origin"].to_numpy()
    return {int(number): np.sort(steps[rows]) for number, rows in origins.groupby("series").indices.items()}


def _all_points(steps: dict[int, np.ndarray], horizon: int, targets: int) -> pd.DataFrame:
    """In the order of a task's rows: by series, origin, lead and target."""
    numbers, origins = np.repeat(list(steps), list(map(len, steps.values()))), np.concatenate(list(steps.values()))
    at, lead, target = np.indices((len(origins), horizon, targets)).reshape(3, -1)
    return pd.DataFrame({"series": numbers[at], "origin": origins[at], "lead": lead + 1, "target": target})


def _group_tables(request: Evaluation) -> list[str]:
    return [f"by_{name}" for name in metric_names(tuple(request.listed("by")))]


def _name(request: Evaluation, points: pd.DataFrame) -> str:
    """The prefix in MLflow. A digest of the points tells one week's backtest from the next one's."""
    parts = ["evaluate", f"cutoffs_{points['cutoff'].nunique(dropna=False)}"]
    if request.refit is True:
        parts.append("refit_true")
    digest = hashlib.sha256(points[["lead", "actual"]].to_numpy(float).tobytes()).hexdigest()
    return "-".join([*parts, digest[:6]])


def _metrics(overall: pd.DataFrame) -> Metrics:
    """As in test/mase for the run, and test/mase/AutoETS for another model."""
    metrics: Metrics = {}
    names = metric_names(tuple(overall["model"]))
    for name, (_, scores) in zip(names, overall.drop(columns="model").iterrows(), strict=True):
        suffix = "" if name == OURS else f"/{name}"
        metrics |= {f"test/{metric}{suffix}": float(score) for metric, score in scores.dropna().items()}
    return metrics


def _listing(overall: pd.DataFrame) -> str:
    shown = overall[_SHOWN].dropna(axis="columns", how="all")
    rows = [
        [name, *("" if np.isnan(value) else number(value) for value in values)] for name, *values in shown.to_numpy()
    ]
    return "\n".join(aligned([list(shown), *rows]))
