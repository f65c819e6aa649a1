"""The count of clusters, and the profiles that are clustered."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import logm
from scipy.signal import lfilter
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

from seqexp.analysis.clustering import Clusterer, fitting_counts, pca_projection
from seqexp.analysis.profile import Profiles


def groups(centres, sizes, spread=(1, 1, 1)):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(0).normal(size=(len(labels), 3)).clip(-2.5, 2.5) * spread  # no point is a stray
    points[:, 0] += np.array(centres)[labels]
    return points, labels


@pytest.mark.parametrize(
    ("centres", "sizes", "spread"),
    [
        ([0, 10, 100], [80, 80, 80], (1, 1, 1)),
        ([0, 12, 24], [80, 80, 80], (1, 6, 1)),
        ([0, 30, 100], [150, 100, 5], (1, 1, 1)),
        ([0, 20, 40], [5, 5, 5], (1, 1, 1)),
        ([0, 10, 20], [1500, 700, 300], (1, 1, 1)),
    ],
    ids=["one far away", "long", "one rare", "few", "more than the graph holds"],
)
def test_three_groups_in_a_row_are_three_clusters(centres, sizes, spread):
    points, labels = groups(centres, sizes, spread)
    scored = Clusterer(points, None, seed=0).scored()
    assert fitting_counts(scored)[0] == 3 and adjusted_rand_score(labels, scored[3].assignments) == 1
    assert np.bincount(scored[3].assignments).tolist() == sizes


def test_groups_within_groups_are_each_a_cluster():
    points, labels = groups([0, 10, 100, 110], [50] * 4)
    scored = Clusterer(points, None, seed=0).scored()
    assert fitting_counts(scored)[0] == 4 and scored[4].stability == 1
    assert scored[4].silhouette == pytest.approx(silhouette_score(points, labels))


def test_one_cloud_has_no_stable_or_separate_clusters():
    scored = Clusterer(np.random.default_rng(0).normal(size=(200, 10)), None, seed=0).scored()
    assert all(one.stability < 0.8 and not one.separate for one in scored.values()) and len(scored) == 15


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.eye(2), np.ones((9, 3))])
def test_too_few_different_sequences_have_no_count(points):
    assert not fitting_counts(Clusterer(points, None, seed=0).scored()) and np.isfinite(pca_projection(points)[0]).all()


def test_copies_share_a_cluster_and_any_count_can_be_asked_for():
    copies = Clusterer(np.tile(np.eye(3), (20, 1)), 5, seed=0).scored()
    assert fitting_counts(copies)[0] == copies[5].count == 3
    assert adjusted_rand_score(np.arange(60) % 3, copies[3].assignments) == 1
    assert Clusterer(groups([0], [20])[0], 20, seed=0).scored()[20].count == 20


def packed_windows(states, window):
    """All the sequences one after another in one lane, beside a lane of padding."""
    numbers = np.repeat(np.arange(len(states)), [len(one) for one in states])
    steps = np.concatenate(states)
    for start in range(0, len(steps), window):
        sequence = np.column_stack([numbers[start : start + window]] * 2)
        gates = {"hidden": np.stack([steps[start : start + window], np.full_like(steps[start : start + window], 9)], 1)}
        own = np.broadcast_to([True, False], sequence.shape)
        yield SimpleNamespace(window=SimpleNamespace(sequence=sequence), gates=gates, own=own)


@pytest.mark.parametrize("window", [1, 7, 500])
def test_a_profile_holds_the_correlations_of_the_settled_steps_however_they_are_cut(window):
    rng, settling = np.random.default_rng(0), {20: 4, 33: 6, 100: 16, 57: 11}
    states = [rng.normal(size=(length, 4)) @ rng.normal(size=(4, 4)) for length in settling]
    profiles = Profiles("hidden", 4, np.array(list(settling)))
    for seen in packed_windows(states, window):
        profiles.add(seen)
    means, settled = rng.normal(size=(4, 3)), [one[settling[len(one)] :] for one in states]
    parts = [means]
    for rows in (settled, [np.diff(one, axis=0) for one in settled]):
        parts.append(np.array([logm(np.corrcoef(one.T) + 0.05 * np.eye(4))[np.triu_indices(4)] for one in rows]))
    expected = np.hstack([part / np.sqrt(part.var(axis=0).sum()) for part in parts])
    changes = [np.diff(one, axis=0) for one in settled]
    evenness = np.log([np.abs(one).mean(axis=0) / np.sqrt(np.mean(one**2, axis=0)) for one in changes])
    expected = np.hstack([expected, evenness / (0.2 * np.sqrt(4))])  # normal noise varies too little to count in full
    np.testing.assert_allclose(pdist(profiles.points(means)), pdist(expected), rtol=1e-4)


def test_series_that_jump_are_told_from_series_that_drift_with_the_same_spectrum():
    rng, jumps, states = np.random.default_rng(0), np.arange(60) % 2, []
    for jump, length in zip(jumps, rng.integers(100, 1000, 60), strict=True):
        if jump:  # both have a variance of 1, and an autocorrelation of 0.8 to the power of the lag
            states.append((-1.0) ** np.cumsum(rng.random((length, 4)) < 0.1, axis=0))
        else:
            states.append(lfilter([0.6], [1, -0.8], rng.normal(size=(length, 4)), axis=0))
    profiles = Profiles("hidden", 4, np.array([len(one) for one in states]))
    for seen in packed_windows(states, 500):
        profiles.add(seen)
    points = profiles.points(np.array([one.mean(axis=0) for one in states]))
    assert adjusted_rand_score(jumps, Clusterer(points, 2, seed=0).assignments(2)) > 0.9


def test_the_profiles_of_a_wide_layer_take_a_few_kilobytes_a_sequence_even_of_one_step():
    states = list(np.random.default_rng(0).normal(size=(300, 1, 2048)).astype(np.float32))
    windows = list(packed_windows(states, 10))
    tracemalloc.start()
    profiles = Profiles("hidden", 2048, np.ones(300, int))
    for seen in windows:
        profiles.add(seen)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 10_000 and np.isfinite(profiles.points(np.ones((300, 2)))).all()
