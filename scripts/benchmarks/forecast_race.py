"""Race the default forecaster against NHITS and AutoETS, from a CSV file of history to one of forecasts.

    python scripts/benchmarks/forecast_race.py FOLDER --peers ENVIRONMENT/bin/python
    python scripts/benchmarks/forecast_race.py FOLDER --sets retail --contenders seqexp --validation -- cell=lstm

FOLDER holds M4 Hourly's two files, and ENVIRONMENT has neuralforecast and statsforecast. Each contender starts as a new
process on one core, in an empty folder. Its CPU seconds include its imports, and seqexp's are of `train` and `predict`
together. --validation throws the test data away and scores the horizon before it. Overrides after -- go to `train`.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from seqexp.examples.retail import retail_panel

PEERS = Path(__file__).with_name("forecast_peers.py").resolve()


class Contest(NamedTuple):
    """Series whose last `horizon` values are to be forecast."""

    rows: pd.DataFrame
    """With the columns unique_id, ds, y and those that are `known` in advance."""
    season: int
    horizon: int
    known: tuple[str, ...] = ()

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        later = self.rows.groupby("unique_id").tail(self.horizon)
        past = self.rows.drop(later.index)
        return past, later[later["unique_id"].isin(past["unique_id"])]

    def given(self) -> pd.DataFrame:
        """What a contender reads: the past, and any future covariates."""
        past, later = self.split()
        return pd.concat([past, later.drop(columns="y")]).sort_index() if self.known else past


def m4(folder: Path) -> Contest:
    files = [pd.read_csv(folder / f"M4-Hourly-{name}.csv", index_col=0) for name in ("train", "test")]
    rows = pd.concat(files, axis=1, ignore_index=True).stack().dropna()
    rows = rows.rename_axis(["unique_id", "ds"]).rename("y").reset_index()
    return Contest(rows.assign(ds=rows.groupby("unique_id").cumcount()), season=24, horizon=48)


def retail(folder: Path) -> Contest:
    rows = retail_panel(100, planned=0).rename(columns={"item": "unique_id", "date": "ds", "sales": "y"})
    rows = rows[["unique_id", "ds", "y", "price", "promo"]].astype({"y": float})
    return Contest(rows, season=7, horizon=14, known=("price", "promo"))


def commands(contender: str, contest: Contest, asked: argparse.Namespace) -> list[list[str]]:
    """Those that turn past.csv into next.csv."""
    if contender != "seqexp":
        return [[asked.peers, str(PEERS), contender, str(contest.season), str(contest.horizon), "past.csv", "next.csv"]]
    keys = "data=table data.train=past.csv data.id=unique_id data.time=ds data.target=y data.test_share=0"
    keys += f" data.known=[{','.join(contest.known)}] task.horizon={contest.horizon}"
    return [
        [sys.executable, "-m", "seqexp.train", *keys.split(), *asked.overrides],
        [sys.executable, "-m", "seqexp.predict", "run=last", "input=past.csv", "origins=last", "output=next.csv"],
    ]


def run(commands: list[list[str]], given: pd.DataFrame, verbose: bool) -> tuple[pd.DataFrame, list[float]]:
    """The forecasts, and each command's CPU seconds."""
    seconds, output = [], None if verbose else subprocess.DEVNULL
    with tempfile.TemporaryDirectory() as folder:
        given.to_csv(Path(folder) / "past.csv", index=False)
        for command in commands:
            before = os.times()
            subprocess.run(command, cwd=folder, stdout=output, stderr=output, check=True)
            after = os.times()
            seconds.append(after.children_user + after.children_system - before.children_user - before.children_system)
        return pd.read_csv(Path(folder) / "next.csv"), seconds


def scores(table: pd.DataFrame, contest: Contest) -> dict[str, float]:
    """MASE leaves out a series that is too new or too flat to have a scale. Forecasts are cut off at 0."""
    past, later = contest.split()
    truth = later.assign(id=later["unique_id"], lead=later.groupby("unique_id").cumcount() + 1)[["id", "lead", "y"]]
    table = truth.merge(table, how="left", on=["id", "lead"], validate="1:1")
    predicted = table["prediction"].clip(lower=0)
    errors = (predicted - table["y"]).abs()
    changes = past.groupby("unique_id")["y"].diff(contest.season).abs()
    scales = table["id"].map(changes.groupby(past["unique_id"]).mean())
    found = {"MASE": (errors / scales)[scales > 0].mean(skipna=False)}
    found["WAPE"] = errors.sum(skipna=False) / table["y"].sum()
    found["sMAPE"] = (200 * errors / (predicted + table["y"])).mask(errors == 0, 0).mean(skipna=False)
    if "q0.1" in table:
        found["coverage"] = table["y"].between(table["q0.1"], table["q0.9"]).mean()
    return found


def main() -> None:
    sets, contenders = {"m4": m4, "retail": retail}, ["seqexp", "NHITS", "AutoETS"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--contenders", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--peers", type=os.path.abspath, default=sys.executable, metavar="PYTHON")
    parser.add_argument("--series", type=int, help="race on a random sample of so many series")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show what the commands print")
    asked = parser.parse_intermixed_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in asked.sets:
        contest = sets[name](asked.folder)
        if asked.series:
            sample = contest.rows["unique_id"].drop_duplicates().sample(asked.series, random_state=0)
            contest = contest._replace(rows=contest.rows[contest.rows["unique_id"].isin(sample)])
        if asked.validation:
            contest = contest._replace(rows=contest.split()[0])
        for contender in asked.contenders:
            table, seconds = run(commands(contender, contest, asked), contest.given(), asked.verbose)
            found = "  ".join(f"{key} {value:.4g}" for key, value in scores(table, contest).items())
            print(f"{name} {contender}: {found}  CPU seconds {' + '.join(f'{one:.1f}' for one in seconds)}", flush=True)


if __name__ == "__main__":
    main()
