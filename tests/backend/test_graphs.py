"""Calls of graphs, and the import of TensorFlow: both lean on what it does not document."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

from seqexp.backend import graphs
from seqexp.backend.graph_key import graph_key
from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import tf
from seqexp.data.scaling import Scale
from seqexp.nn.blocks import Residual
from seqexp.nn.cells import GRU, LSTM
from seqexp.nn.model import Model
from seqexp.nn.passes import Steps
from seqexp.training.optim import AdamW
from seqexp.training.step import TrainStep
from tests import models
from tests.conftest import own_graphs
from tests.nn.test_model import WORDS, text_batch


def test_a_graph_keeps_structures_reads_variables_afresh_and_is_traced_once_for_a_shape():
    gain, traced = tf.Variable(2.0), []

    def function(steps, state):
        traced.append(steps.inputs.shape)
        return steps._replace(inputs=steps.inputs * gain), {"z": state["b"], "a": [state["a"] + 1, None]}

    graph, state = Graph(function), {"b": tf.constant(5), "a": np.int64(7)}
    for length, factor in [(2, 2.0), (3, 2.0), (2, -1.0)]:
        gain.assign(factor)
        inputs = np.arange(length, dtype=np.float32)
        steps, after = graph(Steps(inputs, inputs > 0, inputs < 0), state)
        np.testing.assert_array_equal(steps.inputs, inputs * factor)
        assert (steps.fresh, list(after), int(after["z"]), int(after["a"][0]), after["a"][1]) == (
            (),
            ["z", "a"],
            5,
            8,
            None,
        )
    assert traced == [(2,), (3,)]


def test_a_step_that_takes_over_a_graph_has_its_own_weights_seed_and_learning_rate(monkeypatch):
    architecture = models.model_of(GRU, WORDS, hidden=4, dropout=0.3).architecture

    def stepped(seed, **schedule):
        step = TrainStep(model := Model(architecture, seed), AdamW(**schedule), seed)
        batch = text_batch()
        step(batch, model.initial_state(batch.resets.shape[1]), 0, step.optim.lr)
        return step

    def learned(step):
        return step.model.get_weights() | step.get_slots()

    other = {"lr": 0.02, "schedule": "cosine", "total_steps": 9, "warmup": 0.5, "cooldown": 0.1, "decay": 0.1}
    other |= {"flat_epochs": 1, "patience": 2}
    assert other.keys() == set(AdamW.untraced)
    first = stepped(0, lr=0.1)
    before, second = learned(first), stepped(1, **other)
    assert len(graphs._SHARED) == 1
    np.testing.assert_equal(learned(first), before)
    with own_graphs():
        np.testing.assert_equal(learned(second), learned(stepped(1, **other)))


def test_whatever_a_graph_may_read_tells_two_steps_apart_and_a_users_code_has_no_key(monkeypatch):
    numbers = models.numbers("ab", "y")

    def key_of(cell=GRU, encoding=numbers, optim=AdamW(lr=1), precision="float32", scan="xla", **settings):  # noqa: B008
        model = models.model_of(cell, encoding, hidden=4, **settings)
        return graph_key(TrainStep(model, optim, precision=precision, scan=scan).gradient)

    keys = [
        key_of(**change).key
        for change in (
            *({}, {"cell": LSTM}, {"cell": lambda size: LSTM(size, 0.3)}, {"block": Residual}, {"learned": True}),
            *({"dropout": 0.1}, {"optim": AdamW(lr=1, clip=1)}, {"precision": "bfloat16"}, {"scan": "native"}),
            {"encoding": replace(numbers, target_scale=Scale(np.zeros(1), np.full(1, 2.0)))},
        )
    ]
    assert key_of().key == keys[0]
    monkeypatch.setattr("seqexp.backend.graph_key.thread_count", lambda: 7)
    keys.append(key_of().key)
    monkeypatch.setattr(GRU, "step", LSTM.step)
    keys.append(key_of().key)
    assert len(set(keys)) == len(keys)

    class Own(GRU):
        pass

    assert key_of(Own) is None


def test_tensorflow_is_loaded_without_keras_which_a_user_can_still_have():
    code = """
import sys
from seqexp.backend.runtime import tf
tf.constant(1)
assert "keras" not in sys.modules
from tensorflow.keras.optimizers import SGD
assert tf.keras.optimizers.SGD is SGD
"""
    subprocess.run([sys.executable, "-c", code], check=True)
