"""Strides, accumulation and budgets: the loop's weights against a plain unroll, and whole runs against each other."""

import math

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.data.batching.options import Lockstep
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset, Sequence
from seqexp.nn.cells import GRU
from seqexp.runs import migrate
from seqexp.training.feed import TrainingFeed
from seqexp.training.loop import Loop
from seqexp.training.optim import SGD
from seqexp.training.progress import Progress
from seqexp.training.settings import TrainerSettings
from seqexp.training.step import TrainStep
from tests import models
from tests.resume.runs import TEXT, essence, without_curves

LANES, STEPS, UNITS, RATE, PENALTY = 2, 13, 3, 0.1, 0.5
_rng = np.random.default_rng(0)
INPUTS, TARGETS = _rng.normal(size=(STEPS, LANES, 2)), _rng.normal(size=(STEPS, LANES, 1))
TARGETS[4:6, 0] = np.nan


def loop_of(optim, window=4, stride=None, **trainer):
    dataset = Dataset([Sequence(str(lane), INPUTS[:, lane], TARGETS[:, lane]) for lane in range(LANES)])
    encoding, settings = models.numbers("ab", "y"), TrainerSettings(**trainer)
    model = models.model_of(GRU, encoding, hidden=UNITS, init_scale=0.9, activation_penalty=PENALTY)
    batching = Lockstep(size=LANES, window=window, stride=stride, shuffle=False)
    step = TrainStep(model, optim, accumulate=settings.accumulate)
    feed = TrainingFeed(dataset, models.task_of(encoding), batching, Stateful(), 0)
    return Loop(step, feed, models.scorer_of(model, window=window, size=LANES), dataset, settings)


def plainly_trained(first_weights, window, stride, accumulate, normalize):
    """An epoch of Williams and Peng's algorithm, one step at a time and in float64."""
    w = {name.partition("/")[2]: tf.Variable(value.astype(float)) for name, value in first_weights.items()}
    stored, firsts = {0: tf.zeros((LANES, UNITS), tf.float64)}, range(0, STEPS, stride)
    for update in range(0, len(firsts), accumulate):
        with tf.GradientTape() as tape:
            loss, count = 0.0, 0
            for first in firsts[update : update + accumulate]:
                begin = max(first + stride - window, 0)
                hidden = tf.stop_gradient(stored[begin])
                for t in range(begin, min(first + stride, STEPS)):
                    projected = INPUTS[t] @ w["weight_input"] + w["bias_input"]
                    reset, keep = tf.split(tf.sigmoid(projected[:, : 2 * UNITS] + hidden @ w["gates"]), 2, 1)
                    candidate = tf.tanh(projected[:, 2 * UNITS :] + (reset * hidden) @ w["candidate"])
                    stored[t + 1] = hidden = keep * hidden + (1 - keep) * candidate
                    if t >= first:
                        known = ~np.isnan(TARGETS[t])
                        error = (hidden @ tf.transpose(w["weight"]) + w["bias"] - np.nan_to_num(TARGETS[t])) * known
                        loss += tf.reduce_sum(error**2) + PENALTY * tf.reduce_sum(hidden**2) / UNITS
                        count += known.sum()
            loss /= count if normalize == "targets" else LANES * accumulate
        for name, gradient in tape.gradient(loss, w).items():
            w[name].assign_sub(RATE * gradient)
    return {name: w[name.partition("/")[2]].numpy() for name in first_weights}


@pytest.mark.parametrize(
    ("stride", "accumulate", "normalize"),
    [(2, 1, "lanes"), (3, 1, "targets"), (5, 2, "lanes"), (2, 3, "targets")],
)
def test_an_epochs_updates_are_those_of_a_plain_unroll(stride, accumulate, normalize):
    optim = SGD(lr=RATE, clip=None, schedule="constant", normalize=normalize)
    loop = loop_of(optim, 5, stride, accumulate=accumulate, epochs=1)
    expected = plainly_trained(loop.model.get_weights(), 5, stride, accumulate, normalize)
    list(loop.reports())
    for name, weight in loop.model.get_weights().items():
        np.testing.assert_allclose(weight, expected[name], atol=2e-5, err_msg=name)
    at = loop.progress
    assert at.step == at.total_steps == math.ceil(math.ceil(STEPS / stride) / accumulate)
    assert at.targets == at.last_epoch["targets"] == STEPS * LANES - 2


def test_a_budget_ends_the_run_with_the_step_that_reaches_it_and_is_the_schedules_length():
    loop = loop_of(SGD(lr=RATE, schedule="cosine"), max_targets=50)
    rates = {at.targets: at.rate for at in (loop.progress for _ in loop.reports())}
    assert list(rates) == [8, 14, 22, 24, 32, 38, 46, 48, 56]
    before = np.array([0, 8, 14, 22, 24, 32, 38, 46])
    np.testing.assert_allclose(list(rates.values())[:-1], RATE * (1 + np.cos(np.pi * before / 50)) / 2)


def test_validations_are_spread_over_a_budget():
    loop = loop_of(SGD(lr=RATE), max_targets=48, validations=4, epochs=100)
    assert [loop.progress.step for report in loop.reports() if report.ends_stage] == [1, 2, 5, 8]  # 8·(k/4)²


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({}, [4, 8, 12]),
        ({"validate_steps": 5}, [5, 10]),
        ({"validate_steps": 4, "validations": 2}, [4, 8, 12]),
        ({"validations": 3}, [2, 6, 12]),  # 12·(k/3)²
    ],
    ids=str,
)
def test_the_keys_set_when_a_run_validates(keys, steps):
    loop = loop_of(SGD(lr=RATE), epochs=3, **keys)
    loop.valid = [Sequence("valid", INPUTS[:, 0], TARGETS[:, 0])]
    assert [loop.progress.step for report in loop.reports() if report.valid] == steps


def test_an_extended_run_validates_at_its_last_distance():
    loop = loop_of(SGD(lr=RATE), epochs=3, validations=3)
    list(loop.reports())
    longer = loop_of(SGD(lr=RATE), epochs=7, validations=3)
    longer.restore(loop.checkpoint())
    assert [longer.progress.step for report in longer.reports() if report.ends_stage] == [18, 24]


@pytest.mark.parametrize(("has_cursor", "first_encoded"), [(True, 10), (False, 0)])
def test_resuming_encodes_no_earlier_step_unless_the_checkpoint_has_no_cursor(has_cursor, first_encoded, monkeypatch):
    keys = {"stride": 2, "epochs": 1, "validations": 2, "max_targets": 99}
    straight = loop_of(SGD(lr=RATE), **keys)
    reports = straight.reports()
    while straight.progress.step < 5:
        next(reports)
    checkpoint = straight.checkpoint()
    list(reports)
    if not has_cursor:
        del checkpoint.record["cursor"]
    resumed = loop_of(SGD(lr=RATE), **keys)
    resumed.restore(checkpoint)
    positions = []
    encode = type(resumed.feed.task).encode

    def watched(task, window, before):
        positions.extend(window.position[window.valid])
        return encode(task, window, before)

    monkeypatch.setattr(type(resumed.feed.task), "encode", watched)
    list(resumed.reports())
    assert min(positions) == first_encoded and not resumed.replay_failed
    np.testing.assert_equal(resumed.model.get_weights(), straight.model.get_weights())


def test_a_checkpoint_of_format_1_gets_its_count_of_targets_from_its_epochs():
    progress = Progress(epoch=2, last_epoch={"targets": 24}).to_json() | {"epoch_totals": {"targets": 8, "sums": {}}}
    del progress["targets"]
    stored = {"format": 1, "machine": {}, "progress": progress}
    record = migrate.checkpoint_record(stored, {"weights": {"head/bias": [0]}})
    assert Progress.from_json(record["progress"]).targets == 56


TINY = ("data=text", "data.train=text.txt", "model.hidden=8", "model.dropout=0.2", "batching.size=2", "carry=random")


@pytest.fixture(scope="module")
def here(module_workspace):
    module_workspace.write("text.txt", TEXT)
    return module_workspace


def test_a_stride_of_the_whole_window_changes_no_bit(here):
    keys = (*TINY, "batching.window=6", "trainer.epochs=2")
    assert essence(here, here.train(*keys, "batching.stride=6")) == essence(here, here.train(*keys))


@pytest.mark.parametrize(
    "keys",
    [
        "batching.stride=4 batching.jitter=0.4 trainer.accumulate=3 optim=sgd model.tied=true",
        "batching.jitter=0.4 optim.normalize=targets optim.schedule=cosine optim.warmup=0.1",
    ],
)
def test_a_run_resumes_exactly_in_mid_epoch_and_spends_its_budget(here, keys):
    keys = (*TINY, "batching.window=6", "trainer.max_targets=600", *keys.split())
    straight, stopped = here.train(*keys), here.train(*keys, "trainer.max_steps=7")
    resumed = here.command("train", f"resume={stopped.run_id}", "trainer.max_steps=null")
    assert without_curves(essence(here, resumed)) == without_curves(essence(here, straight))
    assert here.client.get_run(resumed.run_id).data.tags.get("exact") != "false"
    spent = here.client.get_run(resumed.run_id).data.metrics["train/total_targets"]
    assert 600 <= spent == resumed.metrics["train/total_targets"] < 600 + 2 * 4 * 3
    assert stopped.run_id in here.refusal("train", f"resume={stopped.run_id}", "trainer.max_targets=500")


def test_a_run_whose_epochs_end_before_its_budget_says_so(here):
    assert "trainer.epochs=1" in here.train(*TINY, "trainer.epochs=1", "trainer.max_targets=1e4").err
