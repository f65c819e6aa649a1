"""What `mase` and `scaled_pinball` are divided by."""

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.data.splits import part
from seqexp.tasks.forecast.task import Forecast

WEEK = np.array([20.0, 30, 40, 50, 60, 100, 70])


def backtest(*series, held_out=2, **keys):
    """That of a forecast which repeats the season, with the task."""
    whole = [Sequence(str(at), values[:, None]) for at, values in enumerate(series)]
    task = Forecast(**keys).fitted(Dataset([part(one, 0, len(one) - held_out) for one in whole]))
    test = [part(one, len(one) - held_out, len(one)) for one in whole]
    return task.evaluator(None, test).naive(), task


@pytest.mark.parametrize(
    ("past", "season", "errors", "scale"),
    [
        (np.full(21, 50.0), 7, [10, 30], 50),
        (np.full(21, -0.1), 1, [10, 20], 0.1),
        (np.zeros(21), 7, [10, 30], 1),
        (np.tile([1.0, 4.0], 10), 2, [13, 30], 3),
        (np.sin(np.arange(41) * np.pi / 2), 4, [9, 30], 1),
    ],
    ids=["flat", "negative", "zero", "periodic", "periodic but for rounding"],
)
def test_a_series_that_never_changed_over_a_season_has_a_scale(past, season, errors, scale):
    found, task = backtest(np.r_[past, past[-1] + [10, 30]], season=season, mase_season=season)
    assert found.overall()["mase"] == pytest.approx(np.mean(errors) / scale, 1e-4)
    assert found.overall()["scaled_pinball"] == pytest.approx(np.mean(errors) / scale / 2, 1e-4)
    assert task.error_units(Sequence("0", past[:, None]))[-1].item() == pytest.approx(round(past.std(), 9) or 1)


def test_a_flat_series_counts_beside_the_others():
    found, _ = backtest(2.0 * np.arange(22), np.r_[np.full(20, 50.0), 150, 250], season=1, mase_season=1)
    assert found.overall()["mase"] == pytest.approx((2 / 2 + 100 / 50) / 2, 1e-5)
    assert found.tables()["backtest/series.csv"]["scale"].tolist() == [2, 50]


def test_a_score_of_no_target_is_not_0():
    found, _ = backtest(np.r_[np.arange(20.0), np.nan, np.nan])
    assert np.isnan(list(found.overall().values())).all()


@pytest.mark.parametrize(("shape", "wrong"), [(WEEK, 3), (50 + 30 * np.sin(np.arange(12) * np.pi / 6), 6)])
def test_every_season_is_scored_on_one_scale_so_the_right_one_wins(shape, wrong):
    season, values = len(shape), np.tile(shape, 30) + np.random.default_rng(0).normal(size=30 * len(shape))
    scale = np.abs(values[season:-40] - values[: -40 - season]).mean()
    scores = {}
    for tried in (1, wrong, season):
        scores[tried] = backtest(values, held_out=40, season=tried)[0].overall()["mase"]
        assert scores[tried] == pytest.approx(np.abs(values[-40:] - values[-40 - tried : -tried]).mean() / scale, 1e-4)
    assert min(scores, key=scores.get) == season
