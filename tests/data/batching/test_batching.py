import math
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqexp.data import lockstep, packed
from seqexp.data.batching.options import Contiguous, Even, Lockstep, Packed
from seqexp.data.batching.readers import Steps

inf = np.inf
LENGTHS = st.lists(st.integers(0, 12), min_size=1, max_size=9)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def counters(*lengths):
    return [(step for step in range(length)) for length in lengths]


def planned(batching, sequences, horizon=0, seed=0):
    """The windows of a batching's layout."""
    layout = batching.layout(np.array([len(steps.inputs) for steps in sequences]), np.random.default_rng(seed))
    starts = range(0, layout.rows, batching.window)
    return [layout.gather(sequences, start, start + batching.window, horizon) for start in starts]


def lanes(windows, *names):
    """[B, all steps] of each field."""
    return [np.concatenate([getattr(window, name) for window in windows]).swapaxes(0, 1) for name in names]


def test_the_five_windows_of_lockstep():
    windows = list(lockstep(counters(1, 3, 5, 7, 9), size=3, window=4, pad=inf, trim=True))
    assert [window.inputs.T.tolist() for window in windows] == [
        [[0, inf, inf, inf], [0, 1, 2, inf], [0, 1, 2, 3]],
        [[inf], [inf], [4]],
        [[0, 1, 2, 3], [0, 1, 2, 3]],
        [[4, 5, 6, inf], [4, 5, 6, 7]],
        [[inf], [8]],
    ]
    assert [window.start.any() for window in windows] == [True, False, True, False, False]
    assert {window.inputs.shape for window in lockstep(counters(1, 3, 5, 7, 9), size=3, window=4)} == {(4, 3)}


def test_packed_gives_the_next_sequence_to_the_earliest_free_lane_and_the_lowest_on_a_tie():
    windows = list(packed(counters(2, 1, 1, 3, 2), size=2, window=3))
    assert np.concatenate([window.sequence for window in windows]).T.tolist() == [
        [0, 0, 3, 3, 3, -1],
        [1, 2, 4, 4, -1, -1],
    ]


@quick
@given(LENGTHS, st.integers(1, 4), st.integers(1, 6), st.sampled_from([Lockstep, Packed]), st.integers(0, 3))
def test_every_step_comes_once_in_order_in_one_lane_with_its_own_targets(lengths, size, window, kind, horizon):
    arrays = [100.0 * number + np.arange(length) for number, length in enumerate(lengths)]
    stored = [Steps(array, array, number) for number, array in enumerate(arrays)]
    batching = kind(size=size, window=window, shuffle=False)
    windows = planned(batching, stored, horizon)
    for sequences in (stored, [zip(array, array, strict=True) for array in arrays]):
        live = batching.live_windows(sequences, horizon)
        np.testing.assert_equal([w.arrays() for w in live], [w.arrays() for w in windows])
    assert all(w.valid.shape == (window, size) and w.valid.any() for w in windows)
    if not windows:
        return
    inputs, targets, valid, scored, start, end, sequence, position = (
        np.concatenate([getattr(w, name) for w in windows]) for name in windows[0].__slots__
    )
    assert valid.sum() == sum(lengths)
    assert (sequence[~valid] == -1).all() and (position[~valid] == -1).all()
    assert not (start | end | scored)[~valid].any()
    for number, array in enumerate(arrays):
        own, places = sequence == number, np.arange(len(array))
        steps, lanes = np.nonzero(own)
        assert len(set(lanes)) <= 1 and (np.diff(steps) == 1).all()
        assert inputs[own].tolist() == array.tolist() and position[own].tolist() == places.tolist()
        assert (start[own] == (places == 0)).all() and (end[own] == (places == len(array) - 1)).all()
        assert scored[own].sum() == max(len(array) - bool(horizon), 0)
        for lead in range(1, horizon + 1):
            np.testing.assert_array_equal(targets[own][:, lead - 1], np.r_[array, [np.nan] * lead][lead:])


@quick
@given(st.integers(2, 60), st.integers(1, 9), st.integers(1, 9))
def test_contiguous_scores_each_of_n_minus_1_targets_in_runs_that_differ_by_at_most_1(tokens, size, window):
    text, batching = np.arange(tokens), Contiguous(size=size, window=window)
    windows = planned(batching, [Steps(text[:-1], text[1:])])
    assert len(windows) == math.ceil((tokens - 1) / (size * window))
    inputs, targets, scored, start = lanes(windows, "inputs", "targets", "scored", "start")
    assert inputs[scored].tolist() == text[:-1].tolist() and targets[scored].tolist() == text[1:].tolist()
    assert np.ptp(scored.sum(1)) <= 1
    assert (start[:, 0] == scored[:, 0]).all() and not start[:, 1:].any()


@quick
@given(LENGTHS, st.integers(1, 6), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_even_lanes_differ_by_a_step_at_most_and_hold_each_target_once(lengths, size, window, shuffle, seed):
    lengths = [*lengths, 2]
    sequences = [Steps(np.arange(n), np.arange(n) + 100.0 * number, number) for number, n in enumerate(lengths)]
    windows = planned(Even(size=size, window=window, shuffle=shuffle), sequences, 1, seed)
    assert len(windows) == math.ceil(sum(lengths) / (size * window))
    valid, scored, start, targets, position = lanes(windows, "valid", "scored", "start", "targets", "position")
    assert valid.sum() == sum(lengths) and np.ptp(valid.sum(1)) <= 1
    assert sorted(targets[scored].ravel()) == [100 * at + step for at, n in enumerate(lengths) for step in range(1, n)]
    assert (start[:, 0] == valid[:, 0]).all() and (start[:, 1:] == (position[:, 1:] == 0)).all()


@pytest.mark.parametrize("batching", [lockstep, packed])
def test_endless_sequences_are_pulled_only_one_step_ahead(batching):
    lanes = [count(), count()]
    (window,) = islice(batching(lanes, size=2, window=3), 1)
    assert window.inputs.T.tolist() == [[0, 1, 2]] * 2
    assert [next(lane) for lane in lanes] == [4, 4]


@pytest.mark.parametrize(
    ("dtype", "pad", "widened"),
    [("int32", 0, "int32"), ("uint8", -1, "int16"), ("int32", 0.5, "f8"), ("f4", inf, "f4")],
)
def test_the_dtype_widens_only_to_hold_the_padding(dtype, pad, widened):
    (window,) = packed([np.array([7], dtype)], size=1, window=2, pad=pad)
    assert (window.inputs.dtype, window.inputs.ravel().tolist()) == (np.dtype(widened), [7, pad])
