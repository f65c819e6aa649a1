"""Score +exp=forecast on five public sets, with only the keys that describe the data.

    python scripts/benchmarks/forecasts.py FOLDER
    python scripts/benchmarks/forecasts.py FOLDER --sets m4 m3 --seeds 1 --validation -- cell=lstm

FOLDER holds the files that docs/forecasts.md lists. The scores are worked out here, from the table that `predict`
gives, and share no code with seqexp's own. --validation throws the test data away and scores the steps before it,
which is how to try a change of the recipe. Any overrides after -- go to every run.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

import seqexp

Scores = dict[str, float]
WEATHER = "weathersit,temp,atemp,hum,windspeed"


@dataclass
class Trial:
    """One seed's run on one set."""

    folder: Path
    validation: bool
    overrides: list[str]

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


def competition(trial: Trial, past: pd.DataFrame, later: pd.DataFrame, season: int) -> Scores:
    """One forecast from the end of each series. Both tables have the columns unique_id, ds and y."""
    horizon = int(later.groupby("unique_id").size().max())
    if trial.validation:
        later = past.groupby("unique_id").tail(horizon)
        past = past.drop(later.index)
    keys = f"data.id=unique_id data.time=ds data.target=y task.horizon={horizon} data.test_share=0"
    table = trial.fit(past, keys)(past, origins="last")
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


def m3(trial: Trial) -> Scores:
    past, later = (pd.read_csv(trial.folder / f"m3_monthly_{name}.csv.gz") for name in ("train", "test"))
    return competition(trial, past.drop(columns="category"), later, 12)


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


SETS = {one.__name__: one for one in (etth1, m4, m3, airline, bikes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show what training prints")
    asked, show = parser.parse_intermixed_args(), partial(print, flush=True)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("seqexp").setLevel(logging.INFO if asked.verbose else logging.ERROR)
    for name in asked.sets:
        rows = []
        for seed in range(asked.seeds):
            began, cpu = time.perf_counter(), time.process_time()
            scores = SETS[name](Trial(asked.folder, asked.validation, [f"seed={seed}", *asked.overrides]))
            rows.append(scores | {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - cpu})
            show(f"{name} seed={seed}: " + "  ".join(f"{key} {value:.4g}" for key, value in rows[-1].items()))
        show(f"{name} mean: " + "  ".join(f"{key} {value:.4g}" for key, value in pd.DataFrame(rows).mean().items()))


if __name__ == "__main__":
    main()
