"""Made-up shops, and the keys that forecast them."""

import numpy as np
import pandas as pd

SMALL = ["+exp=forecast", "model.hidden=16", "trainer.validations=3", "task.simulated=0"]
"""So small a model, in so few steps, learns only the data at hand."""
SHOP_KEYS = ["data.id=shop", "data.time=day", "data.target=[sold,visits]", "data.known=[promo]", "data.calendar=true"]
SHOP_KEYS += ["data.categories=[kind]", "task.horizon=3"]
SIZES = {"=mall": 50_000, "kiosk": 5, "store": 400}


def shop_table(days=210, seed=0):
    """A week's cycle in shops of very unlike sizes. A promotion, on random days, sells two and a half times as much."""
    rng, parts = np.random.default_rng(seed), []
    for shop, size in SIZES.items():
        promo, week = rng.random(days) < 0.2, 1 + 0.2 * np.sin(np.arange(days) * 2 * np.pi / 7)
        columns = {
            "shop": shop,
            "day": pd.date_range("2023-01-02", periods=days),
            "kind": "small" if size < 100 else "large",
            "promo": promo.astype(float),
            "sold": size * week * (1 + 1.5 * promo) * rng.normal(1, 0.02, days),
            "visits": 30 * size * week * rng.normal(1, 0.02, days),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


TINY = ["data=table", "data.target=sold", "data.known=[promo]", "task.horizon=3", "model.hidden=8"]
TINY += ["trainer.max_steps=4", "trainer.validations=1", "trainer.refit=false"]


def stores(days, seed=0):
    """Two items in each of two stores, with a week's cycle and promotions, from 1 January 2024 on."""
    rng, dates = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days)
    table = pd.MultiIndex.from_product([["N", "S"], [1, 2], dates], names=["store", "item", "day"]).to_frame(
        index=False
    )
    table["promo"] = rng.binomial(1, 0.2, len(table))
    level = 40 * table["item"] * (1 + 0.3 * (table.day.dt.day_of_week > 4)) * (1 + table.promo)
    return table.assign(sold=rng.poisson(level).astype(float))
