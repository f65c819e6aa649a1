"""Windows that slide over a series are split so that no step is in two splits."""

from itertools import combinations

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from seqexp.data.sources.npy import Npy
from seqexp.errors import UserError


def windows(count=300, length=20, stride=1, features=1, seed=0):
    series = np.random.default_rng(seed).normal(size=((count - 1) * stride + length, features))
    return sliding_window_view(series, length, axis=0)[::stride].swapaxes(1, 2)


@pytest.fixture
def read(tmp_path):
    def splits(array, **keys):
        np.save(tmp_path / "x.npy", array)
        return Npy(train=str(tmp_path / "x.npy"), **keys).read("auto").splits

    return splits


def ids(split):
    return [int(sequence.id) for sequence in split]


def shared_values(splits):
    values = [{value for sequence in split for value in sequence.values.ravel()} for split in splits.values()]
    return sum(len(one & other) for one, other in combinations(values, 2))


@pytest.mark.parametrize(
    ("length", "stride", "features", "gap"), [(20, 1, 1, 19), (32, 16, 3, 1), (3, 1, 1, 2), (10, 3, 2, 3)]
)
def test_windows_are_split_in_order_with_the_least_gap(read, length, stride, features, gap):
    splits = read(windows(300, length, stride, features))
    train, valid, test = map(ids, splits.values())
    assert (train[0], valid[0] - train[-1] - 1, test[0] - valid[-1] - 1, test[-1]) == (0, gap, gap, 299)
    assert len(train + valid + test) == 300 - 2 * gap and not shared_values(splits)


@pytest.mark.parametrize(("series", "count", "tested"), [(3, 100, 3), (20, 15, 2)])
def test_windows_of_several_series_share_no_step_either(read, series, count, tested):
    splits = read(np.concatenate([windows(count, 8, seed=seed) for seed in range(series)]))
    assert not shared_values(splits)
    assert len({index // count for index in ids(splits["test"])}) == tested


def test_windows_of_counts_with_gaps_and_long_flat_stretches_are_found(read):
    rng = np.random.default_rng(0)
    series = np.where(rng.random(319) < 0.02, np.nan, rng.poisson(0.2, 319))
    assert ids(read(sliding_window_view(series, 20)[..., None])["test"]) == list(range(274, 300))


def test_windows_that_were_each_scaled_are_split_in_order_when_their_overlap_is_given(read):
    scaled = windows() / windows().std(axis=1, keepdims=True)
    assert ids(read(scaled, overlap=19)["test"]) == list(range(274, 300))


@pytest.mark.parametrize("stride", [1, 10])
def test_shuffled_windows_are_refused_unless_they_are_declared_independent(read, stride):
    shuffled = np.random.default_rng(0).permutation(windows(stride=stride))[:240]
    with pytest.raises(UserError, match=r"data\.overlap=0"):
        read(shuffled)
    assert sum(map(len, read(shuffled, overlap=0).values())) == 240


def test_the_last_steps_of_windows_are_no_test(read):
    with pytest.raises(UserError, match=r"data\.test_steps"):
        read(windows(), test_steps=3)


@pytest.mark.parametrize("kind", ["noise", "bits", "short bits", "sparse", "constant"])
def test_independent_sequences_are_still_drawn_at_random(read, kind):
    noise = np.random.default_rng(0).normal(size=(300, 20, 1))
    arrays = {
        "noise": noise,
        "bits": noise > 0,
        "short bits": noise[:, :4] > 0,
        "sparse": noise > 1.8,
        "constant": 0 * noise,
    }
    assert ids(read(arrays[kind])["test"]) == sorted(np.random.default_rng(0).permutation(300)[270:])
