"""The built-in cells in NumPy, written from their specifications: (inputs, state, weights) → (output, state, gates)."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru(x, state, w):
    (h,) = state
    size = h.shape[-1]
    for_gates = np.vstack([w["weight_input"][:, : 2 * size], w["gates"]])
    for_candidate = np.vstack([w["weight_input"][:, 2 * size :], w["candidate"]])
    r, u = np.split(sigmoid(np.hstack([x, h]) @ for_gates + w["bias_input"][: 2 * size]), 2, axis=-1)
    c = np.tanh(np.hstack([x, r * h]) @ for_candidate + w["bias_input"][2 * size :])
    h = u * h + (1 - u) * c
    return h, (h,), {"reset": r, "update": u, "candidate": c}


def lstm(x, state, w, forget_bias=0.0):
    h, c = state
    i, f, g, o = np.split(
        np.hstack([x, h]) @ np.vstack([w["weight_input"], w["weight_hidden"]]) + w["bias_input"], 4, -1
    )
    i, f, g, o = sigmoid(i), sigmoid(f + forget_bias), np.tanh(g), sigmoid(o)
    c = f * c + i * g
    h = o * np.tanh(c)
    return h, (h, c), {"input": i, "forget": f, "output": o, "candidate": g}


def dynamic_gru_v2(x, state, w, gate_order="zrh"):
    (h,) = state
    gx = np.split(x @ w["weight_input"] + w["bias_input"], 3, axis=-1)
    gh = np.split(h @ w["weight_hidden"] + w["bias_hidden"], 3, axis=-1)
    z, r = gate_order.index("z"), gate_order.index("r")
    update, reset = sigmoid(gx[z] + gh[z]), sigmoid(gx[r] + gh[r])
    new = np.tanh(gx[2] + reset * gh[2])
    h = (1 - update) * new + update * h
    return h, (h,), {"update": update, "reset": reset, "new": new, "hidden_new": gh[2]}


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def layer_norm_lstm(x, state, w):
    h, c = state
    summed = layer_norm(h @ w["weight_hidden"]) * w["gain_hidden"] + layer_norm(x @ w["weight_input"]) * w["gain_input"]
    i, f, g, o = np.split(summed + w["bias_input"], 4, -1)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    c = f * c + i * g
    h = o * np.tanh(layer_norm(c) * w["gain_memory"] + w["bias_memory"])
    return h, (h, c), {"input": i, "forget": f, "output": o, "candidate": g}


def mogrifier(x, state, w, rounds=5):
    """With the paper's indices: x is defined at the odd ones from -1, and h at the even ones from 0."""
    xs, hs = {-1: x}, {0: state[0]}
    for i in range(1, rounds + 1):
        if i % 2:
            xs[i] = 2 * sigmoid(hs[i - 1] @ w[f"round{i - 1}"]) * xs[i - 2]
        else:
            hs[i] = 2 * sigmoid(xs[i - 1] @ w[f"round{i - 1}"]) * hs[i - 2]
    return lstm(xs[max(xs)], (hs[max(hs)], state[1]), w)


def min_gru(x, state, w):
    z, candidate = np.split(x @ w["weight_input"] + w["bias_input"], 2, -1)
    h = (1 - sigmoid(z)) * state[0] + sigmoid(z) * candidate
    return h, (h,), {"keep": 1 - sigmoid(z), "candidate": candidate}


def unstabilised_slstm(xs, w):
    """A whole sequence from an empty state, by the paper's first equations, which overflow in float32."""
    h = c = n = np.zeros(len(w["weight_hidden"]))
    for x in xs:
        i, f, z, o = np.split(x @ w["weight_input"] + h @ w["weight_hidden"] + w["bias_input"], 4)
        kept = sigmoid(f) * n
        c, n = sigmoid(f) * c + np.exp(i) * np.tanh(z), kept + np.exp(i)
        h = sigmoid(o) * c / n
        yield h, kept / n


def lru(x, state, w):
    real, imaginary, skip = np.split(w["weight_input"], 3, -1)
    c_real, minus_c_imaginary = np.split(w["weight_output"], 2)
    eigenvalues = np.exp(-np.exp(w["log_decay"]) + 1j * np.exp(w["log_phase"]))
    s = eigenvalues * (state[0] + 1j * state[1]) + np.exp(w["log_gain"]) * (x @ (real + 1j * imaginary))
    y = (s @ (c_real - 1j * minus_c_imaginary)).real + x @ skip
    return y, (s.real, s.imag), {"keep": np.abs(eigenvalues) + 0 * y, "output": y}
