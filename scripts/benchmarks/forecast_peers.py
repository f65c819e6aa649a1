"""Forecast with statsforecast's AutoETS or neuralforecast's NHITS. It runs in an environment without seqexp.

    python forecast_peers.py AutoETS|NHITS SEASON HORIZON past.csv forecasts.csv

It reads the columns unique_id and y, in the order of time. Any other but ds is a covariate, whose future values are in
rows without y. It writes seqexp's id, lead and prediction. AutoETS adds q0.1 and q0.9, and takes no covariates.
"""

import sys

import pandas as pd

INPUT_HORIZONS = 5
"""The length of NHITS's input, which has no default."""


def auto_ets(rows: pd.DataFrame, season: int, horizon: int) -> pd.DataFrame:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, HistoricAverage

    models = StatsForecast([AutoETS(season_length=season)], freq=1, fallback_model=HistoricAverage())
    table = models.forecast(df=rows[["unique_id", "ds", "y"]].dropna(), h=horizon, level=[80])
    return table.rename(columns={"AutoETS": "prediction", "AutoETS-lo-80": "q0.1", "AutoETS-hi-80": "q0.9"})


def nhits(rows: pd.DataFrame, season: int, horizon: int) -> pd.DataFrame:
    from neuralforecast import NeuralForecast
    from neuralforecast.models import NHITS

    known = list(rows.columns.difference(["unique_id", "ds", "y"]))
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    past, inputs = rows.dropna(subset="y"), INPUT_HORIZONS * horizon
    padded = bool(past.groupby("unique_id").size().min() < inputs)  # or it refuses a new series
    model = NHITS(horizon, inputs, futr_exog_list=known, start_padding_enabled=padded, **quiet)
    models = NeuralForecast([model], freq=1)
    models.fit(past)
    table = models.predict(futr_df=rows[rows["y"].isna()].drop(columns="y") if known else None)
    return table.rename(columns={"NHITS": "prediction"})


if __name__ == "__main__":
    peer, season, horizon, source, output = sys.argv[1:]
    rows = pd.read_csv(source)
    rows["ds"] = rows.groupby("unique_id").cumcount()
    table = {"AutoETS": auto_ets, "NHITS": nhits}[peer](rows, int(season), int(horizon))
    table["lead"] = table.groupby("unique_id").cumcount() + 1
    table.drop(columns="ds").rename(columns={"unique_id": "id"}).to_csv(output, index=False)
