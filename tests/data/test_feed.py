import numpy as np
import pytest
from seqexp.data.tasks import Auto as AutoTask

from seqexp.data import Dataset, Sequence
from seqexp.data.batching.options import Auto, Lockstep
from seqexp.data.carry import Random, Sentence, Stateful, Stateless
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.training.feed import TrainingFeed, evaluation_batches

VOCABULARY = Vocabulary(("<eos>", "a", "<unk>"), "word")


def feed(lengths, carry, batching, seed=0):
    sequences = [Sequence(str(n), (np.arange(length + 1) % 5 > 0).astype(np.int32)) for n, length in enumerate(lengths)]
    dataset = Dataset(sequences, vocabulary=VOCABULARY)
    return TrainingFeed(dataset, AutoTask().fit(dataset), batching, carry, seed)


def lanes(batches, field):
    """[B, all steps] of `resets`, or of a window's field."""
    return np.concatenate([getattr(b if field == "resets" else b.window, field) for b in batches]).T


@pytest.mark.parametrize(
    ("carry", "expected"),
    [
        (Stateful(), [0]),
        (Stateless(), [0, 4, 8]),
        (Sentence(), [0, 5, 10]),
        (Random(probability=0), [0]),
        (Random(probability=1), [0, 4, 8]),
    ],
    ids=repr,
)
def test_a_policy_resets_where_it_says(carry, expected):
    assert np.flatnonzero(lanes(feed([11], carry, Auto(size=1, window=4)).epoch(0), "resets")).tolist() == expected


def test_random_resets_lane_by_lane_by_its_chance_and_in_training_only():
    random = feed([8000], Random(probability=0.25), Auto(size=8, window=2))
    resets = lanes(random.epoch(0), "resets")
    assert not resets[:, 1::2].any()
    assert resets[:, 2::2].mean() == pytest.approx(0.25, abs=0.03)
    assert (resets[0] != resets[1]).any() and (resets != lanes(random.epoch(1), "resets")).any()
    later = evaluation_batches([Sequence("", np.ones(50, np.int32))], random.encoding, random.carry, 2, 1)
    assert lanes(later, "resets").sum() == 1


def test_burn_in_leaves_out_the_steps_after_each_reset_across_windows():
    scored = lanes(feed([11], Sentence(burn_in=3), Auto(size=1, window=2)).epoch(0), "scored")
    assert np.flatnonzero(scored).tolist() == [3, 4, 8, 9]


def test_a_burn_in_that_leaves_no_target_is_refused():
    with pytest.raises(UserError, match="burn_in=4 leaves no target"):
        feed([40], Stateless(burn_in=4), Auto(size=2, window=4))
    with pytest.raises(UserError, match="burn_in=5 leaves no target"):
        feed([40], Sentence(burn_in=5), Auto(size=2, window=4))


@pytest.mark.parametrize("kind", [Auto, Lockstep])
def test_shuffling_moves_whole_sequences_by_seed_and_epoch(kind):
    lengths = range(3, 15)

    def order(seed, epoch):
        batches = list(feed(lengths, Stateful(), kind(size=3, window=4), seed).epoch(epoch))
        sequence, position = lanes(batches, "sequence"), lanes(batches, "position")
        for number, length in enumerate(lengths):
            assert len(set(np.nonzero(sequence == number)[0])) == 1
            assert position[sequence == number].tolist() == list(range(length))
        return sequence.T[position.T == 0].tolist()

    assert order(0, 0) == order(0, 0)
    assert len({tuple(found) for found in (order(0, 0), order(0, 1), order(1, 0), range(12))}) == 4
