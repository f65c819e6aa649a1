"""The mean beside the quantiles."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from seqexp.backend.runtime import tf
from seqexp.data import Dataset, Sequence
from seqexp.nn.cells import GRU
from seqexp.nn.heads import Quantiles
from seqexp.nn.passes import Pass, Steps
from seqexp.tasks.forecast.mean import mean_of
from seqexp.tasks.forecast.readout import WIDENING
from seqexp.tasks.forecast.task import Forecast
from tests import models


@pytest.mark.parametrize("levels", [[0.1, 0.5, 0.9], [0.025, 0.5, 0.975], [0.2, 0.5, 0.6, 0.95]])
def test_before_any_training_it_is_near_that_of_a_skewed_distribution(levels):
    truth, nothing = stats.lognorm(0.5), tf.zeros((1, 1, 1))
    quantiles = list(np.float32(truth.ppf(levels)).reshape(-1, 1, 1, 1, 1))
    found = mean_of(quantiles, levels, nothing[..., None], nothing, tf.zeros((1, 1, 1, 3)))
    assert truth.mean() > 1.13 * truth.median()
    assert found.numpy().item() == pytest.approx(truth.mean(), rel=0.03)


def test_learning_it_changes_nothing_that_the_quantiles_rest_on():
    sequences = [Sequence("0", np.random.default_rng(0).poisson(0.5, (30, 1)) * 1.0)]
    task, gradients, weights = Forecast(season=1, context=8, horizon=2).fitted(Dataset(sequences)), [], {}
    window = next(task.scoring_windows(sequences))
    for has_mean in (True, False):
        encoding = replace(task.encoding, extra=task.encoding.extra | {"has_mean": has_mean})
        model = models.model_of(GRU, encoding, head=Quantiles, hidden=2)
        weights = weights or {name: one + 0.1 * (WIDENING not in name) for name, one in model.get_weights().items()}
        model.set_weights({name: weights[name] for name in model.weights})
        head = {name.removeprefix("head/"): one for name, one in model.weights.items()}
        with tf.GradientTape() as tape:
            steps = tf.nest.map_structure(tf.constant, Steps.of(window, window.start))
            unrolled = model.unroll(model.begin(Pass, steps, model.initial_state(window.valid.shape[1])))
            targets, scored = tf.constant(window.targets), tf.constant(window.scored)
            loss, _ = model.architecture.readout.training_loss(unrolled, head, targets, scored, None)
        found = tape.gradient(loss, model.weights)
        gradients.append({name: one.numpy() for name, one in found.items() if one is not None})
    with_mean, without = gradients
    assert with_mean.pop("head/mean_weight").all() and with_mean.pop("head/mean_bias").all()
    np.testing.assert_equal(with_mean, without)
