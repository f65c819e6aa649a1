"""Calls of graphs, and the import of TensorFlow: both lean on what it does not document."""

import subprocess
import sys

import numpy as np

from seqexp.backend.graphs import Graph
from seqexp.backend.runtime import tf
from seqexp.nn.passes import Steps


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
