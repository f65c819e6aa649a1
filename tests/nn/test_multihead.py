"""The cells with heads, against their papers' equations in NumPy: (inputs, state, weights) → (output, state, gates)."""

from functools import partial

import numpy as np
import pytest

from seqexp.backend.runtime import tf
from seqexp.formats import saved_model, signature
from seqexp.nn import Product
from seqexp.nn.cells import GLA, MLSTM, RGLRU, Attention, GatedDelta, Mamba2
from seqexp.nn.passes import Pass, Steps
from seqexp.testing import check_cell
from tests import models
from tests.equations import sigmoid

SIZE, HEADS, WIDE = 12, 2, 6


def blocks(x, w, *widths):
    return np.split(x.astype(float) @ w["weight_input"], np.cumsum(widths)[:-1], -1)


def heads(x):
    return x.reshape(len(x), HEADS, -1)


def joined(x):
    return x.reshape(len(x), -1)


def silu(x):
    return x * sigmoid(x)


def rms(x, epsilon):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon)


def outer(a, b):
    return a[..., :, None] * b[..., None, :]


def read(query, memory):
    return np.einsum("bnk,bnkv->bnv", query, memory)


def gated_delta(x, state, w):
    q, k, v, z, a, b = blocks(x, w, SIZE, SIZE, SIZE, SIZE, HEADS, HEADS)
    q, k, v = heads(silu(q)), heads(silu(k)), heads(silu(v))
    q, k = (part / np.sqrt((part**2).sum(-1, keepdims=True) + 1e-6) for part in (q, k))
    alpha, beta = np.exp(-np.exp(w["log_rate"]) * np.logaddexp(0, a + w["bias_time_step"])), sigmoid(b)
    transition = alpha[..., None, None] * (np.eye(WIDE) - beta[..., None, None] * outer(k, k))
    s = transition @ state[0] + beta[..., None, None] * outer(k, v)
    return joined(rms(read(q / WIDE**0.5, s), 1e-6) * w["gain"]) * silu(z), (s,), {"keep": alpha, "write": beta}


def mamba2(x, state, w):
    xbc, z, delta = blocks(x, w, SIZE + 2 * WIDE, SIZE, HEADS)
    u, b, c = np.split(silu(xbc + w["bias_convolution"]), [SIZE, SIZE + WIDE], -1)
    delta = np.logaddexp(0, delta + w["bias_time_step"])
    a = np.exp(delta * -np.exp(w["log_rate"]))
    s = a[..., None, None] * state[0] + np.einsum("bn,bk,bnv->bnkv", delta, b, heads(u))
    y = joined(np.einsum("bk,bnkv->bnv", c, s)) + np.repeat(w["skip"], WIDE) * u
    return rms(y * silu(z), 1e-5) * w["gain"], (s,), {"keep": a, "write": delta}


def gla(x, state, w):
    q, k, v, r, low = blocks(x, w, SIZE // 2, SIZE // 2, SIZE, SIZE, 16)
    alpha = sigmoid(low @ w["weight_keep"] + w["bias_keep"]) ** (1 / 16)
    s = heads(alpha)[..., None] * state[0] + outer(heads(k), heads(v))
    o = rms(read(heads(q), s) / (WIDE / 2) ** 0.5, 1e-5) * w["gain"]
    return joined(o) * silu(r + w["bias_gate"]), (s,), {"keep": alpha}


def mlstm(x, state, w):
    q, k, v, o, i, f = blocks(x, w, SIZE // 2, SIZE // 2, SIZE, SIZE, HEADS, HEADS)
    q, k, v = heads(q) / (WIDE / 2) ** 0.5, heads(k), heads(v)
    i, f = np.exp(15 * np.tanh((i + w["bias_write"]) / 15)), sigmoid(15 * np.tanh((f + w["bias_keep"]) / 15))
    c = f[..., None, None] * state[0][..., :-1] + i[..., None, None] * outer(k, v)
    n = f[..., None] * state[0][..., -1] + i[..., None] * k
    h = read(q, c) / np.maximum(np.abs((n * q).sum(-1, keepdims=True)), 1)
    h = (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-6)
    return sigmoid(o) * joined(h) * w["gain"], (np.concatenate([c, n[..., None]], -1),), {"keep": f, "write": i}


def rg_lru(x, state, w):
    u, y = np.split(x.astype(float) @ w["weight_input"] + w["bias_input"], 2, -1)
    pieces = zip(
        np.split(u, HEADS, -1), np.split(w["weight_gates"], HEADS), np.split(w["bias_gates"], HEADS), strict=True
    )
    gates = [sigmoid(part @ matrix + bias) for part, matrix, bias in pieces]
    i, r = np.hstack([own[:, :WIDE] for own in gates]), np.hstack([own[:, WIDE:] for own in gates])
    a = sigmoid(w["logit_keep"].astype(float)) ** (8 * r)
    h = a * state[0] + np.sqrt(1 - a**2) * i * u
    gelu = y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))
    return h * gelu, (h,), {"keep": a}


def attention(x, state, w, span, wide=WIDE):
    """With a rotation as a product of complex numbers, at positions that count from the oldest key."""
    if w["weight_input"].shape[1] == 3 * SIZE:
        parts = blocks(x, w, SIZE, SIZE, SIZE)
    else:
        parts = *blocks(x, w, HEADS * wide, HEADS * wide), np.hstack([np.zeros((len(x), SIZE)), x])[:, -SIZE:]
    q, k, v = (heads(part)[:, :, None] for part in parts)
    keys, values = np.concatenate([state[0], k], 2), np.concatenate([state[1], v], 2)
    turns = np.exp(1j * np.outer(np.arange(span), 10_000 ** (-np.arange(0, wide, 2) / wide)))
    q, k = (part[..., : wide // 2] + 1j * part[..., wide // 2 :] for part in (q, keys))
    ages, known = span - 1 - np.arange(span), np.rint(state[2] * (span - 1))
    p = np.exp((q * turns[-1] * np.conj(k * turns)).real.sum(-1) / wide**0.5) * (ages <= known[:, None])
    p *= (1.0 + ages) ** w.get("recency", np.zeros(HEADS))[:, None]
    p /= p.sum(-1, keepdims=True)
    after = keys[:, :, 1:], values[:, :, 1:], np.minimum(known + 1, span - 1) / (span - 1)
    return joined(read(p, values)), after, {"focus": p.max(-1), "distance": p @ ages / (span - 1)}


@pytest.mark.parametrize(
    ("kind", "equations"),
    [
        (GatedDelta, gated_delta),
        (Mamba2, mamba2),
        (GLA, gla),
        (MLSTM, mlstm),
        (RGLRU, rg_lru),
        (partial(Attention, span=6), partial(attention, span=6)),
        (
            partial(Attention, span=6, key_size=4, project_values=False, recency=True),
            partial(attention, span=6, wide=4),
        ),
    ],
    ids=["gated_delta", "mamba2", "gla", "mlstm", "rg_lru", "attention", "attention over its inputs"],
)
def test_a_cell_with_heads_conforms(kind, equations):
    check_cell(kind(SIZE, heads=HEADS), equations)


def first_values(cell):
    return {name: weight.draw(np.random.default_rng(0), 0.1) for name, weight in cell.weights(3).items()}


def test_the_cells_start_at_their_papers_values():
    def ends_and_median(values):
        return np.quantile(values, [0, 0.5, 1])

    for kind, rates in (GatedDelta, [0, 8, 16]), (Mamba2, [1, 8.5, 16]):
        w = first_values(kind(2000, heads=2000))
        np.testing.assert_allclose(ends_and_median(np.exp(w["log_rate"])), rates, atol=0.6)
        np.testing.assert_allclose(ends_and_median(np.logaddexp(0, w["bias_time_step"])), [1e-3, 1e-2, 1e-1], 0.2)
        np.testing.assert_allclose(ends_and_median(w["convolution"]), [-0.5, 0, 0.5], atol=0.02)
    assert set(w["skip"]) == set(w["gain"]) == {1}
    w = first_values(RGLRU(2000, heads=20))
    np.testing.assert_allclose(ends_and_median(sigmoid(w["logit_keep"]) ** 8), [0.9, 0.9495, 0.999], atol=4e-3)
    assert w["weight_gates"].var() == pytest.approx(1 / 100, 0.02)
    w = first_values(MLSTM(8))
    assert w["bias_keep"].tolist() == [3, 4, 5, 6]
    assert w["weight_input"][:, :-8].all() and not w["weight_input"][:, -8:].any()


@pytest.mark.parametrize("kind", [GatedDelta, Mamba2, GLA, MLSTM, RGLRU, Attention])
def test_saturated_gates_leave_outputs_and_gradients_finite(kind):
    cell, rng = kind(SIZE, heads=HEADS), np.random.default_rng(0)
    w = {name: tf.constant(value + np.float32(0.1)) for name, value in first_values(cell).items()}
    inputs, yes = 3000 * rng.standard_normal((40, 3), np.float32), tf.ones((20, 2), bool)
    state = tuple(tf.zeros((2, *shape)) for shape in cell.state_shapes.values())
    with tf.GradientTape() as tape:
        tape.watch(w)
        projected = cell.project(cell.expand(inputs, Product(w)), Product(w))
        outputs, state = cell.window(tf.reshape(projected, (20, 2, -1)), state, yes, ~yes, Product(w))
    gradients = tape.gradient(outputs, w, unconnected_gradients="zero")
    assert all(np.isfinite(values).all() for values in (outputs, *state, *gradients.values()))


def test_a_saved_model_of_these_cells_gives_what_their_window_forms_give(tmp_path):
    kinds = [partial(kind, heads=2) for kind in (Mamba2, RGLRU, partial(Attention, span=5))]
    model = models.model_of(kinds, models.numbers("ab", "y"), hidden=8, layers=3)
    saved_model.write(model, tmp_path, {})
    inputs, _ = signature.sample(model, 11, 2)
    outputs, _ = saved_model.read(tmp_path)(inputs, signature.initial_state(model, 2))
    yes = tf.ones((11, 2), bool)
    run = model.begin(Pass, Steps(tf.constant(inputs), yes, ~yes), model.initial_state(2), captures=False)
    np.testing.assert_allclose(outputs, model.outputs(model.unroll(run)), atol=1e-5)
