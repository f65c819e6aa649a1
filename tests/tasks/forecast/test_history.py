"""A series' history, against NumPy, however the steps are laid into lanes and windows."""

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.data import Dataset, Sequence
from seqexp.data.batching.options import Even, Lockstep, Packed
from seqexp.data.carry import Stateful, Stateless
from seqexp.nn.cells import GRU
from seqexp.nn.passes import Pass, Steps
from seqexp.tasks.forecast.task import Forecast
from seqexp.training.feed import TrainingFeed
from tests import models

CONTEXT = 6


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    series = [rng.normal(10.0**n, 10.0**n / 3, (length, 2)) for n, length in enumerate([31, 1, 12, 4, 23])]
    series[0][rng.random((31, 2)) < 0.3] = np.nan
    dataset = Dataset([Sequence(str(n), values) for n, values in enumerate(series)])
    encoding = Forecast(transform="none", channels="together", context=CONTEXT, season=1, horizon=2).fit(dataset)
    return dataset, models.model_of(GRU, encoding, hidden=2)


@pytest.mark.parametrize(
    ("batching", "carry"),
    [(Lockstep, Stateful()), (Packed, Stateless()), (Even, Stateful()), (Even, Stateless())],
    ids=lambda one: getattr(one, "name", type(one).__name__),
)
def test_each_step_reads_its_own_last_values_in_their_own_scale(case, batching, carry, monkeypatch):
    dataset, model = case
    if batching is Even:  # as a large window is
        monkeypatch.setattr("seqexp.tasks.forecast.model._WORTH_COMPILING", 1)
    feed, seen = TrainingFeed(dataset, models.task_of(model.encoding), batching(size=4, window=5), carry, 0), 0
    relative, least = np.array([own[:2] for own in model.inputs.series.beginnings]).T
    least *= model.encoding.target_scale.deviation
    state = {name: part + 1 for name, part in model.initial_state(4).items()}  # what an earlier epoch left
    for number, (window, resets) in enumerate(feed.epoch(1)):
        if not number and (past := feed.past(window)):
            state |= model.inputs.remembered(Steps.of(past, past.start))
        run = model.begin(Pass, tf.nest.map_structure(tf.constant, Steps.of(window, resets)), state)
        found, state = model.inputs(run).numpy(), run.state
        for step, lane in np.argwhere(window.valid):
            values = dataset.train[window.sequence[step, lane]].values[: window.position[step, lane] + 1]
            recent = np.ma.masked_invalid(np.r_[np.full((CONTEXT, 2), np.nan), values][-CONTEXT:])
            size, count = abs(recent.mean(0)), recent.count(0)
            newness = (np.maximum(count, 1) ** -0.5 - CONTEXT**-0.5) / (1 - CONTEXT**-0.5)
            scale = recent.std(0) + 1e-3 * size + newness * np.maximum(relative * size, least)
            expected = np.r_[((recent - recent.mean(0)) / scale).filled(0).T.ravel(), count / CONTEXT - 2 * newness]
            np.testing.assert_allclose(found[step, lane, : len(expected)], expected, atol=1e-3)
            seen += 1
    assert seen == 71
