from dataclasses import replace

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.data.batching.auto import Auto
from seqexp.data.batching.options import Contiguous, Even, Lockstep, Packed
from seqexp.data.carry import Carry, Random, Sentence, Stateful, Stateless
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.tasks.auto import Auto as AutoTask
from seqexp.tasks.forecast.task import Forecast
from seqexp.tasks.next_step import NextStep
from seqexp.training.feed import Cursor, TrainingFeed

VOCABULARY = Vocabulary(("<eos>", "a", "<unk>"), "word")


def feed(lengths, carry, batching, seed=0):
    sequences = [Sequence(str(n), (np.arange(length + 1) % 5 > 0).astype(np.int32)) for n, length in enumerate(lengths)]
    dataset = Dataset(sequences, vocabulary=VOCABULARY)
    return TrainingFeed(dataset, AutoTask().fitted(dataset), batching, carry, seed)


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


def test_random_resets_lane_by_lane_with_its_probability_and_in_training_only():
    random = feed([8000], Random(probability=0.25), Auto(size=8, window=2))
    resets = lanes(random.epoch(0), "resets")
    assert not resets[:, 1::2].any()
    assert resets[:, 2::2].mean() == pytest.approx(0.25, abs=0.03)
    assert (resets[0] != resets[1]).any() and (resets != lanes(random.epoch(1), "resets")).any()
    later = random.task.scoring_windows([Sequence("", np.ones(50, np.int32))])
    assert sum(random.carry.resets(window, random.task.carry_setting(2)).sum() for window in later) == 1


def test_burn_in_leaves_out_the_steps_after_each_reset_across_windows():
    scored = lanes(feed([11], Sentence(burn_in=3), Auto(size=1, window=2)).epoch(0), "scored")
    assert np.flatnonzero(scored).tolist() == [3, 4, 8, 9]


def test_a_burn_in_that_leaves_no_target_is_refused():
    with pytest.raises(UserError, match="burn_in=4"):
        feed([40], Stateless(burn_in=4), Auto(size=2, window=4))
    with pytest.raises(UserError, match="burn_in=5"):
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


class Surprised(Carry):
    """A user's policy, which reads the inputs, and draws as many random numbers as they call for."""

    def cuts(self, window, setting):
        cuts = window.inputs[..., 0] > 0.5
        cuts[cuts] = setting.rng.random(cuts.sum()) < 0.5
        return cuts


def arrays(batch):
    """All of a batch, bit for bit."""
    own = [(array.shape, array.dtype, array.tobytes()) for array in (*batch.window.arrays().values(), batch.resets)]
    return own if len(batch) == 2 else [own, batch.new.tobytes(), arrays(batch.behind)]


@pytest.mark.parametrize("carry", [Stateful(), Stateless(), Sentence(), Random(probability=0.3), Surprised()], ids=repr)
@pytest.mark.parametrize("kind", [Contiguous, Even, Lockstep, Packed])
@pytest.mark.parametrize("seed", range(5))
def test_the_batches_after_a_seek_are_those_of_the_whole_epoch(seed, kind, carry):
    rng = np.random.default_rng([seed, *f"{kind.name}{carry}".encode()])
    lengths = [90] if kind is Contiguous else [40, *rng.integers(1, 25, 7)]
    batching = kind(
        size=int(rng.integers(1, 5)),
        window=6,
        shuffle=rng.random() < 0.8,
        stride=None if type(carry) is Stateless else [None, 1, 2, 4, None][seed],
        jitter=[0, 0, 0.4, 0.9, 0.6][seed],
    )
    carry = replace(carry, burn_in=int(rng.choice([0, 2])))
    if type(carry) is Sentence:
        training = feed(lengths, carry, batching, seed)
    else:
        series = [np.where(rng.random((n, 2)) < [0.1, 0.8], np.nan, rng.normal(size=(n, 2))) for n in lengths]
        dataset = Dataset([Sequence(str(number), values) for number, values in enumerate(series)])
        task = (
            Forecast(channels="together", context=4, season=1, horizon=2) if rng.random() < 0.5 else NextStep(horizon=2)
        )
        training = TrainingFeed(dataset, task.fitted(dataset), batching, carry, seed)
    batches, cursors = zip(*training.seek(1, Cursor()), strict=True)
    for done in [*rng.integers(1, len(batches), 3), len(batches)]:
        found = [arrays(batch) for batch, _ in training.seek(1, cursors[done - 1])]
        assert found == [arrays(batch) for batch in batches[done:]]
