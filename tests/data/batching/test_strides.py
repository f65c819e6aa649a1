"""Strides and drawn lengths, under every batching and carry policy."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from seqexp.data.batching.auto import Auto
from seqexp.data.batching.options import Contiguous, Even, Lockstep, Packed
from seqexp.data.carry import Random, Sentence, Stateful, Stateless
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.tasks.language.task import NextToken
from seqexp.tasks.next_step import NextStep
from seqexp.training.feed import TrainingFeed

BATCHINGS = [Contiguous, Even, Lockstep, Packed]
SHAPES = [{"stride": 1}, {"stride": 3}, {"jitter": 0.5}, {"jitter": 0.99}, {"stride": 2, "jitter": 0.4}]


def feed(kind, carry=None, seed=0, **keys):
    rng = np.random.default_rng(1)
    lengths = [150] if kind is Contiguous else [9, 17, 2, *rng.integers(2, 30, 10)]
    texts = [Sequence(str(at), rng.integers(4, size=length, dtype=np.int32)) for at, length in enumerate(lengths)]
    dataset = Dataset(texts, vocabulary=Vocabulary(("a", "<eos>", "b", "<unk>"), "word"))
    return TrainingFeed(dataset, NextToken().fitted(dataset), kind(size=3, window=8, **keys), carry or Stateful(), seed)


def steps(batch, mask, lane=slice(None)):
    window = batch.window
    columns = window.sequence, window.position, window.inputs, window.targets, batch.resets
    return list(zip(*(column[:, lane][mask[:, lane]].tolist() for column in columns), strict=True))


@pytest.mark.parametrize("carry", [Stateful(), Sentence(), Stateful(burn_in=3)], ids=repr)
@pytest.mark.parametrize("keys", SHAPES, ids=str)
@pytest.mark.parametrize("kind", BATCHINGS)
def test_each_target_is_scored_once_in_windows_of_one_shape_that_were_counted(kind, keys, carry):
    def scored(batches):
        return Counter(step for batch in batches for step in steps(batch, batch.window.scored))

    strided = feed(kind, carry, **keys)
    batches = list(strided.epoch(1))
    assert scored(batches) == scored(feed(kind, carry).epoch(1))
    assert {batch.window.inputs.shape for batch in batches} == {(8, 3)}
    assert len(batches) == strided.count(1)


@pytest.mark.parametrize("keys", [keys for keys in SHAPES if "stride" in keys], ids=str)
@pytest.mark.parametrize("kind", BATCHINGS)
def test_a_window_begins_where_the_last_left_its_state_and_repeats_its_resets(kind, keys):
    batches = list(feed(kind, Random(probability=0.5), **keys).epoch(0))
    assert len({batch.behind.resets.shape for batch in batches}) == 1
    for before, batch in pairwise(batches):
        for lane in range(3):
            left = steps(before.behind, before.behind.window.valid, lane)
            again = steps(batch, batch.window.valid & ~batch.new, lane)
            assert left + again == steps(before, before.window.valid, lane)
        drawn = batch.resets & batch.new & ~batch.window.start
        assert set(np.flatnonzero(drawn.any(1))) <= {batch.new.any(1).argmax()}
    assert any((batch.resets & ~batch.window.start & ~batch.new).any() for batch in batches)


def test_a_window_holds_its_stride_of_new_steps_behind_the_latest_old_ones():
    seen = [batch.window.position[:, 0].tolist() for batch in feed(Contiguous, stride=3).epoch(0)]
    assert seen[:4] == [[0, 1, 2, *[-1] * 5], [*range(6), -1, -1], [*range(1, 9)], [*range(4, 12)]]


def test_lengths_are_drawn_down_to_the_fraction_by_the_seed_and_the_epoch():
    def lengths(epoch, seed=0):
        batches = list(feed(Packed, Stateless(), seed, jitter=0.3, shuffle=False).epoch(epoch))[:-1]
        assert all((batch.resets[0] == batch.window.valid[0]).all() for batch in batches)
        return [int(batch.window.valid.any(1).sum()) for batch in batches]

    assert set(lengths(0) + lengths(1) + lengths(2)) == {6, 7, 8}
    assert lengths(0) == lengths(0) != lengths(1) and lengths(0) != lengths(0, seed=1)


def test_under_jitter_a_lockstep_group_still_begins_a_window():
    assert not any(batch.window.start[1:].any() for batch in feed(Lockstep, jitter=0.5).epoch(0))


@pytest.mark.parametrize("keys", SHAPES, ids=str)
def test_a_gap_is_filled_from_the_step_before_wherever_the_window_ends(keys):
    values = np.arange(60.0)[:, None]
    values[np.arange(60) % 7 > 1] = np.nan
    dataset = Dataset([Sequence("0", values)], scale=False)
    batches = TrainingFeed(dataset, NextStep().fitted(dataset), Packed(size=1, window=8, **keys), Stateful(), 0).epoch(
        0
    )
    for window, *_ in batches:
        position = window.position[window.valid]
        np.testing.assert_array_equal(window.inputs[window.valid][:, 0], position // 7 * 7 + (position % 7 > 0))


def test_what_has_no_meaning_is_refused_by_name():
    with pytest.raises(UserError, match=r"carry=stateless.*batching\.stride=4"):
        feed(Packed, Stateless(), stride=4)
    with pytest.raises(UserError, match=r"batching\.stride=9.*batching\.window=8"):
        feed(Packed, stride=9)
    dataset, whole = Dataset([Sequence("0", np.zeros((5, 1)))]), Auto(window=8, stride=8)
    for key, value in {"stride": 4, "jitter": 0.5}.items():
        with pytest.raises(UserError, match=f"block=bidirectional.*batching.{key}={value}"):
            replace(whole, **{key: value}).uncut(dataset, "block=bidirectional")
    assert whole.uncut(dataset, "block=bidirectional").window == 5 and feed(Packed, Stateless(), stride=8).count(0)
