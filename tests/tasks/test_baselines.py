import numpy as np
import pytest
from sklearn.linear_model import Ridge

from seqexp.data.dataset import Dataset, Sequence
from seqexp.experiment.test_score import defeats
from seqexp.tasks import Baseline, Classification, NextStep, Regression


def score_baselines(train, test, task):
    return {baseline.name: baseline.score for baseline in task.baselines(train, test)}


def walks(lengths, seed, warmup=0, holes=0.0):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=(length, 2)).cumsum(0) * [1, 30] + 5 for length in lengths]
    for array in arrays:
        array[1:][rng.random(array[1:].shape) < holes] = np.nan
    return [Sequence(str(index), array, warmup=warmup) for index, array in enumerate(arrays)]


def filled(values):
    values = values.copy()
    for step in range(1, len(values)):
        values[step] = np.where(np.isnan(values[step]), values[step - 1], values[step])
    return values


def examples(sequences, lags, lead, column):
    """Each target of one lead and column, with the recent steps before it."""
    for one in sequences:
        known = filled(one.values)
        for step in range(max(one.warmup - lead, 0), len(one) - lead):
            yield known[np.maximum(np.arange(step - lags + 1, step + 1), 0)].ravel(), one.values[step + lead, column]


def rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("columns", [(0, 1), (1,)])
def test_forecast_baselines_equal_a_plain_loop_with_warmup_and_missing_values(horizon, columns):
    train, test = walks([50, 3, 90, 70], 0, holes=0.1), walks([9, 300, 40], 1, warmup=5, holes=0.1)
    task = NextStep(horizon=horizon).fitted(Dataset(train, forecast=tuple(f"f{index}" for index in columns)))
    last, ridge = [], []
    for lead in range(1, horizon + 1):
        for column in columns:
            terms, targets = map(np.array, zip(*examples(train, 5, lead, column), strict=True))
            deviation, known = terms.std(0), ~np.isnan(targets)
            fitted = Ridge().fit(terms[known] / deviation, targets[known])
            terms, targets = map(np.array, zip(*examples(test, 5, lead, column), strict=True))
            last += list(terms[:, column - 2] - targets)
            ridge += list(fitted.predict(terms / deviation) - targets)
    scores = score_baselines(train, test, task)
    assert scores["last_value"] == pytest.approx(rmse(last), rel=1e-5)
    assert scores["ridge"] == pytest.approx(rmse(ridge), rel=2e-3)  # its terms' deviations are from all leads at once


def test_last_value_follows_a_target_that_the_model_does_not_read():
    data = [Sequence("0", np.zeros((50, 1)), labels=3.0 * np.arange(50)[:, None])]
    task = NextStep().fitted(Dataset(data, label_names=("y",), forecast=("y",)))
    assert score_baselines(data, data, task)["last_value"] == pytest.approx(3, rel=1e-5)


def test_the_ridge_is_fitted_on_a_sample_from_all_over_long_data(monkeypatch):
    monkeypatch.setattr("seqexp.tasks.forecast.ridge.MAX_CELLS", 33 * 4000)
    wave = np.sin(np.arange(30_000) / 3)[:, None]
    train = [Sequence("0", wave * (np.arange(30_000) > 5_000)[:, None])]
    scores = score_baselines(train, [Sequence("1", wave[:500], warmup=40)], NextStep().fitted(Dataset(train)))
    assert scores["ridge"] < 0.02 < 0.2 < scores["last_value"]


def labelled(*rows, warmup=0):
    return [Sequence("0", np.zeros((len(row), 1)), np.array(row)[:, None], warmup=warmup) for row in rows]


@pytest.mark.parametrize(("scored", "expected"), [("every", rmse([3 - 6, 3 - 9])), ("last", 9 - 4)])
def test_the_mean_is_of_the_scored_training_targets(scored, expected):
    train, test = labelled([1.0, np.nan, 2.0], [3.0, 6.0]), labelled([100.0, 6.0, np.nan, 9.0], warmup=1)
    task = Regression(scored=scored).fitted(Dataset(train))
    assert score_baselines(train, test, task) == pytest.approx({"mean": expected})


@pytest.mark.parametrize(("scored", "expected"), [("every", 1 / 3), ("last", 1)])
def test_the_majority_is_the_training_datas(scored, expected):
    train, test = labelled(["a", "a", "a", "b"], ["", "b"]), labelled(["a", "a", "", "b", "b"], warmup=1)
    task = Classification(scored=scored).fitted(Dataset(train))
    assert score_baselines(train, test, task) == pytest.approx({"majority": expected})


def test_a_season_on_the_plain_model_sets_its_baseline_and_not_its_model():
    data = [Sequence("0", np.tile([1.0, 5.0, 3.0], 20)[:, None], warmup=3)]
    task = NextStep(season=3).fitted(Dataset(data))
    assert score_baselines(data, data, task)["seasonal_naive"] == pytest.approx(0, abs=1e-6)
    assert task.encoding.to_json() == NextStep().fit(Dataset(data)).to_json()


def test_only_a_baseline_that_the_model_does_not_beat_is_named():
    (sentence,) = defeats({"rmse": 0.5}, [Baseline("last_value", "rmse", 0.7), Baseline("ridge", "rmse", 0.4)], ())
    assert "ridge" in sentence and "0.5" in sentence and "0.4" in sentence
    majority = [Baseline("majority", "accuracy", 0.4)]
    assert [len(defeats({"accuracy": score}, majority, ("accuracy",))) for score in (0.5, 0.3)] == [0, 1]
