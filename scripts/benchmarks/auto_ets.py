"""Forecast with statsforecast's AutoETS, for forecasts.py. It runs in an environment of its own, without seqexp.

    python auto_ets.py SEASON HORIZON < past.csv > forecasts.csv

It reads the columns unique_id and y, in the order of time, and writes seqexp's id, lead, prediction, q0.1 and q0.9.
"""

import sys

import pandas as pd
from statsforecast.models import AutoETS

if __name__ == "__main__":
    season, horizon = map(int, sys.argv[1:])
    tables = []
    for name, series in pd.read_csv(sys.stdin).groupby("unique_id"):
        found = AutoETS(season_length=season).forecast(series["y"].to_numpy(float), horizon, level=[80])
        columns = {"prediction": found["mean"], "q0.1": found["lo-80"], "q0.9": found["hi-80"]}
        tables.append(pd.DataFrame({"id": name, "lead": range(1, horizon + 1)} | columns))
    pd.concat(tables).to_csv(sys.stdout, index=False)
