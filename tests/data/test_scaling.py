"""Numbers that are finite as they are read, and beyond float32 once they are standardised."""

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.data.batching.options import Lockstep
from seqexp.data.carry import Stateful
from seqexp.errors import UserError
from seqexp.tasks.auto import Auto
from seqexp.training.feed import TrainingFeed


def sequence(*values, label=None):
    return Sequence("a", np.array(values, float)[:, None], None if label is None else np.array([[label]]))


def feed(dataset):
    task = Auto().fitted(dataset)
    task.check(dataset)
    return TrainingFeed(dataset, task, Lockstep(size=3, window=8), Stateful(), seed=0)


@pytest.mark.parametrize("constant", [1.7e18, 1e60 / 3, -1e150])
def test_a_huge_constant_is_read_as_about_zero_and_leaves_the_padding_finite(constant):
    ((window, _),) = feed(Dataset([sequence(*[constant] * 7, label=constant)] * 2)).epoch(0)
    assert np.isfinite([window.inputs, window.targets]).all()
    assert np.abs([window.inputs[window.valid], window.targets[window.valid]]).max() < 0.01


@pytest.mark.parametrize(
    ("labels", "held_out", "message"),
    [
        ((None, None), sequence(1, 1e20), r'"f0": 1e\+20 .*2, .* 1\)'),
        ((0.5, 1.5), sequence(1, 1e60, label=0.5), r'"f0": 1e\+60'),
        ((0.5, 1.5), sequence(1, 3, label=-1e20), r'"label": -1e\+20'),
    ],
)
def test_a_far_value_in_a_held_out_split_is_refused_before_training(labels, held_out, message):
    with pytest.raises(UserError, match=f"test .*{message}"):
        feed(Dataset([sequence(1, 3, label=label) for label in labels], test=[held_out]))


def test_new_data_is_refused_only_beyond_float32():
    task = Auto().fitted(Dataset([sequence(1, 3)]))
    (window,) = task.scoring_windows([sequence(1, 1e30)])
    assert window.inputs[1, 0, 0] == np.float32(1e30)
    with pytest.raises(UserError, match=r'"f0": 1e\+60'):
        list(task.scoring_windows([sequence(1, 1e60)]))
