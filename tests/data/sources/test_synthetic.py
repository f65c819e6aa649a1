import numpy as np
import pytest

from seqexp.data.dataset import checksum
from seqexp.data.sources.synthetic import Synthetic
from seqexp.errors import UserError
from seqexp.tasks.auto import Auto


def test_the_processes_share_their_mean_and_deviation_and_differ_in_their_dynamics():
    train, correlations = Synthetic(noise=0).read("auto").train, []
    for name in ("sine", "square", "triangle"):
        values = np.concatenate([one.values[:, 0] for one in train if one.labels.item() == name])
        assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
        correlations.append(np.mean(values[1:] * values[:-1]))
    assert np.all(np.diff(correlations) < -0.2)
    assert {len(one) for one in train} >= {60, 140}


def test_the_cue_is_shown_once_and_is_the_target_of_every_later_step():
    dataset = Synthetic(kind="recall", sequences=40, noise=0).read("auto")
    task = Auto().fitted(dataset)
    for one in dataset.train:
        assert one.values.sum() == one.values[0].max() == 1
        assert task.steps(one, 0).truth.tolist() == [-1] + [one.values[0].argmax()] * (len(one) - 1)


def test_the_data_seed_decides_the_data():
    first, again, other = (checksum(Synthetic(sequences=20, seed=seed).read("auto").test) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("keys", [{"train": "mine.npy"}, {"min_length": 200}, {"sequences": 10**12}])
def test_a_setting_without_meaning_is_refused(keys):
    with pytest.raises(UserError, match=f"data.{next(iter(keys))}"):
        Synthetic(**keys).read("auto")
