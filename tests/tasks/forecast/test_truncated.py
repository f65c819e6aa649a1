"""A forecaster's history under strides and accumulation."""

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.data.batching.options import Even
from seqexp.data.carry import Stateful
from seqexp.nn.cells import GRU
from seqexp.tasks.forecast.task import Forecast
from seqexp.training.feed import TrainingFeed
from seqexp.training.loop import Loop
from seqexp.training.optim import SGD
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings
from seqexp.training.step import TrainStep
from tests import models


def test_with_weights_that_stand_still_an_epoch_scores_the_same_however_it_is_cut():
    rng = np.random.default_rng(0)
    dataset = Dataset([Sequence(str(length), rng.normal(5, 1, (length, 1))) for length in (41, 12, 23)])
    task = Forecast(context=6, season=1, horizon=2).fitted(dataset)
    model = models.model_of(GRU, task.encoding, hidden=3, init_scale=0.9)

    def epoch(accumulate=1, **keys):
        feed = TrainingFeed(dataset, task, Even(size=3, window=5, **keys), Stateful(), 0)
        step, settings = TrainStep(model, SGD(lr=1e-30), accumulate=accumulate), {"accumulate": accumulate, "epochs": 2}
        loop = Loop(step, feed, Scorer(model, task, Stateful(), 5, 3), dataset, TrainerSettings(**settings))
        list(loop.reports())
        return loop.progress.last_epoch

    assert epoch(3, stride=2, jitter=0.4) == pytest.approx(epoch(), rel=1e-5)
