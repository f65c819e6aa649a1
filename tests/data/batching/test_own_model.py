"""Windows for a model that is not ours."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from seqexp.data import lockstep, packed, to_tf_dataset
from seqexp.errors import UserError

XS = [np.random.default_rng(length).normal(size=(length, 2)) for length in (7, 2, 9, 4, 5)]
YS = [x.cumsum(0) for x in XS]


def by_sequence(windows, name):
    values, sequence = (np.concatenate([getattr(window, field) for window in windows]) for field in (name, "sequence"))
    return [values[sequence == number] for number in range(sequence.max() + 1)]


@pytest.mark.parametrize("batching", [lockstep, packed])
@pytest.mark.parametrize(
    "pairs",
    [list(zip(XS, YS, strict=True)), (XS, YS), [(pd.DataFrame(x), y.tolist()) for x, y in zip(XS, YS, strict=True)]],
    ids=["pairs", "two lists", "frames"],
)
def test_a_pair_of_arrays_is_inputs_and_targets(batching, pairs):
    windows = list(batching(pairs, size=2, window=3))
    np.testing.assert_equal([by_sequence(windows, "inputs"), by_sequence(windows, "targets")], [XS, YS])


@pytest.mark.parametrize("batching", [lockstep, packed])
@pytest.mark.parametrize("form", [np.asarray, iter])
def test_under_a_horizon_a_sequence_without_targets_predicts_its_own_next_steps(batching, form):
    windows = list(batching(map(form, XS), size=2, window=3, horizon=1))
    np.testing.assert_equal(by_sequence(windows, "targets"), [np.r_[x[1:], [[np.nan] * 2]][:, None] for x in XS])
    assert sum(window.scored.sum() for window in windows) == 27 - 5


def test_a_masked_target_is_not_scored():
    (window,) = lockstep([(np.arange(3), np.ma.masked_equal([5, -9999, 7], -9999))], size=1, window=3)
    assert window.scored_targets.tolist() == [5, 7]


@pytest.mark.parametrize(
    ("sequences", "named"),
    [([(XS[0], YS[1])], r"\(7, 2\).*\(2, 2\)"), ([(XS[0], 1)], r"\(7, 2\)"), ((XS, YS[:2]), "5.*2")],
)
def test_targets_that_do_not_match_their_inputs_are_refused(sequences, named):
    with pytest.raises(UserError, match=named):
        list(packed(sequences, size=2, window=3))


def test_keras_gets_zeros_of_no_weight_for_padding_and_for_missing_targets():
    windows = partial(lockstep, [np.array([1.0, 2, 3, 4]), np.array([5.0])], 2, 4, pad=np.nan, horizon=2)
    ((inputs, targets, weights),) = to_tf_dataset(windows, keras=True).as_numpy_iterator()
    assert {inputs.dtype, targets.dtype, weights.dtype} == {np.dtype("float32")}
    assert inputs.tolist() == [[[1], [2], [3], [4]], [[5], [0], [0], [0]]]
    assert targets.tolist() == [[[2, 3], [3, 4], [0, 0], [0, 0]], [[0, 0]] * 4]
    assert weights.tolist() == [[1, 1, 0, 0], [0] * 4]


def test_windows_that_keras_cannot_train_on_are_refused():
    with pytest.raises(UserError, match="horizon=1"):
        to_tf_dataset(partial(packed, XS, 2, 3), keras=True)
    with pytest.raises(UserError, match="Sequence 1"):
        to_tf_dataset(partial(packed, [np.ones(2), np.array([1, np.nan])], 2, 3, horizon=1), keras=True)


def test_a_stateful_keras_gru_trains_and_gives_the_outputs_of_each_whole_sequence():
    import keras

    def model_of(shape, stateful):
        gru = keras.layers.GRU(2, stateful=stateful, return_sequences=True)
        return keras.Sequential([keras.Input(batch_shape=shape), gru]), gru

    keras.utils.set_random_seed(0)
    model, gru = model_of((3, 4, 2), stateful=True)
    model.compile(keras.optimizers.Adam(0.05), "mse")
    pairs = [(x, np.tanh(x)) for x in XS]
    dataset = to_tf_dataset(partial(lockstep, pairs, 3, 4, pad=np.nan), keras=True)
    losses = model.fit(dataset.repeat(), steps_per_epoch=5, epochs=6, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    whole, _ = model_of((1, None, 2), stateful=False)
    whole.set_weights(model.get_weights())
    for group in (pairs[:3], pairs[3:]):
        gru.reset_state()
        dataset = to_tf_dataset(partial(lockstep, group, 3, 4), keras=True)
        outputs_BTK = np.concatenate([model(inputs) for inputs, _, _ in dataset], 1)
        for (x, _), outputs_TK in zip(group, outputs_BTK, strict=False):
            np.testing.assert_allclose(outputs_TK[: len(x)], whole(x[None])[0], atol=1e-6)
