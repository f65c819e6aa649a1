"""Score +exp=forecast on five public sets and on short histories, with only the keys that describe the data.

    python scripts/benchmarks/forecasts.py FOLDER
    python scripts/benchmarks/forecasts.py FOLDER --sets short_1 short_4 --statsforecast ENVIRONMENT/bin/python
    python scripts/benchmarks/forecasts.py FOLDER --sets m4 m3 --seeds 1 --validation -- cell=lstm

FOLDER holds the files that docs/forecasts.md lists. The scores are worked out here, from the table that `predict`
gives, and share no code with seqexp's own. --validation throws the test data away and scores the steps before it,
which is how to try a change of the recipe. Any overrides after -- go to every run. --statsforecast names a Python that
has that library: its AutoETS then forecasts the same series, in every set but etth1 and bikes.
"""

from __future__ import annotations

import argparse
import logging
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import seqexp

Scores = dict[str, float]
WEATHER = "weathersit,temp,atemp,hum,windspeed"
SHORT_MONTHS, SHORT_SERIES = 48, 40


@dataclass
class Trial:
    """One seed's run on one set."""

    folder: Path
    validation: bool
    overrides: list[str]
    statsforecast: str | None

    def fit(self, frame: pd.DataFrame, keys: str) -> Callable[..., pd.DataFrame]:
        """Train, and return the stored model's `predict_table`."""
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(file := Path(folder) / "train.csv", index=False)
            result = seqexp.fit(["+exp=forecast", f"data.train={file}", *keys.split(), *self.overrides])
        return seqexp.load(result.run_id).predict_table


def coverage(table: pd.DataFrame) -> Scores:
    return {"coverage": float(((table["q0.1"] <= table["truth"]) & (table["truth"] <= table["q0.9"])).mean())}


def etth1(trial: Trial) -> Scores:
    """Every origin whose 96 leads lie in the last 2,880 rows."""
    frame = pd.read_csv(trial.folder / "ETTh1.csv").head(11_520 if trial.validation else 14_400)
    test = "data.test_share=0" if trial.validation else "data.test_steps=2880"
    predict = trial.fit(frame, f"data.time=date task.horizon=96 data.valid_steps=2880 {test} trainer.refit=false")
    columns, history = frame.drop(columns="date"), 1_000
    table = predict(frame.tail(history + 2_880))
    table = table[table["position"].between(history - 1, history + 2_880 - 97)].copy()
    rows = len(frame) - history - 2_880 + table["position"] + table["lead"]
    places = columns.columns.get_indexer(table["target"])
    table["truth"] = columns.to_numpy()[rows, places]
    errors = (table["prediction"] - table["truth"]) / columns.head(8_640).std(ddof=0).to_numpy()[places]
    return {"mse": float((errors**2).mean())} | coverage(table)


def held_back(trial: Trial, past: pd.DataFrame, later: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For validation, the end of `past` takes the place of `later`. Both have the columns unique_id, ds and y."""
    if not trial.validation:
        return past, later
    later = past.groupby("unique_id").tail(later.groupby("unique_id").size().max())
    return past.drop(later.index), later


def competition(trial: Trial, past: pd.DataFrame, later: pd.DataFrame, season: int) -> Scores:
    """One forecast from the end of each series."""
    past, later = held_back(trial, past, later)
    horizon = int(later.groupby("unique_id").size().max())
    keys = f"data.id=unique_id data.time=ds data.target=y task.horizon={horizon} data.test_share=0"
    return beside_ets(trial, trial.fit(past, keys)(past, origins="last"), past, later, season)


def beside_ets(trial: Trial, table: pd.DataFrame, past: pd.DataFrame, later: pd.DataFrame, season: int) -> Scores:
    """The scores of our `table` of forecasts, and then those of AutoETS."""
    scores = m4_scores(table, past, later, season)
    if trial.statsforecast:
        theirs = auto_ets(trial.statsforecast, past.to_csv(index=False), season, int(table["lead"].max()))
        scores |= {f"ets_{name}": score for name, score in m4_scores(theirs, past, later, season).items()}
    return scores


@cache
def auto_ets(python: str, past: str, season: int, horizon: int) -> pd.DataFrame:
    """Its forecasts from the CSV text `past`, in the columns of forecast_peers.py."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder) / "past.csv", Path(folder) / "next.csv"
        source.write_text(past)
        script = Path(__file__).with_name("forecast_peers.py")
        subprocess.run(
            [python, "-W", "ignore", script, "AutoETS", str(season), str(horizon), source, output], check=True
        )
        return pd.read_csv(output)


def m4_scores(table: pd.DataFrame, past: pd.DataFrame, later: pd.DataFrame, season: int) -> Scores:
    truth = later.assign(lead=later.groupby("unique_id").cumcount() + 1, truth=later["y"], id=later["unique_id"])
    table = truth[["id", "lead", "truth"]].merge(table, how="left", on=["id", "lead"], validate="1:1")
    errors = (table["prediction"] - table["truth"]).abs()
    naive = past.groupby("unique_id")["y"].diff(season).abs().groupby(past["unique_id"]).mean()
    return {
        "mase": float((errors / table["id"].map(naive)).mean(skipna=False)),
        "smape": float((200 * errors / (table["prediction"].abs() + table["truth"].abs())).mean(skipna=False)),
    } | coverage(table)


def m4(trial: Trial) -> Scores:
    def long(name: str) -> pd.DataFrame:
        wide = pd.read_csv(trial.folder / f"M4-Hourly-{name}.csv", index_col=0)
        wide.columns = range(wide.shape[1])
        return wide.stack().dropna().rename_axis(["unique_id", "ds"]).rename("y").reset_index()

    return competition(trial, long("train"), long("test"), 24)


def read_m3(trial: Trial) -> tuple[pd.DataFrame, pd.DataFrame]:
    past, later = (pd.read_csv(trial.folder / f"m3_monthly_{name}.csv.gz") for name in ("train", "test"))
    return past.drop(columns="category"), later


def m3(trial: Trial) -> Scores:
    return competition(trial, *read_m3(trial), 12)


def short_histories(trial: Trial, panel: int) -> Scores:
    """Series taken evenly from M3, cut to their last months. Each `panel` of them has a run of its own."""
    past, later = held_back(trial, *read_m3(trial))
    lengths = past.groupby("unique_id").size()
    names = lengths.index[lengths >= SHORT_MONTHS]
    names = names[np.arange(SHORT_SERIES) * (len(names) // SHORT_SERIES) + panel]  # other series for each size
    past = past[past["unique_id"].isin(names)].groupby("unique_id").tail(SHORT_MONTHS)
    past["ds"] = pd.date_range("2020-01", periods=SHORT_MONTHS, freq="MS")[past.groupby("unique_id").cumcount()]
    tables, began = [], time.process_time()
    for first in range(0, len(names), panel):
        own = past[past["unique_id"].isin(names[first : first + panel])]
        tables.append(trial.fit(own, "data.id=unique_id data.target=y task.horizon=18")(own, origins="last"))
    seconds = {"cpu_seconds_a_panel": (time.process_time() - began) / len(tables)}
    return beside_ets(trial, pd.concat(tables), past, later[later["unique_id"].isin(names)], 12) | seconds


def airline(trial: Trial) -> Scores:
    frame = pd.read_csv(trial.folder / "AirPassengers.csv").assign(unique_id="passengers")
    return competition(trial, frame.head(-12), frame.tail(12), 12)


def bikes(trial: Trial) -> Scores:
    """Each hour from the first day of the test on, forecast a day before."""
    frame, test = pd.read_csv(trial.folder / "bike_hour.csv"), "2012-10-20"
    frame["time"] = pd.to_datetime(frame["dteday"], format="%m/%d/%y") + pd.to_timedelta(frame["hr"], "h")
    if trial.validation:
        frame, test = frame[frame["time"] < test], "2012-08-08"
    known = f"{WEATHER},holiday,workingday"
    frame = frame[["time", "cnt", *known.split(",")]]
    keys = f"data.time=time data.interval=1h data.target=cnt data.known=[{known}] data.calendar=true"
    table = trial.fit(frame, f"{keys} data.test_from={test} task.horizon=24")(frame)
    table = table[table["lead"] == 24]
    truth = frame[frame["time"] >= test].set_index("time")["cnt"].rename("truth")
    table = truth.to_frame().join(table.set_index(pd.to_datetime(table["target_time"])))
    return {"rmse": float(((table["prediction"] - table["truth"]) ** 2).mean(skipna=False) ** 0.5)} | coverage(table)


SETS: dict[str, Callable[[Trial], Scores]] = {one.__name__: one for one in (etth1, m4, m3, airline, bikes)}
SETS |= {f"short_{panel}": partial(short_histories, panel=panel) for panel in (1, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--statsforecast", metavar="PYTHON", help="score AutoETS too, with this interpreter")
    parser.add_argument("--verbose", action="store_true", help="show what training prints")
    asked, show = parser.parse_intermixed_args(), partial(print, flush=True)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("seqexp").setLevel(logging.INFO if asked.verbose else logging.ERROR)
    for name in asked.sets:
        rows = []
        for seed in range(asked.seeds):
            began, cpu = time.perf_counter(), time.process_time()
            overrides = [f"seed={seed}", *asked.overrides]
            scores = SETS[name](Trial(asked.folder, asked.validation, overrides, asked.statsforecast))
            rows.append(scores | {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - cpu})
            show(f"{name} seed={seed}: " + "  ".join(f"{key} {value:.4g}" for key, value in rows[-1].items()))
        show(f"{name} mean: " + "  ".join(f"{key} {value:.4g}" for key, value in pd.DataFrame(rows).mean().items()))


if __name__ == "__main__":
    main()
