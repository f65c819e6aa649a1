"""Splitting over offsets. The rounding is pinned, for a stored run resumes only on the splits that it had."""

import numpy as np
import pytest

from seqexp.data.dataset import Sequence
from seqexp.data.sources.npy import Npy
from seqexp.data.splits import Cut, by_sequence, hold_out, in_time

STARTS, ENDS = np.array([0, 20]), np.array([20, 30])
FRACTIONS = {"valid": 0.2, "test": 0.1}


@pytest.mark.parametrize(
    ("arguments", "valid", "test"),
    [
        ({}, [14, 27], [18, 29]),
        ({"times": np.r_[0:20, 10:20]}, [15, 25], [18, 28]),  # of the 30 steps, the 22nd is at time 15, the 28th at 18
        ({"cuts": {"test": Cut("", steps=5)}}, [12, 24], [15, 25]),
        ({"cuts": {"valid": Cut("", begins=np.array([3, 30]))}}, [3, 29], [18, 29]),
    ],
)
def test_a_split_in_time_leaves_no_gap_and_begins_where_it_was_asked_to(arguments, valid, test):
    spans = {name: np.array(span).tolist() for name, span in in_time(STARTS, ENDS, FRACTIONS, **arguments).items()}
    assert spans == {"train": [[0, 20], valid], "valid": [valid, test], "test": [test, [20, 30]]}


def test_each_sequence_is_whole_in_one_split_and_the_classes_keep_their_proportions():
    starts, classes = 3 * np.arange(100), np.repeat(["a", "b"], [80, 20])
    spans = by_sequence(starts, starts + 3, FRACTIONS, seed=0, classes=list(classes))
    lengths = np.array([ends - begins for begins, ends in spans.values()])
    assert np.sort(lengths, axis=0).T.tolist() == [[0, 0, 3]] * 100
    assert np.count_nonzero(lengths, axis=1).tolist() == [70, 20, 10]
    assert np.count_nonzero(lengths[:, classes == "b"], axis=1).tolist() == [14, 4, 2]


def test_the_held_out_sequences_are_the_last_of_the_seeds_permutation():
    sequences = [Sequence(str(index), np.zeros((4, 1))) for index in range(20)]
    splits, order = hold_out(Npy(seed=3), {"train": sequences}), np.random.default_rng(3).permutation(20)
    assert [int(sequence.id) for sequence in splits["valid"]] == sorted(order[16:18])
    assert [int(sequence.id) for sequence in splits["test"]] == sorted(order[18:])
