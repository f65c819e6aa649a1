"""`model.pooling`: the head reads a running mean or maximum, which crosses windows and stops at resets."""

from dataclasses import replace

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.errors import UserError
from seqexp.nn.blocks import Bidirectional
from seqexp.nn.cells import GRU
from seqexp.nn.passes import Pass, Steps
from tests.models import classes, model_of, words

LABELLED = replace(classes("ab", "xy"), last_only=True)
INPUTS = np.random.default_rng(0).standard_normal((8, 2, 2)).astype(np.float32)
POOLS = {"mean": np.mean, "max": np.max}


def unrolled(model, inputs, valid, resets, state=None):
    steps = Steps(*map(tf.constant, (inputs, valid, resets)))
    return model.unroll(model.begin(Pass, steps, state or model.initial_state(2)))


@pytest.mark.parametrize("kind", POOLS)
def test_it_pools_each_sequence_so_far_across_windows_and_padding(kind):
    valid, resets = np.ones((8, 2), bool), np.zeros((8, 2), bool)
    valid[2:5, 1] = False  # over the edge between the windows
    resets[0], resets[6, 0] = True, True
    inputs = np.where(valid[..., None], INPUTS, np.nan)
    plain = unrolled(model_of(GRU, LABELLED, hidden=3, pooling="last"), inputs, valid, resets).hidden.numpy()

    model = model_of(GRU, LABELLED, hidden=3, pooling=kind)
    first = unrolled(model, inputs[:4], valid[:4], resets[:4])
    pooled = np.concatenate([first.hidden, unrolled(model, inputs[4:], valid[4:], resets[4:], first.state).hidden])

    for lane, steps in ((0, [0, 1, 2]), (0, range(6)), (0, [6]), (0, [6, 7]), (1, [0, 1, 5, 6, 7])):
        np.testing.assert_allclose(pooled[steps[-1], lane], POOLS[kind](plain[steps, lane], axis=0), atol=1e-6)


def test_both_directions_are_pooled_over_all_steps():
    model = model_of(GRU, LABELLED, block=Bidirectional, hidden=3, pooling="mean")
    resets = np.arange(8)[:, None].repeat(2, 1) == 0
    found = unrolled(model, INPUTS, np.ones((8, 2), bool), resets)
    both = np.concatenate([found.gates["layer0/hidden"], found.gates["layer0_backward/hidden"]], -1)
    np.testing.assert_allclose(found.hidden[-1], both.mean(axis=0), atol=1e-6)


def test_numbers_are_read_at_their_last_step_by_default():
    assert list(model_of(GRU, LABELLED, hidden=3).initial_state(1)) == ["layer0/hidden"]


def test_it_is_refused_for_a_target_at_each_step():
    with pytest.raises(UserError, match=r"model\.pooling"):
        model_of(GRU, words("a", "<unk>", "<eos>"), pooling="max")
