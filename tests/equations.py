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
