import pytest

from seqexp.training.step import TrainStep
from tests.resume.runs import TEXT, TINY, essence


@pytest.fixture(scope="module")
def here(module_workspace):
    module_workspace.write("text.txt", TEXT)
    return module_workspace


@pytest.fixture(scope="module")
def straight(here):
    return essence(here, here.train(*TINY))


@pytest.fixture(scope="module")
def stopped(here):
    """A run that the tests only look at."""
    return here.train(*TINY, "trainer.max_steps=25")


@pytest.fixture
def during_step(monkeypatch):
    """Have something happen in the middle of a training step, once."""
    actions, call = {}, TrainStep.__call__

    def watched(self, batch, state, step, rate):
        actions.pop(step + 1, lambda: None)()
        return call(self, batch, state, step, rate)

    monkeypatch.setattr(TrainStep, "__call__", watched)
    return actions
