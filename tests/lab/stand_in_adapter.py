"""Run a script with stand-ins for both Ascend adapters: `python stand_in_adapter.py SCRIPT ARGUMENTS`.

They take the arguments that the vendor's source registers, and compute on the CPU. That tries our side of the calls,
and says nothing of the device. This runs under Python 3.7.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from tensorflow.compat import v2 as tf


def forward(x, weight_input, weight_hidden, bias_input, bias_hidden, init_h, gate_order):
    h, results = init_h, []
    for row in tf.unstack(x):
        gx = dict(zip(gate_order, tf.split(row @ weight_input + bias_input, 3, 1)))
        gh = dict(zip(gate_order, tf.split(h @ weight_hidden + bias_hidden, 3, 1)))
        update, reset = tf.sigmoid(gx["z"] + gh["z"]), tf.sigmoid(gx["r"] + gh["r"])
        new = tf.tanh(gx["h"] + reset * gh["h"])
        h = new + update * (h - new)
        results.append((h, h, update, reset, new, gh["h"]))
    return [tf.stack(one) for one in zip(*results)]


def dynamic_gru_v2(*, seq_length, direction, activation, is_training, **given):
    assert is_training and set(tf.get_static_value(seq_length)) == {int(given["x"].shape[0])}
    return forward(**given)


def dynamic_gru_v2_grad(
    x,
    weight_input,
    weight_hidden,
    y,
    init_h,
    h,
    dy,
    dh,
    update,
    reset,
    new,
    hidden_new,
    seq_length,
    direction,
    gate_order,
):
    before, d_gx, d_gh = tf.concat([init_h[None], h[:-1]], 0), [], []
    for t in reversed(range(x.shape[0])):
        dh += dy[t]
        d_new = dh * (1 - update[t]) * (1 - new[t] ** 2)
        d = {
            "z": dh * (before[t] - new[t]) * update[t] * (1 - update[t]),
            "r": d_new * hidden_new[t] * reset[t] * (1 - reset[t]),
        }
        d_gx.insert(0, tf.concat([d[gate] for gate in gate_order[:2]] + [d_new], 1))
        d_gh.insert(0, tf.concat([d[gate] for gate in gate_order[:2]] + [d_new * reset[t]], 1))
        dh = dh * update[t] + d_gh[0] @ tf.transpose(weight_hidden)
    d_gx, d_gh = tf.stack(d_gx), tf.stack(d_gh)
    matrices = tf.einsum("tbi,tbg->ig", x, d_gx), tf.einsum("tbh,tbg->hg", before, d_gh)
    biases = tf.reduce_sum(d_gx, (0, 1)), tf.reduce_sum(d_gh, (0, 1))
    return (*matrices, *biases, tf.einsum("tbg,ig->tbi", d_gx, weight_input), dh)


def session(config, real=tf.compat.v1.Session):
    assert [one.name for one in config.graph_options.rewrite_options.custom_optimizers] == ["NpuOptimizer"]
    return real(config=config)


ops = SimpleNamespace(dynamic_gru_v2=dynamic_gru_v2, dynamic_gru_v2_grad=dynamic_gru_v2_grad)
if tf.__version__.startswith("1."):
    tf.compat.v1.Session = session
    sys.modules["npu_bridge.estimator"] = SimpleNamespace(npu_ops=SimpleNamespace(gen_npu_ops=ops))
else:
    sys.modules["npu_device"] = SimpleNamespace(gen_npu_ops=ops, open=lambda: SimpleNamespace(as_default=lambda: None))
del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)
runpy.run_path(sys.argv[0], run_name="__main__")
