import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.nn.heads import tokens
from seqexp.nn.heads.sampled_softmax import Sample, draw_words, sampled_loss
from tests.models import plain_unroll
from tests.nn.test_model import WORDS, build, gradients, text_batch

CHANCES = np.float32([1, 0.9, 0.3, 0.5, 0.2, 0.4, 0.1])
DRAWN = np.int32([3, 0, 5])


@pytest.mark.parametrize("tied", [False, True])
def test_the_step_takes_the_gradient_of_a_softmax_over_the_sample_and_the_target(tied, monkeypatch):
    monkeypatch.setattr(tokens, "draw_words", lambda *_: Sample(tf.constant(DRAWN), tf.constant(CHANCES)))
    model, (window, _) = build(encoding=WORDS, tied=tied, layers=1, sampled_words=3), text_batch()
    own = np.eye(7, dtype=bool)[window.targets]
    among = own | np.isin(np.arange(7), DRAWN)
    with tf.GradientTape() as tape:
        logits = model.outputs(plain_unroll(model, text_batch()))
        losses = -tf.nn.log_softmax(tf.where(among, logits - np.log(CHANCES), -1e9))
        objective = tf.reduce_sum(losses[own & window.scored[..., None]]) / 2
    taken, stepped = gradients(model, text_batch())
    expected = {name: tf.convert_to_tensor(d).numpy() for name, d in tape.gradient(objective, model.weights).items()}
    for name, gradient in expected.items():
        np.testing.assert_allclose(taken[name], gradient, atol=1e-5, err_msg=name)
    assert stepped.gradient_norm == pytest.approx(np.sqrt(sum((d**2).sum() for d in expected.values())), 1e-5)
    terms = np.exp(logits) * np.where(own, 1, among / CHANCES)
    estimate = np.log(terms.sum(-1) / (terms * own).sum(-1))[window.scored].sum()
    assert stepped.sums["loss"] == pytest.approx(estimate, 1e-5)


def test_the_true_distribution_is_at_rest_under_the_sampled_loss():
    """At its first step the model expects Zipf's law. At its second, a rare word has half of the probability."""
    words, rng = 60, np.random.default_rng(0)
    truth = np.tile(1 / np.arange(1.0, words + 1), (2, 1))
    truth[1, 50] = truth[1].sum()
    truth /= truth.sum(1, keepdims=True)
    weight, bias = tf.Variable(np.float32(np.log(truth).T)), tf.zeros(words)
    hidden = tf.constant(np.repeat(np.eye(2, dtype=np.float32)[:, None], 200, 1))

    @tf.function
    def push(targets, seed):
        with tf.GradientTape() as tape:
            sample = draw_words(hidden[0] @ tf.transpose(weight), 15, seed)
            loss = sampled_loss(sample, weight, bias, hidden, targets, targets >= 0, "float32") / 200
        return tf.convert_to_tensor(tape.gradient(loss, weight)), loss

    draws = [np.int32([rng.choice(words, 200, p=row) for row in truth]) for _ in range(1500)]
    pushes, losses = zip(*(push(targets, np.int64([0, step])) for step, targets in enumerate(draws)), strict=True)
    assert np.abs(np.mean(pushes, 0)).max() < 0.03
    assert np.mean(losses) == pytest.approx(-(truth * np.log(truth)).sum(), 0.06)


def test_a_sample_of_every_word_gives_the_whole_softmax(monkeypatch):
    drawn = []
    monkeypatch.setattr(tokens, "draw_words", lambda *_: drawn.append(1) or Sample(tf.range(7), tf.ones(7)))
    (whole, plain), (sampled, stepped) = (
        gradients(build(encoding=WORDS, layers=1, init_bias="uniform", sampled_words=n), text_batch()) for n in (7, 3)
    )
    assert len(drawn) == 1  # one as large as the vocabulary is not drawn at all
    assert stepped.sums["loss"] == pytest.approx(plain.sums["loss"], 1e-5)
    for name, gradient in whole.items():
        np.testing.assert_allclose(sampled[name], gradient, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("settings", [{"init_bias": "zipf"}, {"sampled_words": 3}])
def test_the_heads_bias_starts_at_zipfs_law(settings):
    probabilities = np.exp(build(encoding=WORDS, **settings).get_weights()["head/bias"])
    np.testing.assert_allclose(probabilities[0] / probabilities, np.arange(1, 8), 1e-5)
