from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import seqexp

SMALL = ["+exp=forecast", "model.hidden=16", "trainer.validations=3"]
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


@pytest.fixture(scope="session")
def shops(tmp_path_factory, empty_store):
    """A run with every part of a forecast: known inputs, the calendar, a category, and two columns apart."""
    from tests.conftest import Workspace

    workspace, table = Workspace(tmp_path_factory.mktemp("shops"), empty_store), shop_table()
    table.to_csv(workspace.folder / "shops.csv", index=False)
    keys = [*SMALL, *SHOP_KEYS, "data.train=shops.csv", "trainer.max_steps=300", "optim.lr=0.01", "optim.average=0.9"]
    run = workspace.train(*keys, "tracking.figures=true", "trainer.validations=2")
    return SimpleNamespace(workspace=workspace, table=table, run=run, model=seqexp.load(run.run_id, workspace.uri))
