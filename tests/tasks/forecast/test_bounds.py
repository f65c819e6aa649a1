"""Forecasts keep within what a series can do: a floor, a ceiling, and no fall where there has been none."""

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.errors import UserError
from seqexp.inference.predictions import ModelPredictor
from seqexp.nn.cells import GRU
from seqexp.nn.heads import Quantiles
from seqexp.tasks.forecast.task import Forecast
from tests import models

RNG = np.random.default_rng(0)
FILLING = np.minimum(15 + 0.305 * np.arange(300) + RNG.normal(0, 1.5, 300), 100).round(1)
OFTEN_FULL = np.minimum(RNG.normal(0.8, 0.1, 300), 0.95).round(3)
METER = 50_000.1 + np.cumsum(RNG.integers(0, 3, 300) + 130 * (RNG.random(300) < 0.08))
NOISE = RNG.normal(50, 5, 300).round()


def fitted(training, **keys):
    return Forecast(season=1, context=14, horizon=3, **keys).fitted(Dataset([Sequence("0", training[:, None])]))


def forecasts(task, series, median, gaps=-100.0):
    """[series,leads] for each column, from each one's end. The network always says `median`, in the frame."""
    model = models.model_of(GRU, task.encoding, head=Quantiles, hidden=2)
    weights = {name: np.zeros_like(one) for name, one in model.get_weights().items()}
    model.set_weights(weights | {"head/bias": np.float32([gaps, median, gaps] * 3)})
    sequences = [Sequence(str(at), np.array(values)[:, None]) for at, values in enumerate(series)]
    spans = [range(len(one) - 1, len(one)) for one in sequences]
    outputs = np.concatenate(list(ModelPredictor(models.scorer_of(model)).outputs(sequences, spans)))
    return {name: values[..., 0] for name, values in task.further_columns(model.head, outputs).items()}


def test_a_ceiling_that_a_series_comes_to_rest_on_holds_though_training_never_saw_it():
    record, idle = np.r_[FILLING, 101, 99], np.r_[np.arange(20.0), [19] * 20]
    found = forecasts(fitted(FILLING[:240]), [FILLING, FILLING[:270], record, idle, NOISE], 1_000)
    for values in found.values():
        assert values[0].tolist() == [100] * 3
        assert (values[1:] > np.c_[[100, 101, 19, NOISE.max()]]).all()


def test_a_pause_at_the_top_is_no_ceiling_in_a_series_that_pauses_anywhere_or_has_hardly_moved():
    headcount = np.repeat([20.0, 21, 20, 21, 22, 23, 22, 23, 24, 25, 24, 25, 26, 25, 26], 4)
    found = forecasts(fitted(NOISE), [headcount, [0.0, 1, 1, 1, 0, 1, 1]], 5)
    assert (found["q0.9"] > np.c_[[26, 1]]).all()


def test_the_training_datas_ceiling_holds_for_any_series_that_has_not_passed_it():
    found = forecasts(fitted(OFTEN_FULL), [[0.5, 0.6, 0.7], [0.5, 0.99, 0.7]], 20)["q0.9"]
    assert found[0].tolist() == [0.95] * 3
    assert (found[1] > 0.99).all()


@pytest.mark.parametrize("training", [NOISE, RNG.poisson(0.5, 300) * 1.0, np.full(50, 3.0), np.tile([1.0, 4.0], 50)])
def test_a_highest_value_alone_is_no_ceiling(training):
    assert fitted(training).series.bounds == ((None, None),)


@pytest.mark.parametrize("training", [METER, NOISE], ids=["of meters", "of other series"])
def test_a_series_that_has_never_fallen_does_not_fall(training):
    fell_once = np.r_[METER[0] + 1, METER]
    found = forecasts(fitted(training), [METER, np.r_[METER, np.nan], fell_once], -1_000)
    assert (found.pop("mean")[:2] >= round(METER[-1], 1)).all()
    for values in found.values():
        assert values[:2].tolist() == [[round(METER[-1], 1)] * 3] * 2
        assert (values[2] < METER[-1]).all()


def test_a_few_rises_are_chance():
    assert (forecasts(fitted(NOISE), [[40.0, 50, 60]], -1)["q0.5"] < 50).all()


def test_a_cumulative_series_goes_on_from_its_last_value_with_the_spread_of_its_summed_increments():
    increments = np.random.default_rng(1).normal(100, 10, (300, 40))
    readings, later = 1e4 + increments[:, :37].cumsum(1), increments[:, 37:].cumsum(1)
    found = forecasts(fitted(METER), readings, 0, gaps=np.log(np.expm1(1.28)))
    truth = readings[:, -1:] + later
    assert np.mean(found["mean"] - truth) == pytest.approx(0, abs=3)
    assert np.mean((found["q0.1"] <= truth) & (truth <= found["q0.9"]), axis=0) == pytest.approx([0.75] * 3, abs=0.08)


def test_given_bounds_win_and_null_leaves_a_side_open():
    assert forecasts(fitted(NOISE, bounds=(10.1, 70.3)), [NOISE], 0, gaps=50)["q0.1"].tolist() == [[10.1] * 3]
    found = forecasts(fitted(NOISE, bounds=(None, 70.3)), [NOISE], 0, gaps=50)
    assert found["q0.9"].tolist() == [[70.3] * 3]
    assert (found["q0.1"] < 0).all()


@pytest.mark.parametrize("bounds", [(0, 55), (45, None), (100, 0)])
def test_bounds_that_the_data_breaks_are_refused(bounds):
    with pytest.raises(UserError, match=r"task\.bounds"):
        fitted(NOISE, bounds=bounds)
