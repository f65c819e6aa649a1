"""Intervals are widened or narrowed until they hold what they should of the validation data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import seqexp
from seqexp.data import Dataset, Sequence
from seqexp.data.splits import part
from seqexp.inference.predictions import ModelPredictor
from seqexp.nn.cells import GRU
from seqexp.nn.heads import Quantiles
from seqexp.tasks.forecast.calibration import interval_factor
from seqexp.tasks.forecast.task import Forecast
from tests import models


def factor(values, quantiles, **keys):
    """For a model that always gives these `quantiles`, by level and in the data's units."""
    whole = Sequence("one", values[:, None])
    task = Forecast(season=1, **keys).fitted(Dataset([part(whole, 0, 100)]))
    scale = task.encoding.target_scale

    def quantiles_of(outputs):
        return {level: scale.apply(np.full((len(outputs), 1), value)) for level, value in quantiles.items()}

    def windows(sequences):
        return ((window, window.inputs) for window in task.scoring_windows(sequences))

    predictor = SimpleNamespace(head=SimpleNamespace(quantiles_of=quantiles_of), windows=windows)
    return interval_factor(task, predictor, [part(whole, 100, len(values))])


@pytest.mark.parametrize("levels", [(0.1, 0.5, 0.9), (0.025, 0.25, 0.5, 0.975), (0.5, 0.9)])
@pytest.mark.parametrize("deviation", [0.5, 1, 2])
def test_the_factor_is_the_true_spread_over_the_models(levels, deviation):
    values = np.random.default_rng(0).normal(0, deviation, 20_000)
    assert factor(values, {level: norm.ppf(level) for level in levels}) == pytest.approx(deviation, rel=0.04)


def test_under_a_logarithm_the_factor_is_on_the_logarithms():
    values = np.exp(np.random.default_rng(0).normal(0, 1, 20_000))
    quantiles = {level: np.exp(norm.ppf(level) / 2) for level in (0.1, 0.5, 0.9)}
    assert factor(values, quantiles, transform="log") == pytest.approx(2, rel=0.04)


def test_a_right_upper_quantile_is_kept_where_nothing_can_fall_below_the_lower_one():
    values = np.maximum(np.random.default_rng(0).normal(0.5, 1, 20_000), 0)
    assert factor(values, {0.1: 0, 0.5: 0.5, 0.9: norm.ppf(0.9, 0.5)}) == pytest.approx(1, rel=0.04)


def test_a_few_origins_change_nothing():
    assert factor(np.random.default_rng(0).normal(0, 3, 140), {0.1: -1, 0.5: 0, 0.9: 1}) == 1


def test_a_refitted_model_that_has_hardly_trained_is_tested_stored_and_served_with_intervals_that_hold(workspace):
    import mlflow

    series = np.random.default_rng(0).normal(size=(40, 200, 1))
    np.save(workspace.folder / "noise.npy", series)
    keys = ["data=npy", "data.train=noise.npy", "task.horizon=1", "data.valid_steps=50", "data.test_steps=50"]
    run = workspace.train(*keys, "model.hidden=4", "trainer.max_steps=2", "trainer.validations=1")
    assert workspace.client.get_run(run.run_id).data.tags["refit"] == "true"
    assert run.metrics["valid/coverage"] < 0.6
    assert run.metrics["test/coverage"] == pytest.approx(0.8, abs=0.04)
    rows = seqexp.load(run.run_id, workspace.uri).predict_table(series).query("149 <= position < 199")
    assert rows["actual"].between(rows["q0.1"], rows["q0.9"]).mean() == pytest.approx(run.metrics["test/coverage"])
    served = mlflow.pyfunc.load_model(str(workspace.artifacts(run.run_id) / "model"))
    found = served.predict(pd.DataFrame({"f0": series[0, :, 0]})).query("149 <= position < 199")
    np.testing.assert_allclose(found[["q0.1", "q0.9"]], rows[["q0.1", "q0.9"]].head(50), rtol=1e-4)


def test_means_of_rare_lumps_that_run_high_are_scaled_to_sum_to_the_demand():
    rng = np.random.default_rng(0)
    lumps = (rng.random((8, 200, 1)) < 0.15) * rng.integers(1, 8, (8, 200, 1)).astype(float)
    train = [Sequence(str(number), values) for number, values in enumerate(lumps)]
    task = Forecast(season=1, context=32, horizon=3, simulated=0.9).fitted(Dataset(train))
    model = models.model_of(GRU, task.encoding, head=Quantiles, hidden=2)
    weights = {name: np.zeros_like(weight) for name, weight in model.get_weights().items()}
    weights["head/bias"] -= 50  # every quantile rests on 0
    weights["head/mean_bias"][2] = 0.8  # the history's mean counts far too much
    predictor = ModelPredictor(models.scorer_of(model))

    def means_over_demand():
        model.set_weights(weights)
        scored = [(outputs[window.scored], window.scored_targets) for window, outputs in predictor.windows(train)]
        outputs, truth = map(np.concatenate, zip(*scored, strict=True))
        return model.head.columns(outputs)["mean"][~np.isnan(truth)].sum() / np.nansum(truth)

    assert means_over_demand() > 1.3
    for name, change in task.calibration(predictor, train, []).items():
        weights[name] += change
    assert means_over_demand() == pytest.approx(1, abs=0.06)
