"""`linear_recurrence` against its definition, a step at a time in float64."""

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.nn import linear_recurrence

LANES, HEADS, KEY, VALUE = 3, 2, 4, 5
FORMS = pytest.mark.parametrize(
    ("by_channel", "delta_rule"),
    [(False, False), (False, True), (True, False), (True, True)],
    ids=["head", "head-delta", "channel", "channel-delta"],
)


def by_steps(query, key, value, log_decay, state, valid, resets, rate=None):
    outputs = []
    for t in range(len(valid)):
        state = tf.where(resets[t, :, None, None, None], tf.zeros_like(state), state)
        after = state * tf.reshape(tf.exp(log_decay[t]), (LANES, HEADS, -1, 1))
        written = value[t]
        if rate is not None:
            written = rate[t, ..., None] * (written - tf.reduce_sum(key[t, ..., None] * after, 2))
        after += key[t, ..., None] * written[:, :, None]
        state = tf.where(valid[t, :, None, None, None], after, state)
        outputs.append(tf.reduce_sum(query[t, ..., None] * state, 2) * valid[t, :, None, None])
    return tf.stack(outputs), state


def drawn(steps, by_channel, delta_rule, key_heads=HEADS):
    rng = np.random.default_rng(steps)
    key = rng.normal(size=(steps, LANES, key_heads, KEY))
    given = {
        "query": rng.normal(size=key.shape),
        "key": key / np.linalg.norm(key, axis=-1, keepdims=True),
        "value": rng.normal(size=(steps, LANES, HEADS, VALUE)),
        "log_decay": -rng.exponential(0.1, (steps, LANES, HEADS, KEY)[: 3 + by_channel]),
        "state": rng.normal(size=(LANES, HEADS, KEY, VALUE)),
    }
    if delta_rule:
        given["rate"] = rng.random((steps, LANES, HEADS))
    valid, resets = rng.random((steps, LANES)) > 0.2, rng.random((steps, LANES)) < 0.15
    valid[:, 0], resets[:, 0] = True, False
    return given, valid, resets


def results(form, given, valid, resets, dtype, **options):
    given = {name: tf.cast(values, dtype) for name, values in given.items()}
    with tf.GradientTape() as tape:
        tape.watch(given)
        outputs, state = form(**given, valid=valid, resets=resets, **options)
        loss = sum(tf.reduce_sum(part * np.cos(np.arange(VALUE))) for part in (outputs, state))
    return {"outputs": outputs, "last state": state} | tape.gradient(loss, given)


def check(given, valid, resets, dtype="float32", gradient_tolerance=2e-5, **options):
    """Outputs, state and gradients, with NaN on all padding."""
    given = {name: tf.cast(values, dtype).numpy().astype(float) for name, values in given.items()}
    expected = results(by_steps, given, valid, resets, "float64")
    for name in given.keys() - {"state"}:
        given[name][~valid] = np.nan
    for name, found in results(linear_recurrence, given, valid, resets, dtype, **options).items():
        tolerance = (gradient_tolerance if name in given else 2e-5) * max(np.abs(expected[name]).max(), 1)
        found = tf.cast(found, "float64")
        np.testing.assert_allclose(found, expected[name], atol=tolerance, equal_nan=False, err_msg=name)


@FORMS
@pytest.mark.parametrize(("steps", "chunk"), [(1, 32), (7, 32), (33, 32), (23, 5)])
def test_chunks_equal_steps_for_any_length_with_resets_and_padding(steps, chunk, by_channel, delta_rule):
    check(*drawn(steps, by_channel, delta_rule), chunk=chunk)


@FORMS
def test_heads_may_share_their_queries_and_keys(by_channel, delta_rule):
    check(*drawn(9, by_channel, delta_rule, key_heads=1), chunk=4)


@FORMS
def test_decays_may_be_0_and_1_and_near_both(by_channel, delta_rule):
    given, valid, resets = drawn(40, by_channel, delta_rule)
    choices, probabilities = [0, -1e-7, -1e-3, -60, -3e3, -1e30, -np.inf], [0.3, 0.25, 0.25, 0.05, 0.05, 0.05, 0.05]
    given["log_decay"] = np.random.default_rng(0).choice(choices, given["log_decay"].shape, p=probabilities)
    check(given, valid, resets)


def test_the_delta_rule_is_stable_when_one_key_is_overwritten_at_every_step():
    given, valid, resets = drawn(64, False, True)
    given["key"][:], given["rate"][:], given["log_decay"][:] = given["key"][0], 1, 0
    check(given, valid, resets)


@FORMS
def test_bfloat16_arguments_lose_nothing_beyond_their_own_rounding(by_channel, delta_rule):
    check(*drawn(40, by_channel, delta_rule), "bfloat16", gradient_tolerance=2**-8)
