"""Score the default forecaster on the made-up retail panel, whose true effects are known.

    python scripts/benchmarks/retail.py --statsforecast ENVIRONMENT/bin/python
    python scripts/benchmarks/retail.py --seeds 1 2 -- cell=lstm

One model is trained on the days up to the first cutoff, and forecasts from each cutoff with the rows up to it. The
scores are worked out here, and share no code with seqexp's own. A seed is the panel's and the run's. The manual reports
seed 0, so try a change on others. Any overrides after -- go to every run.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from forecasts import auto_ets

import seqexp
from seqexp.examples.retail import ELASTICITY, PROMOTION, retail_panel

HORIZON, CUTOFFS, ITEMS = 14, 8, 100
YOUNG = 28
"""An item counts as a launch for so many days."""
COLUMNS = ["item", "date", "prediction", "mean", "q0.1", "q0.9"]


def as_of(panel: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """The items that have begun, with their sales up to the cutoff and their plans for a horizon after it."""
    begun = panel.groupby("item")["date"].transform("min") <= cutoff
    rows = panel[begun & (panel["date"] <= cutoff + pd.Timedelta(days=HORIZON))]
    return rows.assign(sales=rows["sales"].where(rows["date"] <= cutoff))


def train(rows: pd.DataFrame, overrides: list[str]) -> seqexp.TrainedModel:
    keys = f"data=table data.target=sales data.known=[price,promo] task.horizon={HORIZON} data.test_share=0"
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder) / "sales.csv", index=False)
        return seqexp.load(seqexp.fit([*keys.split(), f"data.train={file}", *overrides]).run_id)


def forecast(model: seqexp.TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
    table = model.predict_table(rows, origins="last", history="none")
    return table.assign(item=table["id"], date=pd.to_datetime(table["target_time"]))[COLUMNS]


def ets_forecast(python: str, rows: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """AutoETS is fitted anew, and takes no known inputs. Its forecasts are cut off at 0, as ours are."""
    past = rows[["item", "sales"]].dropna().to_csv(header=["unique_id", "y"], index=False)
    table = auto_ets(python, past, 7, HORIZON)
    values = table[["prediction", "q0.1", "q0.9"]].clip(lower=0)
    dates = cutoff + pd.to_timedelta(table["lead"], "D")
    return values.assign(item=table["id"], date=dates, mean=values["prediction"])[COLUMNS]


def with_truth(table: pd.DataFrame, panel: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """Each forecast beside the `sales`, the item's `age` and `kind`, and the `scale` of its MASE."""
    past = panel[panel["date"] <= cutoff]
    table = table.merge(panel[["item", "date", "sales"]], validate="1:1")
    table["age"] = table["item"].map(past.groupby("item").size())
    table["scale"] = table["item"].map(past.groupby("item")["sales"].diff(7).abs().groupby(past["item"]).mean())
    table["kind"] = table["item"].str.partition("-")[0].replace("launch", "steady")
    table.loc[table["age"] <= YOUNG, "kind"] = "launch"
    return table


def coverage(table: pd.DataFrame) -> float:
    return float(table["sales"].between(table["q0.1"], table["q0.9"]).mean())


def scores(table: pd.DataFrame) -> dict[str, float]:
    steady, slow, launches = (table[table["kind"] == kind] for kind in ("steady", "slow", "launch"))
    return {
        "steady: MASE": ((steady["prediction"] - steady["sales"]).abs() / steady["scale"]).mean(),
        "steady: sum of means / demand": steady["mean"].sum() / steady["sales"].sum(),
        "steady: coverage": coverage(steady),
        "slow: sum of means / demand": slow["mean"].sum() / slow["sales"].sum(),
        "slow: sum of medians / demand": slow["prediction"].sum() / slow["sales"].sum(),
        "launches: WAPE": (launches["prediction"] - launches["sales"]).abs().sum() / launches["sales"].sum(),
        "launches: coverage": coverage(launches),
    }


def effects(model: seqexp.TrainedModel, rows: pd.DataFrame) -> dict[str, float]:
    """What the steady items gain from a price cut or a promotion, against a plan with neither."""
    rows = rows[rows["item"].str.startswith("steady")]
    planned, list_price = rows["sales"].isna(), rows.groupby("item")["price"].transform("max")

    def demand(discount: float, promo: int) -> pd.Series:
        price = rows["price"].mask(planned, list_price * (1 - discount))
        plan = rows.assign(price=price, promo=rows["promo"].mask(planned, promo))
        return forecast(model, plan).groupby("item")["mean"].sum()

    usual = demand(0, 0)
    gains = (demand(0.2, 0) / usual - 1)[rows.groupby("item")["price"].max().sort_values().index]
    quarter, truth = len(gains) // 4, 0.8**ELASTICITY - 1
    return {
        f"20% off (true {truth:.3f}): cheapest quarter": gains.head(quarter).mean(),
        f"20% off (true {truth:.3f}): dearest quarter": gains.tail(quarter).mean(),
        f"20% off (true {truth:.3f}): least of any item": gains.min(),
        f"20% off (true {truth:.3f}): most of any item": gains.max(),
        f"promotion (true {PROMOTION - 1:.3f})": (demand(0, 1) / usual - 1).mean(),
    }


def first_days(model: seqexp.TrainedModel, panel: pd.DataFrame) -> dict[str, float]:
    """The coverage for launches that have no sales yet, and one day's. `panel` has items that the model never saw."""
    launches = panel[panel["item"].str.startswith("launch")].groupby("item").head(HORIZON + 1)
    age = launches.groupby("item").cumcount()
    launches = launches.assign(date=panel["date"].max() + pd.to_timedelta(age, "D"))
    found = {}
    for name, days in (("no history", 0), ("one day", 1)):
        table = forecast(model, launches.assign(sales=launches["sales"].where(age < days)))
        found[f"new items, {name}: coverage"] = coverage(table.merge(launches.dropna()[["item", "date", "sales"]]))
    return found


def trial(seed: int, overrides: list[str], peer: str | None) -> pd.DataFrame:
    panel = retail_panel(ITEMS, planned=0, seed=seed).astype({"sales": float})
    cutoffs = panel["date"].max() - pd.to_timedelta(HORIZON * np.arange(CUTOFFS, 0, -1), "D")
    began = time.process_time()
    model = train(as_of(panel, cutoffs[0]), [f"seed={seed}", *overrides])
    seconds = {"CPU seconds to train": time.process_time() - began}
    ours = pd.concat(with_truth(forecast(model, as_of(panel, day)), panel, day) for day in cutoffs)
    unseen = retail_panel(5 * ITEMS, seed=1_000 + seed).astype({"sales": float})
    columns = {"seqexp": scores(ours) | first_days(model, unseen) | effects(model, as_of(panel, cutoffs[-1])) | seconds}
    if peer:
        tables = [with_truth(ets_forecast(peer, as_of(panel, day), day), panel, day) for day in cutoffs]
        columns["AutoETS"] = scores(pd.concat(tables))
    return pd.DataFrame(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--statsforecast", metavar="PYTHON", help="an interpreter that has it, for AutoETS")
    parser.add_argument("--verbose", action="store_true", help="show what training prints")
    asked = parser.parse_intermixed_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("seqexp").setLevel(logging.INFO if asked.verbose else logging.ERROR)
    for seed in asked.seeds:
        table = trial(seed, asked.overrides, asked.statsforecast)
        print(f"Seed {seed}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
