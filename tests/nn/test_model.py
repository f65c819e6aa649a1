"""State and padding, through the model and the real training step."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.data import Sequence, lockstep, packed
from seqexp.data.batching.readers import Steps
from seqexp.data.carry import Sentence, Setting, Stateful, Stateless
from seqexp.data.window import Batch
from seqexp.nn.cells import GRU, LSTM, DynamicGRUV2Cell
from seqexp.nn.scan import xla as fast_scan
from seqexp.training.optim import SGD, AdamW
from seqexp.training.step import TrainStep
from tests import equations, models

CELLS = {GRU: equations.gru, LSTM: equations.lstm, DynamicGRUV2Cell: equations.dynamic_gru_v2}
NUMBERS = models.numbers("ab", "y")
WORDS = models.words("a", "<eos>", "b", "c", "d", "<unk>", "e")


def build(kind=GRU, encoding=NUMBERS, learned=False, **settings):
    model = models.model_of(kind, encoding, learned, **{"hidden": 5, "layers": 2, "init_scale": 0.7} | settings)
    for name, weight in model.weights.items():
        if "initial" in name:
            weight.assign(np.linspace(-0.5, 0.5, 5, dtype=np.float32))
    return model


def series(*lengths):
    rng = np.random.default_rng(1)
    return [
        Steps(rng.standard_normal((n, 2), np.float32), rng.standard_normal((n, 1), np.float32), number)
        for number, n in enumerate(lengths)
    ]


def alone(model, inputs):
    """One sequence through the NumPy equations: its outputs, and its last step's gates and state."""
    weights, last = model.get_weights(), {}
    for layer, cell in model.cells.items():
        own = {name.removeprefix(f"{layer}/"): value for name, value in weights.items()}
        state = tuple(own.get(f"initial_{name}", np.zeros(5))[None] for name in cell.state_names)
        outputs = []
        for step in inputs:
            output, state, gates = CELLS[type(cell)](step[None], state, own)
            outputs.append(output[0])
        inputs = np.array(outputs)
        named = gates | dict(zip(cell.state_names, state, strict=True))
        last |= {f"{layer}/{name}": value[0] for name, value in named.items()}
    return inputs @ weights.get("head/weight", weights.get("embedding")).T + weights["head/bias"], last


def batches(windows, carry=None):
    training = Setting(0, None, np.random.default_rng(0))
    return [Batch(window, (carry or Stateful()).resets(window, training)) for window in windows]


def gradients(model, batch, step=None):
    """What the real step takes off each weight at a learning rate of 1. The weights are put back."""
    before = model.get_weights()
    step = step or TrainStep(model, SGD(lr=1, clip=None))
    stepped = step(batch, model.initial_state(batch.resets.shape[1]), 0, 1.0)
    taken = {name: before[name] - after for name, after in model.get_weights().items()}
    model.set_weights(before)
    return taken, stepped


def autodiff(model, batch):
    window = batch.window
    with tf.GradientTape() as tape:
        outputs = model.outputs(models.plain_unroll(model, batch))
        loss = model.head.sums(outputs, tf.constant(window.targets), tf.constant(window.scored))["loss"]
        objective = loss / window.valid.shape[1]
    return {name: tf.convert_to_tensor(d).numpy() for name, d in tape.gradient(objective, model.weights).items()}, loss


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("pad", [0, np.inf, np.nan])
@pytest.mark.parametrize(("batching", "size"), [(lockstep, 3), (packed, 2)])
def test_a_sequence_in_a_batch_is_as_it_is_alone(kind, pad, batching, size):
    model, sequences = build(kind, learned=True), series(3, 8, 21)
    expected = [alone(model, steps.inputs) for steps in sequences]
    loss, ends = 0.0, 0
    for (window, _), unrolled in models.scorer_of(model, Stateful(), 4, size).passes(
        batches(batching(sequences, size, 4, pad))
    ):
        outputs = model.outputs(unrolled)
        loss += float(model.head.sums(outputs, window.targets, window.scored)["loss"])
        for t, lane in np.argwhere(window.valid):
            its_outputs, its_last = expected[window.sequence[t, lane]]
            np.testing.assert_allclose(outputs.numpy()[t, lane], its_outputs[window.position[t, lane]], atol=1e-5)
            ends += window.end[t, lane]
            for name in its_last if window.end[t, lane] else ():
                np.testing.assert_allclose(unrolled.gates[name].numpy()[t, lane], its_last[name], atol=1e-5)
    assert ends == 3
    assert loss == pytest.approx(
        sum(((e[0] - s.truth) ** 2).sum() for e, s in zip(expected, sequences, strict=True)), 1e-5
    )
    # Lane 0 ended long ago, and still holds its last state.
    last = expected[0 if batching is lockstep else 2][1]["layer1/hidden"]
    np.testing.assert_allclose(unrolled.state["layer1/hidden"][0], last, atol=1e-5)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("scan", ["native", "xla"])
def test_the_steps_gradients_are_autodiffs_whatever_the_padding(kind, scan):
    model = build(kind, learned=True)
    step = TrainStep(model, SGD(lr=1, clip=None), scan=scan)
    expected, loss = autodiff(model, batches(packed(series(3, 8, 2, 4), 3, 9))[0])
    for pad in (0, np.inf, np.nan):
        taken, stepped = gradients(model, batches(packed(series(3, 8, 2, 4), 3, 9, pad))[0], step)
        assert stepped.sums["loss"] == pytest.approx(float(loss), 1e-5)
        for name, gradient in expected.items():
            np.testing.assert_allclose(taken[name], gradient, atol=2e-5, equal_nan=False, err_msg=name)


def test_lanes_that_run_side_by_side_give_the_same_gradients(monkeypatch):
    monkeypatch.setattr(fast_scan, "threads_per_replica", lambda: 2)
    monkeypatch.setattr(fast_scan.device, "current", lambda: fast_scan.device.Device("CPU", False))
    model, (batch,) = build(LSTM, learned=True, layers=1), batches(lockstep(series(*[3, 1, 4, 2] * 4), 16, 4))
    scanned, scan = [], fast_scan.XlaScan._scan
    monkeypatch.setattr(fast_scan.XlaScan, "_scan", lambda *given: scanned.append(given[2].shape[1]) or scan(*given))
    taken, stepped = gradients(model, batch, TrainStep(model, SGD(lr=1, clip=None), scan="xla"))
    assert scanned == [8, 8]
    for name, gradient in autodiff(model, batch)[0].items():
        np.testing.assert_allclose(taken[name], gradient, atol=2e-5, err_msg=name)
    np.testing.assert_allclose(
        stepped.state["layer0/memory"],
        models.scorer_of(model, Stateful(), 4, 16).unroll(batch).state["layer0/memory"],
        atol=1e-5,
    )


def test_windows_change_nothing_unless_the_policy_is_stateless():
    model, sequence = build(), series(60)
    whole = alone(model, sequence[0].inputs)[0]

    def in_windows_of_7(carry):
        passes = models.scorer_of(model, carry, 7, 1).passes(batches(lockstep(sequence, 1, 7), carry))
        return np.concatenate([model.outputs(unrolled)[:, 0] for _, unrolled in passes])[:60]

    np.testing.assert_allclose(in_windows_of_7(Stateful()), whole, atol=1e-5)
    cut = np.concatenate([alone(model, sequence[0].inputs[at : at + 7])[0] for at in range(0, 60, 7)])
    np.testing.assert_allclose(in_windows_of_7(Stateless()), cut, atol=1e-5)
    assert np.abs(cut - whole).max() > 0.01


def test_a_reset_touches_one_lane_and_no_gradient_crosses_it():
    model, (batch,) = build(), batches(packed(series(3, 8, 5), 2, 8))
    assert np.argwhere(batch.resets).tolist() == [[0, 0], [0, 1], [3, 0]]
    steps = models.steps_of(batch)
    with tf.GradientTape() as tape:
        tape.watch(steps.inputs)
        last = tf.reduce_sum(model.unroll(models.training_pass(model, steps, model.initial_state(2), tape)).hidden[-1])
    reached = np.abs(tape.gradient(last, steps.inputs)).sum(-1) > 0
    assert reached.T.tolist() == [[False] * 3 + [True] * 5, [True] * 8]


@cache
def sequences_of_many_lengths():
    return [Sequence(str(s.number), s.inputs, s.truth) for s in series(*np.random.default_rng(2).integers(1, 50, 20))]


@pytest.mark.parametrize("carry", [Stateful(), Stateless()], ids=repr)
def test_metrics_do_not_depend_on_the_batch_size(carry):
    model, sequences = build(), sequences_of_many_lengths()
    span = 6 if isinstance(carry, Stateless) else 50
    errors = [
        alone(model, s.values[at : at + span])[0] - s.labels[at : at + span]
        for s in sequences
        for at in range(0, len(s), span)
    ]
    errors = np.concatenate(errors)
    expected = {"targets": len(errors), "loss": np.mean(errors**2), "mae": np.mean(np.abs(errors))}
    for size in (1, 7, 200):
        metrics = models.scorer_of(model, carry, 6, size).score(sequences)
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_zeros_are_real_steps():
    zeros = Sequence("z", np.zeros((4, 2)), np.zeros((4, 1)))
    model = build()
    metrics = models.scorer_of(model, Stateful(), 4, 1).score([zeros])
    assert (metrics["targets"], metrics["loss"]) == (
        4,
        pytest.approx(np.mean(alone(model, zeros.values)[0] ** 2), 1e-5),
    )
    assert (
        models.scorer_of(build(encoding=WORDS), Stateful(), 4, 1).score([Sequence("z", np.zeros(5, np.int32))])[
            "targets"
        ]
        == 4
    )


def test_perplexity_is_of_the_total_loss_over_the_total_targets():
    model, tokens = build(LSTM, WORDS), np.random.default_rng(0).integers(0, 7, 530).astype(np.int32)
    logits = alone(model, model.get_weights()["embedding"][tokens[:-1]])[0]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(529), tokens[1:]]
    metrics = models.scorer_of(model, Stateful(), 20, 20).score([Sequence("text", tokens)])  # windows of 512 and 17
    assert (metrics["targets"], metrics["perplexity"]) == (529, pytest.approx(np.exp(losses.mean()), 1e-5))


def test_equal_logits_give_the_vocabularys_size():
    model = build(encoding=WORDS)
    model.set_weights(model.get_weights() | {"head/weight": np.zeros((7, 5)), "head/bias": np.full(7, 3.0)})
    metrics = models.scorer_of(model, Stateful(), 4, 1).score([Sequence("text", np.arange(5, dtype=np.int32))])
    assert metrics["perplexity"] == pytest.approx(7, 1e-5)


def test_under_sentence_no_prediction_depends_on_an_earlier_sentence():
    scorer = models.scorer_of(build(encoding=WORDS), Sentence(), 3, 1)

    def loss(*tokens):
        return scorer.totals([Sequence("text", np.array(tokens, np.int32))]).sums["loss"]

    assert loss(0, 2, 1, 3, 4, 1) == pytest.approx(loss(0, 2, 1) + loss(1, 3, 4, 1), 1e-5)


def text_batch():
    tokens = np.random.default_rng(3).integers(0, 5, 14).astype(np.int32)  # words repeat, and some never come
    return batches(lockstep([Steps(tokens[:8], tokens[1:9]), Steps(tokens[8:13], tokens[9:])], 2, 8))[0]


@pytest.mark.parametrize("tied", [False, True])
def test_the_vocabularys_own_gradient_is_autodiffs(tied):
    model = build(encoding=WORDS, tied=tied, layers=1)
    (taken, stepped), (expected, loss) = gradients(model, text_batch()), autodiff(model, text_batch())
    assert ("head/weight" in taken) != tied
    assert stepped.sums["loss"] == pytest.approx(float(loss), 1e-5)
    assert stepped.gradient_norm == pytest.approx(np.sqrt(sum((d**2).sum() for d in expected.values())), 1e-5)
    for name, gradient in expected.items():
        np.testing.assert_allclose(taken[name], gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("scan", ["native", "xla"])
def test_bfloat16_products_give_nearly_the_same_gradients(scan):
    model = build(encoding=WORDS, layers=1)
    step = TrainStep(model, SGD(lr=1, clip=None), precision="bfloat16", scan=scan)
    taken = gradients(model, text_batch(), step)[0]
    for name, gradient in autodiff(model, text_batch())[0].items():
        assert 1e-5 < np.linalg.norm(taken[name] - gradient) / np.linalg.norm(gradient) < 0.03, name


def test_a_probability_that_underflows_keeps_training_finite_and_evaluation_exact():
    model = build(encoding=WORDS, layers=1)
    model.set_weights(model.get_weights() | {"head/weight": np.zeros((7, 5)), "head/bias": [0, 0, 0, 0, 0, 0, 300]})
    taken, stepped = gradients(model, text_batch())
    assert np.isfinite(stepped.sums["loss"])
    assert taken["head/bias"][6] == pytest.approx(13 / 2)
    assert (
        models.scorer_of(model, Stateful(), 4, 1).score([Sequence("text", np.arange(5, dtype=np.int32))])["loss"] == 300
    )


class OwnAdamW(AdamW):
    """A user's optimizer is run from its `direction`."""


@pytest.mark.parametrize(("kind", "epsilon"), [(AdamW, 1e-8), (AdamW, 1e-37), (AdamW, 0.01), (OwnAdamW, 0.01)])
def test_adamw_with_clipping_and_averaging_follows_its_equations(kind, epsilon):
    model, batch = build(encoding=WORDS, layers=1), text_batch()
    step = TrainStep(model, kind(lr=0.1, clip=0.5, weight_decay=0.2, average=0.5, epsilon=epsilon))
    mean, square, history = dict.fromkeys(model.weights, 0), dict.fromkeys(model.weights, 0), []
    for t in (1, 2, 3):
        expected, raw = model.get_weights(), autodiff(model, batch)[0]
        norm = np.sqrt(sum((d**2).sum() for d in raw.values()))
        assert norm > 0.5
        step(batch, model.initial_state(2), t, 0.1)
        history.append(model.get_weights())
        for name, d in raw.items():
            mean[name] = 0.9 * mean[name] + 0.1 * d * 0.5 / norm
            square[name] = 0.999 * square[name] + 0.001 * (d * 0.5 / norm) ** 2
            change = mean[name] / (1 - 0.9**t) / (np.sqrt(square[name] / (1 - 0.999**t)) + epsilon)
            after = expected[name] - 0.1 * (change + 0.2 * expected[name] * (d.ndim > 1))
            np.testing.assert_allclose(history[-1][name], after, atol=2e-4, err_msg=name)
    for name, average in step.weights_to_score().items():
        np.testing.assert_allclose(average, np.average([h[name] for h in history], 0, [1, 2, 4]), atol=1e-6)


def test_sgd_decays_the_matrices_and_not_the_biases():
    model = build(encoding=WORDS, layers=1)
    taken = gradients(model, text_batch(), TrainStep(model, SGD(lr=1, clip=None, weight_decay=0.2)))[0]
    for name, gradient in autodiff(model, text_batch())[0].items():
        decay = 0.2 * model.get_weights()[name] if gradient.ndim > 1 else 0
        np.testing.assert_allclose(taken[name], gradient + decay, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("scan", ["native", "xla"])
def test_scoring_and_a_streams_step_follow_the_equations_under_either_scan(scan):
    model, (steps,) = build(LSTM), series(6)
    scorer, expected = models.scorer_of(model, scan=scan), alone(model, steps.inputs)[0]
    (batch,) = batches(lockstep([steps], 1, 6))
    np.testing.assert_allclose(scorer.advance(batch, model.initial_state(1))[0][:, 0], expected, atol=1e-5)
    loss = scorer.score([Sequence("", steps.inputs, steps.truth)])["loss"]
    assert loss == pytest.approx(np.mean((expected - steps.truth) ** 2), 1e-5)


def test_a_window_with_nothing_scored_advances_the_state_and_makes_no_update():
    model, (batch,) = build(layers=1), batches(lockstep(series(4), 1, 4))
    unscored = Batch(replace(batch.window, scored=np.zeros((4, 1), bool)), batch.resets)
    taken, stepped = gradients(model, unscored, TrainStep(model, AdamW(lr=1, weight_decay=0.5)))
    assert not any(change.any() for change in taken.values())
    expected = alone(model, batch.window.inputs[:, 0])[1]["layer0/hidden"]
    np.testing.assert_allclose(stepped.state["layer0/hidden"][0], expected, atol=1e-5)


def training_pass(seed=0, step=0, **settings):
    model = build(encoding=WORDS, layers=1, **settings)
    with tf.GradientTape() as tape:
        run = models.training_pass(model, models.steps_of(text_batch()), model.initial_state(2), tape, (seed, step))
        hidden = model.unroll(run).hidden
    return hidden.numpy(), float(run.penalty(hidden))


@pytest.mark.parametrize("key", ["dropout", "embedding_dropout", "recurrent_dropout"])
def test_dropout_is_decided_by_the_seed_and_the_step(key):
    once = training_pass(**{key: 0.5})[0]
    assert np.array_equal(once, training_pass(**{key: 0.5})[0])
    for other in (training_pass(), training_pass(seed=1, **{key: 0.5}), training_pass(step=1, **{key: 0.5})):
        assert not np.array_equal(once, other[0])


def test_one_dropout_mask_a_window_drops_the_same_units_at_each_step():
    for mask, is_same in (("window", True), ("step", False)):
        dropped = training_pass(dropout=0.5, dropout_mask=mask)[0] == 0
        assert dropped.any()
        assert (dropped == dropped[0]).all() == is_same


def test_the_penalties_count_real_steps_alone():
    hidden, penalty = training_pass(activation_penalty=2.0, slowness_penalty=3.0)
    lanes = hidden[:, 0], hidden[:5, 1]
    expected = sum(2 * (h**2).mean(1).sum() + 3 * (np.diff(h, axis=0) ** 2).mean(1).sum() for h in lanes)
    assert penalty == pytest.approx(expected, 1e-5)


def test_the_gradient_changes_no_weight_and_two_of_them_add_up_to_one_update():
    model, batches_ = build(layers=1), batches(lockstep(series(4, 4), 1, 4))
    step, before = TrainStep(model, SGD(lr=1, clip=None)), model.get_weights()
    expected = [autodiff(model, batch)[0] for batch in batches_]
    first, second = (
        step.gradient(models.steps_of(batch), model.initial_state(1), [0, 0], batch[0].targets, batch[0].scored)[0]
        for batch in batches_
    )
    np.testing.assert_equal(model.get_weights(), before)
    step.update({name: first[name] + second[name] for name in first}, tf.constant(1.0))
    for name, after in model.get_weights().items():
        np.testing.assert_allclose(before[name] - after, expected[0][name] + expected[1][name], atol=2e-5)


@pytest.mark.parametrize("scan", ["native", "xla"])
def test_a_trace_leaves_nothing_in_tensorflows_list_of_gradients(scan):
    """The list is private to TensorFlow. If it moves, each trial of a sweep keeps its graph and weights for ever."""
    from tensorflow.python.framework import ops

    def listed():
        return sum(name.startswith("CustomGradient-") for name in ops._gradient_registry.list())

    before, model = listed(), build(encoding=WORDS, layers=1)
    gradients(model, text_batch(), TrainStep(model, SGD(lr=1), scan=scan))
    assert listed() == before
    tf.function(lambda x: tf.custom_gradient(lambda y: (y * 2, lambda d: d))(x), autograph=False)(tf.ones(()))
    assert listed() == before + 1
