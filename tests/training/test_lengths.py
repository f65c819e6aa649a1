"""Unequal lengths cost only their real steps, and change no result."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from seqexp.analysis import gradient_reach
from seqexp.data.batching.auto import Auto
from seqexp.data.batching.options import Even, Packed
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset, Sequence
from seqexp.inference.activations import collect, gates_of
from seqexp.nn.blocks import Bidirectional
from seqexp.nn.cells import GRU
from seqexp.tasks import NextStep, Regression
from seqexp.tasks.forecast.ridge import _recent
from seqexp.tasks.forecast.task import Forecast
from seqexp.training.feed import TrainingFeed
from seqexp.training.loop import Loop, point_interval
from seqexp.training.optim import SGD
from seqexp.training.scoring import Scorer
from seqexp.training.settings import TrainerSettings
from seqexp.training.step import TrainStep
from tests import models

MIXES = {
    "even": lambda rng, count: rng.integers(20, rng.integers(60, 400), count),
    "log-normal": lambda rng, count: 2 + rng.lognormal(4, rng.uniform(0.7, 1.6), count).astype(int),
    "one giant": lambda rng, count: np.append(rng.integers(20, 61, count), rng.integers(20_000, 200_000)),
}


def drawn(mix, seed):
    rng = np.random.default_rng(seed)
    return MIXES[mix](rng, rng.integers(300, 1200))


def dataset_of(lengths, labelled=False):
    rng = np.random.default_rng(0)
    labels = rng.normal(size=(len(lengths), 1, 1)) if labelled else [None] * len(lengths)
    sequences = [Sequence(str(n), rng.normal(size=(length, 1)), labels[n]) for n, length in enumerate(lengths)]
    return Dataset(sequences, features=("x",), label_names=("y",) if labelled else ())


def feed_of(dataset, batching, carry=None):
    task = NextStep() if dataset.train[0].labels is None else Regression()
    return TrainingFeed(dataset, task.fitted(dataset), batching, carry or Stateful(), 0)


def assert_each_step_once(windows, lengths):
    firsts = np.cumsum(lengths) - lengths
    steps = np.concatenate([(firsts[window.sequence] + window.position)[window.valid] for window in windows])
    np.testing.assert_array_equal(np.sort(steps), np.arange(sum(lengths)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("at_the_end", [False, True])
def test_default_training_computes_little_more_than_the_real_steps(mix, seed, at_the_end):
    lengths = drawn(mix, seed)
    feed = feed_of(dataset_of(lengths, at_the_end), Auto())
    windows = [batch.window for _, batches in feed.lead_ins(1) for batch in batches]
    trained = [batch.window for batch in feed.epoch(1)]
    assert len({window.valid.shape for window in trained}) == 1
    assert_each_step_once(windows + trained, lengths)
    assert sum(window.valid.size for window in windows + trained) <= 1.2 * lengths.sum() + 9 * 32 * 32
    if at_the_end:  # no sequence is cut, and each has its target
        assert not any(window.position[window.start].any() for window in windows + trained)
        assert sum(window.scored.sum() for window in trained) == len(lengths)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("whole", [False, True])
def test_scoring_computes_little_more_than_the_real_steps_in_few_shapes(mix, seed, whole):
    lengths = drawn(mix, seed)
    dataset = dataset_of(lengths)
    windows = list(NextStep().fitted(dataset).scoring_windows(dataset.train, size=32, whole=whole))
    assert_each_step_once(windows, lengths)
    assert sum(window.valid.size for window in windows) <= (2.5 if whole else 1.8) * lengths.sum()
    assert len({window.valid.shape for window in windows}) <= (12 if whole else 4)
    if whole:
        assert all(window.start.sum() == window.end.sum() == window.valid[0].sum() for window in windows)


@pytest.mark.parametrize("whole", [False, True])
def test_small_requests_of_varied_lengths_share_a_few_shapes(whole):
    rng, task, shapes = np.random.default_rng(0), NextStep().fitted(dataset_of([9])), set()
    for _ in range(120):
        lengths = rng.integers(2, 2 ** rng.integers(2, 10), rng.integers(1, 9))
        windows = list(task.scoring_windows(dataset_of(lengths).train, size=32, whole=whole))
        assert_each_step_once(windows, lengths)
        assert len(windows) == 1 or not whole
        shapes |= {window.valid.shape for window in windows}
    assert len(shapes) <= 6


@pytest.mark.parametrize("seed", range(4))
def test_training_on_whole_sequences_computes_little_more_than_the_real_steps(seed):
    lengths = 2 + np.random.default_rng(seed).lognormal(4, 1, 1000).astype(int)
    dataset = dataset_of(lengths, labelled=True)
    windows = [batch.window for batch in feed_of(dataset, Auto().uncut(dataset, "block=bidirectional")).epoch(0)]
    assert_each_step_once(windows, lengths)
    assert sum(window.valid.size for window in windows) <= 2.5 * lengths.sum()
    assert all(window.start[0].sum() == window.end.sum() == window.valid[0].sum() for window in windows)


@pytest.mark.parametrize(("mix", "max_padding"), [("even", 0.1), ("one giant", None)])
def test_auto_is_packed_where_that_has_little_padding_or_there_is_no_limit(mix, max_padding):
    dataset = dataset_of(drawn(mix, 0))
    assert feed_of(dataset, Auto(max_padding=max_padding)).batching == Packed()
    assert not dataset.notes


def test_one_giant_among_short_sequences_is_laid_out_as_by_even():
    dataset = dataset_of([40] * 1000 + [400_000])
    assert feed_of(dataset, Auto()).batching == Even()
    assert "batching=even" in dataset.notes[0]


@pytest.mark.parametrize(("lengths", "lanes", "windows"), [([3200] * 4, 4, 100), ([300_000, 212_000], 32, 500)])
def test_a_few_series_keep_their_updates_unless_they_are_long(lengths, lanes, windows):
    feed = feed_of(dataset_of(lengths), Auto())
    assert (feed.batching.size, feed.count(0)) == (lanes, windows)


@pytest.fixture(scope="module")
def slow_to_forget():
    """A model whose output depends on steps long ago, and series with a giant whose later values are missing."""
    dataset = dataset_of([3, 9, 700, 5, 1, 12, 7, 4, 6, 260], labelled=True)
    dataset.train[2].values[100:] = np.nan
    model = models.model_of(GRU, Regression().fit(dataset), hidden=3, init_scale=0.9)
    weights = model.get_weights()
    weights["layer0/bias_input"] += 4
    model.set_weights(weights)
    return dataset, model


def loop_of(model, dataset, batching, **settings):
    """It changes no weight, so that its training metrics are those of the model."""
    step, scorer = TrainStep(model, SGD(lr=1e-30)), models.scorer_of(model, size=1)
    return Loop(step, feed_of(dataset, batching), scorer, dataset, TrainerSettings(**settings))


def test_a_giant_with_its_target_at_the_end_is_trained_on_the_state_of_all_its_steps(slow_to_forget):
    dataset, model = slow_to_forget
    loop = loop_of(model, dataset, Auto(size=4, window=4), epochs=2)
    curves = [report.curves for report in loop.reports() if "gates/layer0/update/mean" in report.curves]
    assert len(curves) == loop.progress.step < 20  # so short a run has a point for each step
    assert loop.train_metrics() == pytest.approx(loop.scorer.score(dataset.train), rel=1e-5)


def test_a_bidirectional_block_trains_on_windows_of_several_lengths():
    dataset = dataset_of([3, 4, 40, 4, 3, 33, 4, 3], labelled=True)
    model = models.model_of(GRU, Regression().fit(dataset), block=Bidirectional, hidden=3, init_scale=0.9)
    loop = loop_of(model, dataset, Auto(size=2, window=1).uncut(dataset, "block=bidirectional"), epochs=1)
    assert sorted(len(batch.resets) for batch in loop.feed.epoch(0)) == [4, 4, 4, 40]
    list(loop.reports())
    assert loop.train_metrics() == pytest.approx(loop.scorer.score(dataset.train), rel=1e-5)


def test_dropping_the_lanes_that_have_ended_changes_no_result(slow_to_forget, monkeypatch):
    dataset, model = slow_to_forget
    monkeypatch.setattr("seqexp.data.batching.scoring._WINDOWS_A_SHAPE", 0)
    monkeypatch.setattr("seqexp.data.batching.scoring._SMALL", 0)
    alone = models.scorer_of(model, size=1)
    together = replace(alone, size=4)
    lanes = (batch.resets.shape[1] for batch in together.batches(dataset.train))
    assert [count for count, _ in groupby(lanes)] == [4, 2, 1, 4]
    assert together.score(dataset.train) == pytest.approx(alone.score(dataset.train), rel=1e-5)
    for ours, theirs in zip(*(collect(each, dataset.train, gates_of) for each in (together, alone)), strict=True):
        np.testing.assert_allclose(ours["layer0/hidden"], theirs["layer0/hidden"], atol=1e-5)
    ours, theirs = (gradient_reach.measure(each, dataset.train, 40) for each in (together, alone))
    np.testing.assert_allclose(ours.sums, theirs.sums, rtol=1e-4)


def test_a_forecast_keeps_each_series_history_as_lanes_are_dropped(monkeypatch):
    monkeypatch.setattr("seqexp.data.batching.scoring._WINDOWS_A_SHAPE", 0)
    monkeypatch.setattr("seqexp.data.batching.scoring._SMALL", 0)
    dataset = dataset_of([14, 300, 13, 15, 16])
    task = Forecast(horizon=2, context=6).fitted(dataset)
    model = models.model_of(GRU, task.encoding, hidden=3, init_scale=0.9)
    together, alone = (Scorer(model, task, Stateful(), 8, size) for size in (2, 1))
    assert {batch.resets.shape[1] for batch in together.batches(dataset.train)} == {1, 2}
    assert together.score(dataset.train) == pytest.approx(alone.score(dataset.train), rel=1e-4)


def test_the_linear_baseline_reads_each_lanes_own_past_as_lanes_are_dropped():
    lengths = [5] * 100 + [3000]
    dataset = Dataset([Sequence("", np.arange(length, dtype=float)[:, None]) for length in lengths], scale=False)
    dataset = replace(dataset, features=("x",))
    for terms, targets in _recent(NextStep().fitted(dataset), dataset.train, 3, [0]):
        np.testing.assert_array_equal(terms, np.maximum(targets - [3, 2, 1], 0))


@pytest.mark.parametrize("steps", [1, 20, 70, 71, 231, 999, 40_000, 3_000_000])
def test_a_curve_has_about_fifty_points_or_one_for_each_step(steps):
    points = steps // point_interval(1, steps)
    assert points == steps if steps <= 70 else 30 <= points <= 80


def test_the_points_thin_out_in_a_run_whose_end_is_not_known():
    points = [step for step in range(1, 10_001) if step % point_interval(step, None) == 0]
    assert points[:15] == list(range(1, 16)) and 50 <= len(points) <= 120
