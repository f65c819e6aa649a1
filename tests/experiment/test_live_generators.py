"""Generators keep nobody waiting in silence: at the start, and on resuming."""

import itertools
import logging
import threading

import numpy as np
import pytest

import seqexp
from seqexp.base import progress
from seqexp.data.dataset import Sequence, checksum
from seqexp.errors import SourceFailed, UserError

SERIES = np.random.default_rng(0).normal(size=(2, 300, 1))


@pytest.fixture
def fit(module_workspace, monkeypatch, caplog):
    logger = logging.getLogger("seqexp")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    caplog.set_level(logging.INFO, "seqexp")
    small = ["model.hidden=4", "batching.size=2", "batching.window=10", "tracking.figures=false"]
    return lambda *keys, **data: seqexp.fit([*small, f"tracking.uri={module_workspace.uri}", *keys], **data)


def tags(space, result):
    return space.client.get_run(result.run_id).data.tags


def test_a_list_of_generators_trains_for_its_one_pass(fit):
    once = fit(train=[iter(SERIES[0]), (step for step in SERIES[1])]).metrics
    assert once["train/total_targets"] == 2 * 299
    assert once["train/loss"] == fit("trainer.epochs=1", train=lambda: SERIES).metrics["train/loss"]
    with pytest.raises(UserError, match=r"trainer\.epochs=2"):
        fit("trainer.epochs=2", train=[iter(SERIES[0])])


def test_training_starts_before_the_validation_data_is_read(fit, module_workspace, caplog):
    trained = threading.Event()

    def training(values):
        yield from values
        trained.set()

    def waiting(values):
        yield from values[:200]
        assert trained.wait(30)
        yield from values[200:]

    keys = ("trainer.epochs=1", "data.fit_steps=20", "data.buffer=4")
    live = fit(*keys, train=lambda: map(training, SERIES), valid=lambda: map(waiting, -SERIES))
    assert "reading data.valid" in caplog.text
    at_first = fit(*keys, train=lambda: SERIES, valid=lambda: -SERIES)
    assert live.metrics["valid/targets"] == 2 * 299 and live.metrics["valid/loss"] == at_first.metrics["valid/loss"]
    expected = checksum([Sequence("", values) for values in -SERIES])
    assert tags(module_workspace, live)["data.checksum.valid"] == expected

    for values, exact in ((-SERIES, None), (SERIES + 1, "false")):
        epochs = f"trainer.epochs={3 if exact else 2}"
        fit(f"resume={live.run_id}", epochs, train=lambda: SERIES, valid=lambda values=values: map(iter, values))
        assert tags(module_workspace, live).get("exact") == exact


def test_a_mistake_in_the_test_data_does_not_wait_for_the_end_of_training(fit):
    def broken():
        yield from range(500)
        raise KeyError("valve")

    def endless():
        return [itertools.cycle(range(9))]

    with pytest.raises(SourceFailed, match=r"data\.test, sequence 0, step 500"):
        fit("data.fit_steps=20", "trainer.max_steps=100000", train=endless, test=lambda: [broken()])


def test_resuming_names_replay_false_which_starts_new_sequences(fit, module_workspace, caplog):
    drawn = {}

    def endless(seed):
        rng = np.random.default_rng(seed)
        for drawn[seed] in itertools.count():
            yield rng.normal()

    def resumed(*keys):
        drawn.clear()
        caplog.clear()
        return fit(f"resume={run.run_id}", *keys, train=function)

    def function(seed):
        return [endless(seed)]

    run = fit("data.workers=0", "data.fit_steps=20", "trainer.max_steps=30", train=function)
    (first_seed,) = drawn
    resumed("trainer.max_steps=32")
    assert "replay=false" in caplog.text and drawn == {first_seed: 320} and "exact" not in tags(module_workspace, run)
    result = resumed("trainer.max_steps=35", "replay=false")
    assert drawn.pop(first_seed) == 19 and list(drawn.values()) == [30]
    assert result.metrics["train/total_targets"] == 350 and tags(module_workspace, run)["exact"] == "false"
    (second_seed,) = drawn
    resumed("trainer.max_steps=36")
    assert drawn == {first_seed: 19, second_seed: 40} and "did not give the same" not in caplog.text
