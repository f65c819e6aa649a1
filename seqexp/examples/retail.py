"""A made-up shop's daily sales, in which the true effects of prices and promotions are known.

python -m seqexp.examples.retail sales.csv
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.examples.csv_file import write_table

if TYPE_CHECKING:
    from pandas import DataFrame

ELASTICITY = -1.5
"""Demand goes with this power of an item's price, so a cut of 20% sells 40% more."""
PROMOTION = 1.6
"""A promotion multiplies demand by this, beside the effect of any discount."""

_KINDS = ("steady", "slow", "launch", "steady", "launch")
_DEPARTMENTS = ("food", "home", "toys")
_WEEK = np.log([0.85, 0.8, 0.9, 1.0, 1.2, 1.45, 0.95])
_FIRST_DAY = "2024-01-01"
_DISPERSION = 40
"""Of the negative binomial that a day's sales are drawn from."""


def retail_panel(items: int = 50, days: int = 546, planned: int = 14, seed: int = 0) -> DataFrame:
    """Daily `sales` by `item`, with its `department`, its `price` and whether it is on `promo`.

    An item's name says its kind. A `steady` one sells 10 to 200 a day, and a `slow` one less than 1. A `launch` has no
    rows before its first day, and takes some weeks to find its level. Prices lie between 0.50 and 200.

    Args:
        items: Two fifths are steady, two fifths are launches, and the rest are slow.
        days: The days with sales, from 1 January 2024 on.
        planned: The days after those, which have prices and promotions and no sales yet.
        seed: Of all that is random.
    """
    import pandas as pd

    dates = pd.date_range(_FIRST_DAY, periods=days + planned)
    parts = []
    for number in range(items):
        rng, kind = np.random.default_rng([seed, number]), _KINDS[number % len(_KINDS)]
        columns = {"date": dates, "item": f"{kind}-{number + 1:03}", "department": _DEPARTMENTS[number % 3]}
        first = rng.integers(days) if kind == "launch" else 0
        part = pd.DataFrame(columns | _item(rng, kind, np.arange(len(dates)) - first, dates.day_of_week.to_numpy()))
        part["sales"] = part["sales"].astype("Int64").mask(part.index >= days)
        parts.append(part[first:])
    return pd.concat(parts, ignore_index=True)


def _item(rng: np.random.Generator, kind: str, ages: np.ndarray, weekdays: np.ndarray) -> dict[str, np.ndarray]:
    """One item's columns. `ages` counts the days from its first."""
    count = len(ages)
    weeks = (np.arange(count) + rng.integers(7)) // 7
    promo = (rng.random(weeks[-1] + 1) < 0.12)[weeks]
    discount = rng.choice([0, 0.1, 0.2, 0.3], weeks[-1] + 1, p=[0.76, 0.08, 0.1, 0.06])[weeks]
    list_price = _log_uniform(rng, 0.5, 200)
    price = np.round(list_price * (1 - discount), 2)

    level = _log_uniform(rng, 0.1, 0.8) if kind == "slow" else _log_uniform(rng, 10, 200)
    pattern = rng.uniform(0.5, 1.3) * _WEEK[weekdays] + rng.normal(0, 0.01, count).cumsum()
    if kind == "launch":
        pattern += rng.normal(-0.3, 0.5) * np.exp(-np.maximum(ages, 0) / 14)
    demand = level * np.exp(pattern) * (price / list_price) ** ELASTICITY * PROMOTION**promo
    sales = rng.negative_binomial(_DISPERSION, _DISPERSION / (_DISPERSION + demand))
    return {"price": price, "promo": promo.astype(int), "sales": sales}


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def main() -> None:
    """Write the panel to the file that the command line names."""
    parser = argparse.ArgumentParser(description="Write a made-up shop's daily sales as CSV.")
    parser.add_argument("output", type=Path, nargs="?", default=Path("sales.csv"))
    parser.add_argument("--items", type=int, default=50)
    parser.add_argument("--days", type=int, default=546, help="with sales")
    parser.add_argument("--planned", type=int, default=14, help="further days, with prices and promotions alone")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    if min(asked.items, asked.days) < 1 or min(asked.planned, asked.seed) < 0:
        parser.error("--items and --days must be 1 or more, and --planned and --seed 0 or more.")
    write_table(retail_panel(asked.items, asked.days, asked.planned, asked.seed), asked.output, parser)


if __name__ == "__main__":
    main()
