"""Each head's loss and metrics, against NumPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from seqexp.backend.runtime import tf
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import Scale
from seqexp.errors import UserError
from seqexp.nn.heads import Auto, Classes, Labels, Point, Quantiles, Tokens
from seqexp.nn.settings import ModelSettings
from seqexp.training.metrics import Totals
from tests import models
from tests.equations import sigmoid

RNG = np.random.default_rng(0)
SCORED = RNG.random((30, 4)) < 0.8
NUMBERS = replace(models.numbers("x", "ab"), target_scale=Scale(np.array([5.0, 0]), np.array([2.0, 10])))
CLASSES = replace(models.classes("x", "abcd"), counts=(60, 30, 10, 0))
LABELS = Encoding(
    task="classification", predicts="labels", input_scale=Scale.identity(1), targets=("p", "q"), counts=(90, 50, 10, 50)
)


def head_of(kind, encoding, **keys):
    head = kind(inputs=1, encoding=encoding, settings=ModelSettings(), **keys)
    head = head.resolve() if kind is Auto else head
    head.check()
    return head


def metrics_of(head, outputs, targets):
    totals = Totals()
    for rows in (np.s_[:11], np.s_[11:]):
        totals.add(head.sums(tf.constant(outputs[rows]), tf.constant(targets[rows]), SCORED[rows]), SCORED[rows].sum())
    return totals.metrics(head)


def trained_on(head, outputs, targets):
    """What training minimises, a target, and the loss that it reports."""
    weights = {"weight": tf.eye(head.width), "bias": tf.zeros(head.width)}
    loss, sums = head.training_loss(tf.constant(outputs), tf.constant(targets), SCORED, weights, None)
    return float(loss) / SCORED.sum(), float(sums["loss"]) / SCORED.sum()


def numbers():
    targets = 2 * RNG.standard_normal((30, 4, 2), np.float32)
    targets[::3, :, 1] = np.nan
    return targets


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
def test_a_points_loss_is_the_mean_over_the_targets_that_a_step_has(loss):
    outputs, targets = RNG.standard_normal((30, 4, 2), np.float32), numbers()
    e = np.abs(outputs - targets)[SCORED]
    expected = {"mse": e**2, "mae": e, "huber": np.where(e < 1, e**2 / 2, e - 0.5)}[loss]
    found = metrics_of(head_of(Point, NUMBERS, loss=loss), outputs, targets)
    assert found["loss"] == pytest.approx(np.nanmean(expected, 1).mean(), 1e-5)
    assert found["rmse"] == pytest.approx(np.sqrt(np.nanmean((e * [2, 10]) ** 2)), 1e-5)


def test_quantiles_never_cross_and_are_scored_in_the_datas_units():
    head, targets, levels = head_of(Quantiles, NUMBERS, quantiles=(0.9, 0.05, 0.25)), numbers(), [0.05, 0.25, 0.5, 0.9]
    outputs = head.ordered(tf.constant(3 * RNG.standard_normal((30, 4, 8), np.float32))).numpy()
    columns = {name: head.decode(values) for name, values in head.columns(outputs).items()}
    assert list(columns) == [f"q{level}" for level in levels] and (np.diff(list(columns.values()), axis=0) >= 0).all()
    np.testing.assert_array_equal(head.predict(outputs), columns["q0.5"])
    known = SCORED[..., None] & ~np.isnan(targets)
    truth, low, *_, high = (values[known] for values in (head.decode(targets), *columns.values()))
    pinball = np.mean([sk.mean_pinball_loss(truth, columns[f"q{level}"][known], alpha=level) for level in levels])
    found = metrics_of(head, outputs, targets)
    assert found["pinball"] == pytest.approx(pinball, 1e-5)
    assert found["coverage"] == pytest.approx(np.mean((low <= truth) & (truth <= high)))
    assert found["mae"] == pytest.approx(np.abs(truth - columns["q0.5"][known]).mean(), 1e-5)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_class_weights_and_smoothing_shape_training_and_not_the_metrics():
    logits, targets = RNG.standard_normal((30, 4, 4), np.float32), RNG.integers(3, size=(30, 4)).astype(np.int32)
    truth, guesses = targets[SCORED], logits[SCORED].argmax(-1)
    losses = np.log(np.exp(logits[SCORED]).sum(-1, keepdims=True)) - logits[SCORED]
    own = losses[np.arange(len(truth)), truth]
    for weights, each in (("balanced", 100 / 3 / np.array([60, 30, 10])), ((1.0, 0.0, 4.0, 1.0), np.array([1, 0, 4]))):
        head = head_of(Classes, CLASSES, weights=weights, smoothing=0.2)
        shaped = (each[truth] * (0.8 * own + 0.2 * losses.mean(-1))).mean()
        assert trained_on(head, logits, targets) == pytest.approx((shaped, own.mean()), 1e-5)
    assert metrics_of(head, logits, targets) == pytest.approx(
        {
            "loss": own.mean(),
            "targets": len(truth),
            "accuracy": sk.accuracy_score(truth, guesses),
            "balanced_accuracy": sk.balanced_accuracy_score(truth, guesses),
            "macro_f1": sk.f1_score(truth, guesses, average="macro"),
        },
        1e-5,
    )


@pytest.mark.parametrize(("counts", "rare"), [((90, 10), 1), ((10, 90), 0), ((50, 50), 1), ((), 0), ((), 1)])
def test_the_rarer_of_two_classes_has_its_precision_and_recall(counts, rare):
    rng = np.random.default_rng(1)
    logits, ones = rng.standard_normal((30, 4, 2), np.float32), 0.3 if counts or rare else 0.7
    targets = (rng.random((30, 4)) < ones).astype(np.int32)
    found = metrics_of(head_of(Classes, replace(models.classes("x", "ab"), counts=counts)), logits, targets)
    given = targets[SCORED], logits[SCORED].argmax(-1)
    assert found["precision"] == pytest.approx(sk.precision_score(*given, pos_label=rare))
    assert found["recall"] == pytest.approx(sk.recall_score(*given, pos_label=rare))


def test_the_loss_over_tokens_is_exact_even_where_a_probability_underflows():
    head, rng = head_of(Tokens, models.words(*"abc")), np.random.default_rng(0)
    logits = rng.standard_normal((30, 4, head.width), np.float32) * np.float32([1, 1, 10, 300])[:, None]
    targets = rng.integers(head.width, size=(30, 4), dtype=np.int32)
    losses = np.logaddexp.reduce(np.float64(logits), -1) - np.take_along_axis(logits, targets[..., None], -1)[..., 0]
    logits[~SCORED] = np.nan
    assert losses[SCORED].max() > 200
    assert metrics_of(head, logits, targets)["loss"] == pytest.approx(losses[SCORED].mean(), rel=1e-6)


@pytest.mark.parametrize("logits", [[0, 0, 0], [0, 1e-9, 0], [-200, 1, 0]], ids=["tied", "nearly tied", "underflow"])
def test_the_loss_over_tokens_has_the_cross_entropys_gradient(logits):
    logits_TBK = tf.Variable([[logits]], dtype=tf.float32)
    with tf.GradientTape() as tape:
        loss = head_of(Tokens, models.words(*"abc")).sums(logits_TBK, tf.constant([[0]]), tf.constant([[True]]))["loss"]
    expected = np.exp(logits) / np.exp(logits).sum() - [1, 0, 0]
    np.testing.assert_allclose(tape.gradient(loss, logits_TBK)[0, 0], expected, atol=1e-6)


def test_labels_are_scored_each_for_itself():
    logits, targets = RNG.standard_normal((30, 4, 2), np.float32), RNG.integers(2, size=(30, 4, 2)).astype(np.float32)
    head, truth, probabilities = (
        head_of(Labels, LABELS, weights="balanced", smoothing=0.2),
        targets[SCORED],
        sigmoid(logits[SCORED]),
    )
    np.testing.assert_allclose(head.predict(logits[SCORED]), probabilities, 1e-5)
    wanted, weights = 0.1 + 0.8 * truth, np.where(truth, [5, 1], [5 / 9, 1])
    shaped = -(weights * (wanted * np.log(probabilities) + (1 - wanted) * np.log(1 - probabilities))).mean()
    plain = sk.log_loss(truth.ravel(), probabilities.ravel())
    assert trained_on(head, logits, targets) == pytest.approx((shaped, plain), 1e-5)
    found, balanced = metrics_of(head, logits, targets), map(sk.balanced_accuracy_score, truth.T, probabilities.T > 0.5)
    assert found["accuracy"] == pytest.approx(1 - sk.hamming_loss(truth, probabilities > 0.5))
    assert found["macro_f1"] == pytest.approx(sk.f1_score(truth, probabilities > 0.5, average="macro"))
    assert found["balanced_accuracy"] == pytest.approx(np.mean(list(balanced)))
    targets[..., 1] = np.nan
    assert metrics_of(head, logits, targets)["loss"] == pytest.approx(
        sk.log_loss(truth[:, 0], probabilities[:, 0]), 1e-5
    )


@pytest.mark.parametrize(
    ("encoding", "counts", "objective"),
    [
        (CLASSES, (48, 48, 4, 0), "balanced_accuracy"),
        (CLASSES, (40, 30, 30, 0), "accuracy"),
        (models.classes("x", "abcdefghijkl"), (1, *[30] * 11), "accuracy"),
        (models.classes("x", "abcdefghijkl"), (900, *[30] * 11), "balanced_accuracy"),
        (LABELS, (90, 50, 10, 50), "balanced_accuracy"),
        (LABELS, (60, 50, 40, 50), "accuracy"),
    ],
)
def test_classes_are_weighted_by_default_only_where_one_is_rare(encoding, counts, objective):
    head = head_of(Auto, replace(encoding, counts=counts))
    assert (head.headline, head.class_weights) == (objective, None if objective == "accuracy" else "balanced")
    assert head_of(Auto, replace(encoding, counts=counts), weights=None).headline == "accuracy"


def test_auto_takes_the_head_that_has_the_keys_that_are_set():
    assert type(head_of(Auto, NUMBERS, loss="mae")) is Point
    assert head_of(Auto, NUMBERS, quantiles=(0.2,)).levels == [0.2, 0.5]
    assert head_of(Auto, LABELS, smoothing=0.1) == head_of(Labels, LABELS, smoothing=0.1)


@pytest.mark.parametrize(
    ("kind", "encoding", "keys", "message"),
    [
        (Auto, NUMBERS, {"weights": "balanced"}, "head.weights.*task=classification"),
        (Auto, NUMBERS, {"loss": "mae", "quantiles": (0.1,)}, "head.loss.*head=quantiles"),
        (Auto, models.words("a"), {"smoothing": 0.1}, "head.smoothing.*head=tokens"),
        (Quantiles, CLASSES, {}, "head=quantiles.*head=auto"),
        (Classes, CLASSES, {"weights": (1.0, 2.0)}, "head.weights.* 4 .*a, b, c, d"),
    ],
)
def test_a_head_that_does_not_suit_is_refused_with_the_cure(kind, encoding, keys, message):
    with pytest.raises(UserError, match=message):
        head_of(kind, encoding, **keys)


def test_an_interval_that_holds_too_little_is_warned_of():
    head = head_of(Quantiles, NUMBERS, quantiles=(0.05, 0.95))
    assert not head.shortcomings({"coverage": 0.82}, [])
    (warning,) = head.shortcomings({"coverage": 0.78}, [])
    assert "90%" in warning and "78%" in warning and "head.quantiles" in warning
